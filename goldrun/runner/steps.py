"""Takes a model through its samples step by step. The device and the reference both run this, each with its own state.

schemas/looping.py describes the request.
"""

from __future__ import annotations

import itertools
import json
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Callable

import numpy as np

from . import Refusal
from .decoding import Decoder, allowed_logits
from .stacks import Stack, read_steps

#: It runs one part on these inputs. It returns these outputs or all, and the milliseconds that the model took.
Caller = Callable[["dict[str, Any]", "list[str] | None"], "tuple[dict[str, Any], float]"]

#: A state with more values than this is kept only as it is after the last step.
LARGE_STATE = 1 << 16


def sample_files(folder: Path) -> dict[int, dict[str, Path]]:
    files: dict[int, dict[str, Path]] = {}
    for tensor in json.loads((folder / "manifest.json").read_bytes())["tensors"]:
        files.setdefault(tensor["sample"], {})[tensor["name"]] = folder / tensor["file"]
    return files


def caller_of(engine: Any, outputs: list[str], layouts: Mapping[str, Any]) -> Caller:
    """`layouts` has the source's shape, and the order of the axes, of each output that the engine returns otherwise."""
    lasts = getattr(engine, "outputs_last", False)

    def call(arrays: dict[str, Any], wanted: list[str] | None) -> tuple[dict[str, Any], float]:
        names, feed = outputs if wanted is None else wanted, engine.feed(arrays)
        started = time.perf_counter_ns()
        fetched = engine.fetch(feed, names)
        spent_ms = (time.perf_counter_ns() - started) / 1e6
        results = {name: values if lasts else np.array(values) for name, (values, _) in zip(names, fetched)}
        for name in layouts.keys() & results.keys():
            shape, order = layouts[name]
            results[name] = results[name].reshape([shape[axis] for axis in order]).transpose(np.argsort(order)).copy()
        return results, spent_ms

    return call


class Stepper:
    """It writes its tensors into a folder, and holds only the current step's in memory."""

    def __init__(self, asked: dict[str, Any], inputs: Path, callers: Mapping[str, Caller], folder: Path) -> None:
        self._asked, self._script, self._callers, self._folder = asked, asked["script"], callers, folder
        self._files, self._numbers = sample_files(inputs), itertools.count()
        self._to_capture = {tuple(moment) for moment in asked["capture"]}
        self._moment = (0, 0)
        #: These add up the current step's time in the model, and in the calls around it.
        self._model_ms = self._calls_ms = 0.0
        self._captured: dict[tuple[str, int, int], dict[str, str]] = {}
        self._saved: dict[str, tuple[Any, str]] = {}
        self._tensors: list[list[Any]] = []
        self._prompt_tokens: dict[int, int] = {}

    @property
    def sample(self) -> int:
        return self._moment[0]

    def _new_file(self) -> str:
        return f"{next(self._numbers)}.npy"

    def _capture(self, part: str, arrays: dict[str, Any]) -> None:
        """An array that has not changed since the last capture, such as an encoder's result, is saved once."""
        for name, values in arrays.items():
            if name not in self._saved or self._saved[name][0] is not values:
                self._saved[name] = values, self._new_file()
                np.save(self._folder / self._saved[name][1], values)
        self._captured[(part, *self._moment)] = {name: self._saved[name][1] for name in arrays}

    def _call(self, part: str, arrays: dict[str, Any], wanted: list[str] | None) -> dict[str, Any]:
        started = time.perf_counter_ns()
        if self._moment in self._to_capture:
            self._capture(part, arrays)
        try:
            results, spent_ms = self._callers[part](arrays, wanted)
        except Exception as error:  # The runtimes raise all kinds.
            if hasattr(error, "exit_code"):  # It is goldrun's own, on the host.
                raise
            where = "Step {1} of sample {0} failed".format(*self._moment) + (f" in the {part}" if part else "")
            raise Refusal(f"{where}: {error}") from error
        self._model_ms += spent_ms
        self._calls_ms += (time.perf_counter_ns() - started) / 1e6
        return results

    def _stream(self, sample: int) -> Iterator[dict[str, Any]]:
        files, ports = self._files[sample], self._script["parts"][""]["inputs"]
        streams = {port["name"]: read_steps(files[port["name"]]) for port in ports if port["role"] == "over"}
        arrays = {port["name"]: np.load(files[port["name"]]) for port in ports if port["role"] != "over"}
        for new in zip(*streams.values()) if streams else itertools.repeat(()):
            arrays.update(zip(streams, new))
            results = self._call("", arrays, None)
            for state, output in self._script["feeds"].items():
                if output not in results:
                    known = ", ".join(results)
                    raise Refusal(f"loop.state feeds {state!r} from {output!r}, but the outputs are: {known}.")
                arrays[state] = results[output]
            yield results

    def _text(self, sample: int, forced: list[int] | None) -> Iterator[dict[str, Any]]:
        settings, arrays = self._script["decoding"], {name: np.load(x) for name, x in self._files[sample].items()}
        decoder = Decoder(self._script, arrays, self._call)
        self._prompt_tokens[sample] = len(decoder.first_tokens)
        logits = decoder.prefill()
        for step in itertools.count():
            token = forced[step] if forced else int(allowed_logits(logits, settings, step).argmax())
            yield {"logits": logits, "token": token}
            if step + 1 == len(forced) if forced else token in settings["ends"]:
                return
            logits = decoder.advance(token)

    def _steps(self, sample: int, forced: list[int] | None = None) -> Iterator[tuple[dict[str, Any], float]]:
        """Yields each step's results and latency. A token's includes making the inputs and choosing it."""
        is_text, limit = self._script["decoding"] is not None, self._script["steps"]
        steps = self._text(sample, forced) if is_text else self._stream(sample)
        for step in range(limit) if limit else itertools.count():
            self._moment, self._model_ms, self._calls_ms = (sample, step), 0.0, 0.0
            started = time.perf_counter_ns()
            if (results := next(steps, None)) is None:
                return
            around_ms = (time.perf_counter_ns() - started) / 1e6 - self._calls_ms
            yield results, self._model_ms + (around_ms if is_text else 0)

    def _record(self, sample: int, forced: list[int] | None = None) -> tuple[dict[str, Stack], list[float], list[int]]:
        stacks: dict[str, Stack] = {}
        latency_ms, tokens, states = [], [], set(self._script["feeds"].values())
        for results, spent_ms in self._steps(sample, forced):
            latency_ms.append(spent_ms)
            if self._script["decoding"]:
                tokens.append(results.pop("token"))
            for name, values in results.items():
                if name not in stacks:
                    stacks[name] = Stack(name, self._folder / self._new_file())
                stacks[name].add(values, only_latest=name in states and values.size > LARGE_STATE)
        for stack in stacks.values():
            stack.close()
        return stacks, latency_ms, tokens

    def _run_sample(self, sample: int) -> list[float]:
        """A free run that chose the forced tokens by itself has their logits too."""
        stacks, latency_ms, tokens = self._record(sample)
        if (forced := self._asked["forced"].get(str(sample))) and forced != tokens:
            stacks["logits"].path.unlink()
            stacks = self._record(sample, forced)[0]
        self._tensors += [[name, sample, each.path.name, each.dtype.name] for name, each in stacks.items()]
        if tokens:
            np.save(self._folder / (file := self._new_file()), np.array([tokens], "int64"))
            self._tensors.append(["tokens", sample, file, "int64"])
        return latency_ms

    def _only_capture(self) -> None:
        for sample, last in dict(sorted(self._to_capture)).items():
            for _ in itertools.islice(self._steps(sample, self._asked["forced"].get(str(sample))), last + 1):
                pass

    def run(self) -> dict[str, Any]:
        asked, samples = self._asked, range(self._asked["samples"])
        warmup_ms = [spent_ms for _, spent_ms in itertools.islice(self._steps(0), asked["warmup"])]
        latency_ms = [self._run_sample(sample) for sample in samples] if asked["records"] else []
        if not asked["records"]:
            self._only_capture()
        again_ms: list[list[float]] = []
        while latency_ms and sum(map(len, (*latency_ms, *again_ms))) < asked["least_steps"]:
            again_ms.append([spent_ms for _, spent_ms in self._steps(len(again_ms) % len(samples))])
        return {
            "tensors": self._tensors,
            "skipped": {},
            "warmup_ms": warmup_ms,
            "step_ms": latency_ms,
            "again_ms": again_ms,
            "prompt_tokens": list(self._prompt_tokens.values()),
            "calls": [[*place, files] for place, files in self._captured.items()],
        }
