"""Works out from a decoder's inputs and outputs how it is fed, for the names that the usual exporters give them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from goldrun.data.streams import COUNTS_THE_PAST, state_feeds
from goldrun.schemas.config.root import Config
from goldrun.schemas.errors import ConfigError, first_few
from goldrun.schemas.looping import ENCODER, MAIN, PREFILL, Decoding, Part, Port, Role, Script
from goldrun.schemas.sizes import size_of
from goldrun.schemas.tensors import TensorSpec

_DECODER_ROLES: dict[str, Role] = {
    r"(decoder_)?input_ids|tokens?|ids": "ids",
    r"encoder_attention_mask": "prompt_mask",
    r"(decoder_)?(attention_|attn_|causal_)?mask": "mask",
    r"position_ids|positions?|cache_position|input_pos": "positions",
    r"use_cache_branch": "has_past",
    r"(num_)?logits_to_keep": "last_only",
    r"token_type_ids": "zeros",
}
_TEXT_ENCODER_ROLES: dict[str, Role] = {"input_ids": "prompt", "attention_mask": "prompt_mask"}
_CACHE, _FROM_THE_ENCODER = re.compile("past|cache"), re.compile("encoder|cross")
#: One of these changes makes the name of a cache's output from that of its input.
_RENAMINGS = (("past_key_values", "present"), ("past", "present"), ("_in$", "_out"), ("$", "_out"), ("^", "new_"))
_KEY = ("generate",)


@dataclass(frozen=True)
class Ports:
    """What one part of a model takes and returns."""

    inputs: Sequence[TensorSpec]
    outputs: Sequence[TensorSpec]


def _role(name: str, roles: Mapping[str, Role]) -> Role:
    return next((role for pattern, role in roles.items() if re.fullmatch(pattern, name)), "given")


def _encoder_feeds(decoder: Sequence[str], encoder: Ports | None) -> dict[str, str]:
    outputs = [spec.name for spec in encoder.outputs] if encoder else []
    feeds = {name: name for name in decoder if name in outputs}
    for name in (name for name in decoder if re.fullmatch("encoder_(hidden_states|outputs?|out)", name)):
        if not outputs:
            problem = f"is required, since the decoder takes {name!r}. Name the encoder's ONNX file."
            raise ConfigError(problem, key=(*_KEY, "encoder"))
        feeds.setdefault(name, outputs[0])
    if encoder and not feeds:
        problem = f"the decoder takes none of its outputs, which are {first_few(outputs, 4)}."
        raise ConfigError(problem, key=(*_KEY, "encoder"))
    return feeds


def _cache_feeds(config: Config, unfilled: Sequence[str], outputs: Sequence[str]) -> dict[str, str]:
    if config.loop:
        return state_feeds(config.loop.state, unfilled, outputs)
    feeds, example = {}, 'loop: {state: {"past.*": "present.*"}}'
    for name in filter(_CACHE.search, unfilled):
        renamed = (re.sub(old, new, name, count=1) for old, new in _RENAMINGS)
        if output := next((each for each in renamed if each in outputs), None):
            feeds[name] = output
        elif _FROM_THE_ENCODER.search(name):
            problem = (
                f"is required, since the decoder takes {name!r} and does not make it. Name the one without a past."
            )
            raise ConfigError(problem, key=(*_KEY, "prefill"))
        else:
            raise ConfigError(f"no output is named like the input {name!r}. Pair them, as in {example}.", key=_KEY)
    if not feeds:
        problem = f"needs a decoder with a key-value cache, and this model takes {first_few(unfilled, 4) or 'none'}."
        raise ConfigError(f"{problem} Export it with its past, or name its cache, as in {example}.", key=_KEY)
    return feeds


def _port(spec: TensorSpec, role: Role, dims: Mapping[str, int], *, is_cache: bool) -> Port:
    """The batch is 1. A cache's tokens lie along its one other open axis, or else along the last but one."""
    if spec.shape is None and role != "given":
        raise ConfigError(f"the model declares no shape for {spec.name!r}. Export it with one.", key=_KEY)
    sizes = [size_of(dim, dims) for dim in spec.shape or ()]
    is_open = [axis for axis, size in enumerate(sizes) if not isinstance(size, int)]
    if len(sizes) > 1:
        named = [axis for axis in is_open if "batch" in str(sizes[axis]).lower()]
        for axis in named or [axis for axis in is_open[:1] if not axis and (len(is_open) > 1 or not is_cache)]:
            sizes[axis] = 1
            is_open.remove(axis)
    if is_cache and len(is_open) > 1:
        unknown = ", ".join(f"{sizes[x]}: SIZE" for x in is_open if not COUNTS_THE_PAST.search(str(sizes[x])))
        raise ConfigError(f"the cache {spec.name!r} has several open sizes. Add dims: {{{unknown}}}.", key=_KEY)
    shape = tuple(size if isinstance(size, int) else None for size in sizes)
    return Port(spec.name, role, spec.dtype, shape, (*is_open, max(len(shape) - 2, 0))[0] if is_cache else None)


def _with_layout(decoding: Decoding, cache: Port, returned: TensorSpec | None, inputs: Sequence[Port]) -> Decoding:
    assert cache.axis is not None
    if (capacity := cache.shape[cache.axis]) is None:
        return decoding
    width = next((port.shape[-1] for port in inputs if port.role == "mask" and port.shape), None)
    length = returned.shape[cache.axis] if returned and returned.shape else None
    is_in_place = width == capacity if width else length == capacity
    return replace(decoding, layout="in_place" if is_in_place else "window", capacity=capacity)


def _logits_of(ports: Ports, states: Sequence[str]) -> str:
    others = [spec.name for spec in ports.outputs if spec.name not in states]
    if not (named := [name for name in others if "logit" in name.lower()] or others * (len(others) == 1)):
        raise ConfigError(f"needs an output named `logits`, and the model has {first_few(others, 4)}.", key=_KEY)
    return named[0]


def decoder_script(config: Config, parts: Mapping[str, Ports], decoding: Decoding) -> Script:
    """`decoding` has the rules for choosing tokens. A mistake raises ConfigError."""
    assert config.generate
    decoders = {name: ports for name, ports in parts.items() if name != ENCODER}
    taken = list(dict.fromkeys(spec.name for ports in decoders.values() for spec in ports.inputs))
    returned = {spec.name: spec for name in (PREFILL, MAIN) if name in parts for spec in parts[name].outputs}
    encoded = _encoder_feeds(taken, parts.get(ENCODER))
    unfilled = [name for name in taken if _role(name, _DECODER_ROLES) == "given" and name not in encoded]
    caches = _cache_feeds(config, unfilled, list(returned))
    feeds, once = caches | encoded, (*filter(_FROM_THE_ENCODER.search, caches), *encoded)
    found = {}
    for name, ports in parts.items():
        takes_text = any(spec.name == "input_ids" for spec in ports.inputs)
        roles = _DECODER_ROLES if name != ENCODER else _TEXT_ENCODER_ROLES if takes_text else {}
        inputs = tuple(
            _port(x, "state" if x.name in feeds else _role(x.name, roles), config.dims, is_cache=x.name in caches)
            for x in ports.inputs
        )
        logits = None if name == ENCODER else _logits_of(ports, list(feeds.values()))
        outputs = tuple(spec.name for spec in ports.outputs if spec.name in (logits, *feeds.values()))
        found[name] = Part(inputs, outputs, logits)
        lengths = [port.shape[-1:] for port in inputs if port.role == "ids"]
        if name != ENCODER and not lengths:
            names = first_few([port.name for port in inputs], 4)
            raise ConfigError(f"needs an input named `input_ids`, and the model takes {names}.", key=_KEY)
        if name != ENCODER and lengths[0] not in ((None,), (1,) if name == MAIN else ()):
            problem = f"the {name or 'model'} takes {list(lengths[0])} tokens at a time."
            raise ConfigError(f"{problem} Export it for any number, or the decoder alone for one.", key=_KEY)
    if own := [port for port in found[MAIN].inputs if port.name in caches and port.name not in once]:
        decoding = _with_layout(decoding, own[0], returned.get(feeds[own[0].name]), found[MAIN].inputs)
    return Script(found, feeds, config.generate.tokens, once, decoding)
