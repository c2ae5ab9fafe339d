"""Feeds a decoder with a key-value cache: its ids, mask, positions and cache, call after call."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np

#: It runs the named part on these inputs, and returns these of its outputs, or all.
Call = Callable[[str, "dict[str, Any]", "list[str] | None"], "dict[str, Any]"]


def _as_row(values: Any, port: dict[str, Any]) -> Any:
    """Gives a row of numbers the port's type, and a batch of one in as many leading axes as it has."""
    row, rank = np.asarray(values, port["dtype"]), len(port["shape"])
    return row.reshape((1,) * (rank - 1) + (-1,)) if rank else row.reshape(-1)[:1].reshape(())


def _last(values: Any, count: int, axis: int) -> Any:
    return values[(slice(None),) * axis + (slice(-count, None),)]


class Decoder:
    """Holds the state of one sample. schemas/looping.py describes the script."""

    def __init__(self, script: dict[str, Any], sample: dict[str, Any], call: Call) -> None:
        self._script, self._settings, self._call = script, script["decoding"], call
        self._values, self._prompt = dict(sample), sample["prompt"].tolist() if "prompt" in sample else []
        self._once = set(script["fed_once"])
        self._axes = {port["name"]: port["axis"] for port in script["parts"][""]["inputs"]}
        #: So many tokens have gone into the cache.
        self._read = 0
        ports = script["parts"]["encoder"]["inputs"] if "encoder" in script["parts"] else []
        is_encoded = any(port["role"] == "prompt" for port in ports)
        self.first_tokens = [*self._settings["start"], *([] if is_encoded else self._prompt)]

    def _mask(self, port: dict[str, Any], count: int) -> Any:
        """The places of the cache and of the new tokens are numbered as the tokens in them. Others are below 0."""
        layout, capacity, total = self._settings["layout"], self._settings["capacity"], self._read + count
        if layout == "growing":
            places = np.arange(total)
        else:
            places = np.arange(capacity) if layout == "in_place" else np.arange(self._read - capacity, total)
        if len(port["shape"]) < 3:
            return _as_row((places >= 0) & (places < total), port)
        is_seen = (places >= 0) & (places <= np.arange(self._read, total)[:, None])
        kind = np.dtype(port["dtype"])
        mask = np.where(is_seen, 0, np.finfo(kind).min) if kind.kind == "f" else is_seen
        return mask.astype(kind).reshape((1,) * (len(port["shape"]) - 2) + mask.shape)

    def _input(self, port: dict[str, Any], tokens: list[int]) -> Any:
        role = port["role"]
        if role in ("state", "given"):
            if port["name"] in self._values:
                return self._values[port["name"]]
            return np.zeros([size or 0 for size in port["shape"]], port["dtype"])
        if role == "mask":
            return self._mask(port, len(tokens))
        rows = {
            "ids": tokens,
            "positions": range(self._read, self._read + len(tokens)),
            "has_past": [self._read > 0],
            "last_only": [1],
            "zeros": [0] * len(tokens),
            "prompt": self._prompt,
        }
        return _as_row([1] * len(self._prompt) if role == "prompt_mask" else rows[role], port)

    def _run(self, name: str, tokens: list[int]) -> Any:
        part, feeds = self._script["parts"][name], self._script["feeds"]
        settled = {feeds[each] for each in self._once if each in self._values}
        fed = {port["name"]: self._input(port, tokens) for port in part["inputs"]}
        results = self._call(name, fed, [each for each in part["outputs"] if each not in settled])
        for state, output in feeds.items():
            if output not in results:
                continue
            values, axis = results[output], self._axes.get(state)
            if self._settings["layout"] == "window" and state not in self._once and axis is not None:
                main = next(port for port in self._script["parts"][""]["inputs"] if port["name"] == state)
                joined = np.concatenate([self._input(main, tokens), _last(values, len(tokens), axis)], axis)
                values = np.ascontiguousarray(_last(joined, self._settings["capacity"], axis))
            self._values[state] = values
        self._read += len(tokens)
        logits = results.get(part["logits"])
        return None if logits is None else logits.reshape(-1, logits.shape[-1])[-1]

    def prefill(self) -> Any:
        """Returns the logits of the first new token. A model that takes one token at a time is called for each."""
        parts, tokens = self._script["parts"], self.first_tokens
        if "encoder" in parts:
            self._run("encoder", [])
        if "prefill" in parts:
            return self._run("prefill", tokens)
        takes_one = any(port["role"] == "ids" and port["shape"][-1:] == [1] for port in parts[""]["inputs"])
        for token in tokens[:-1] if takes_one else ():
            self._run("", [token])
        return self._run("", tokens[-1:] if takes_one else tokens)

    def advance(self, token: int) -> Any:
        return self._run("", [token])


def allowed_logits(logits: Any, settings: dict[str, Any], step: int) -> Any:
    """Returns the logits with minus infinity for the tokens that may not be chosen in this step."""
    banned = [*settings["suppressed"], *([] if step else settings["suppressed_at_first"])]
    if banned:
        logits = logits.copy()
        logits[[token for token in banned if token < len(logits)]] = -np.inf
    return logits
