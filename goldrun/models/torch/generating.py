"""Turns a Transformers model into parts that take and return their key-value cache as plain tensors.

The names are those of the usual ONNX exports, so that a step of such a file can be replayed on its source.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any
from unittest import mock

import torch
from transformers import DynamicCache, EncoderDecoderCache
from transformers.cache_utils import DynamicLayer

from goldrun.models.torch.loaded import Loaded
from goldrun.schemas.errors import InputError
from goldrun.schemas.looping import ENCODER, MAIN
from goldrun.schemas.tensors import TensorSpec

Tensors = dict[str, torch.Tensor]
_PAST, _PRESENT, _CROSS, _ENCODED = "past_key_values", "present", "cross", "encoder_hidden_states"


def _cache_of(feed: Mapping[str, torch.Tensor], prefix: str) -> Any:
    cache = DynamicCache()
    while (name := f"{prefix}.{len(cache.layers)}") + ".key" in feed:
        layer: Any = DynamicLayer()
        layer.lazy_initialization(feed[f"{name}.key"], feed[f"{name}.value"])
        layer.keys, layer.values = feed[f"{name}.key"], feed[f"{name}.value"]
        cache.layers.append(layer)
    return cache


def _tensors_of(cache: Any, prefix: str) -> Tensors:
    sides = (("key", "keys"), ("value", "values"))
    layers = enumerate(getattr(cache, "layers", ()))
    found = {f"{prefix}.{number}.{name}": getattr(layer, key, None) for number, layer in layers for name, key in sides}
    if not found or not all(isinstance(each, torch.Tensor) for each in found.values()):
        raise InputError("its memory is no cache of keys and values. Export it yourself, and use `loop`.")
    return found


class StepPart(Loaded):
    """One way of calling the model. Its operators keep the paths of the model's own modules."""

    def __init__(
        self,
        model: torch.nn.Module,
        step: Callable[[Tensors], Tensors],
        known: Sequence[TensorSpec],
        returns: list[str],
    ) -> None:
        super().__init__(model, known)
        self._step, self.returns = step, returns

    def arguments(self, feed: Mapping[str, torch.Tensor]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return tuple(feed.values()), {}

    def run(self, feed: Mapping[str, torch.Tensor]) -> Any:
        return self._step(dict(feed))

    def exported(self, feed: Mapping[str, torch.Tensor], varying: Mapping[str, Sequence[int]]) -> Any:
        def forward(*tensors: torch.Tensor) -> Tensors:
            return self._step(dict(zip(feed, tensors, strict=True)))

        with mock.patch.object(self.module, "forward", forward):
            return super().exported(feed, varying)


def _forward(model: Any, **arguments: Any) -> Any:
    """Calls the class's own method, which an export has hidden. Only the last token's logits are worked out."""
    takes = inspect.signature(type(model).forward).parameters
    last_only = {"logits_to_keep": 1} if "logits_to_keep" in takes else {}
    return type(model).forward(model, **arguments, **last_only, use_cache=True, return_dict=True)


def _cache_specs(cache: Tensors, length: str | None) -> list[TensorSpec]:
    return [
        TensorSpec(x, "float32", (*each.shape[:2], length or each.shape[2], each.shape[3])) for x, each in cache.items()
    ]


def _row(name: str, length: str, limit: int | None = None) -> TensorSpec:
    return TensorSpec(name, "int64", (1, length), limit)


def _decoder_alone(model: Any) -> dict[str, StepPart]:
    def step(feed: Tensors) -> Tensors:
        plain = {name: each for name, each in feed.items() if not name.startswith(_PAST)}
        returned = _forward(model, **plain, past_key_values=_cache_of(feed, _PAST))
        return {"logits": returned.logits[:, -1:], **_tensors_of(returned.past_key_values, _PRESENT)}

    returned = step({"input_ids": torch.ones(1, 2, dtype=torch.int64)})
    known = [_row("input_ids", "sequence", returned["logits"].shape[-1]), _row("attention_mask", "past + sequence")]
    if "position_ids" in inspect.signature(model.forward).parameters:
        known.append(_row("position_ids", "sequence"))
    cache = {name.replace(_PRESENT, _PAST): each for name, each in returned.items() if name != "logits"}
    return {MAIN: StepPart(model, step, [*known, *_cache_specs(cache, "past")], list(returned))}


def _encoder_and_decoder(model: Any, usual: Sequence[TensorSpec]) -> dict[str, StepPart]:
    """The encoder also works out the keys and values that the decoder attends to, since they never change."""
    one_token = torch.zeros(1, 1, dtype=torch.int64)

    def decode(ids: torch.Tensor, encoded: torch.Tensor, feed: Tensors) -> Any:
        cache = EncoderDecoderCache(_cache_of(feed, _PAST), _cache_of(feed, _CROSS))
        return _forward(model, decoder_input_ids=ids, encoder_outputs=(encoded,), past_key_values=cache)

    def encoder(feed: Tensors) -> Tensors:
        encoded = model.get_encoder()(**feed)[0]
        cross = decode(one_token, encoded, {}).past_key_values.cross_attention_cache
        return {_ENCODED: encoded, **_tensors_of(cross, _CROSS)}

    def decoder(feed: Tensors) -> Tensors:
        returned = decode(feed["input_ids"], feed[_ENCODED], feed)
        return {
            "logits": returned.logits[:, -1:],
            **_tensors_of(returned.past_key_values.self_attention_cache, _PRESENT),
        }

    if not (main := next((spec for spec in usual if spec.name == model.main_input_name), None)):
        raise InputError(f"goldrun does not know the shape of its input {model.main_input_name!r}. Export it yourself.")
    assert main.usual_shape
    is_text = main.name == "input_ids"
    own = (
        _row(main.name, "prompt", main.index_limit) if is_text else TensorSpec(main.name, main.dtype, main.usual_shape)
    )
    encoded = encoder({main.name: torch.ones(main.usual_shape, dtype=getattr(torch, main.dtype))})
    returned, length = decoder({"input_ids": one_token, **encoded}), "prompt" if is_text else None
    batch, frames, width = encoded[_ENCODED].shape
    known = [
        _row("input_ids", "sequence", returned["logits"].shape[-1]),
        TensorSpec(_ENCODED, "float32", (batch, length or frames, width)),
        *_cache_specs({name: each for name, each in encoded.items() if name != _ENCODED}, length),
        *_cache_specs({x.replace(_PRESENT, _PAST): each for x, each in returned.items() if x != "logits"}, "past"),
    ]
    return {
        MAIN: StepPart(model, decoder, known, list(returned)),
        ENCODER: StepPart(model, encoder, [own], list(encoded)),
    }


def parts_of(loaded: Loaded) -> dict[str, StepPart]:
    """The model must be in evaluation mode. It is run once, to learn the shapes of its cache."""
    model: Any = loaded.module
    if not (hasattr(model, "can_generate") and model.can_generate()):
        advice = "Name a language model of Transformers, or an ONNX export with its cache."
        raise InputError(f"a {type(model).__name__} does not generate text. {advice}")
    with torch.no_grad():
        return _encoder_and_decoder(model, loaded.known) if model.config.is_encoder_decoder else _decoder_alone(model)
