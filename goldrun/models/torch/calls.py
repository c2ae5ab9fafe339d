"""Writes an operator's arguments down, and makes the call again on other values."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from goldrun.models.torch.recording import TENSOR, Call

#: These are a view's offset, sizes and strides in its storage.
Geometry = tuple[int, list[int], list[int]]


def attention_scores(query: torch.Tensor, key: torch.Tensor, scale: float | None) -> torch.Tensor:
    factor = 1 / math.sqrt(query.shape[-1]) if scale is None else scale
    return (query * factor) @ key.transpose(-2, -1)


def attention_softmax(scores: torch.Tensor, attn_mask: torch.Tensor | None, is_causal: bool) -> torch.Tensor:
    """A row that is masked whole gives zeros, as it does in PyTorch's fused attention."""
    if is_causal:
        scores = scores.masked_fill(~torch.ones(scores.shape[-2:], dtype=torch.bool).tril(), -math.inf)
    if attn_mask is not None:
        scores = torch.where(attn_mask, scores, -math.inf) if attn_mask.dtype == torch.bool else scores + attn_mask
    return torch.where((scores == -math.inf).all(-1, keepdim=True), 0, scores.softmax(-1))


def write_through(old: torch.Tensor, written: torch.Tensor, old_at: Geometry, written_at: Geometry) -> torch.Tensor:
    """Returns what a tensor holds once another view of its storage has been written to."""
    places = [
        offset + sum(((torch.arange(size) * stride).reshape(-1, *[1] * (len(sizes) - axis - 1))
                      for axis, (size, stride) in enumerate(zip(sizes, strides, strict=True))), torch.tensor(0))
        for offset, sizes, strides in (old_at, written_at)
    ]  # fmt: skip
    storage = old.new_zeros(max(int(each.max()) + 1 if each.numel() else 0 for each in places))
    storage[places[0]], storage[places[1]] = old, written.to(old.dtype)
    return storage[places[0]]


OWN_OPERATORS: dict[str, Callable[..., torch.Tensor]] = {
    "goldrun.attention_scores": attention_scores,
    "goldrun.attention_softmax": attention_softmax,
    "goldrun.write_through": write_through,
}


@functools.cache
def operator_named(name: str) -> Any:
    """Raises AttributeError for an operator that only the user's own code defines."""
    return OWN_OPERATORS.get(name) or functools.reduce(getattr, name.split("."), torch.ops)


def encoded(argument: Any, name_of: Callable[[torch.Tensor], str]) -> Any:
    if isinstance(argument, torch.Tensor):
        return {TENSOR: name_of(argument)}
    if isinstance(argument, list | tuple):
        return [encoded(each, name_of) for each in argument]
    if isinstance(argument, torch.dtype | torch.layout | torch.memory_format):
        return {"torch": str(argument).removeprefix("torch.")}
    if isinstance(argument, complex):
        return {"complex": [argument.real, argument.imag]}
    if isinstance(argument, torch.device):
        return str(argument)
    return argument if isinstance(argument, bool | int | float | str) else None


def decoded(argument: Any, values: Mapping[str, torch.Tensor]) -> Any:
    if isinstance(argument, list):
        return [decoded(each, values) for each in argument]
    if not isinstance(argument, dict):
        return argument
    if TENSOR in argument:
        return values[argument[TENSOR]]
    return complex(*argument["complex"]) if "complex" in argument else getattr(torch, argument["torch"])


def results_of(returned: Any) -> list[torch.Tensor]:
    if isinstance(returned, list | tuple):
        return [tensor for each in returned for tensor in results_of(each)]
    return [returned] if isinstance(returned, torch.Tensor) else []


def as_tensor(values: NDArray[Any]) -> torch.Tensor:
    """PyTorch takes only arrays that it may write to. Floats that are narrower than float32 are widened."""
    is_narrow = values.dtype.kind in "fV" and values.dtype.itemsize < 4
    return torch.from_numpy(np.require(values, np.float32 if is_narrow else values.dtype, ("C", "W")))


def as_array(tensor: torch.Tensor) -> NDArray[Any]:
    is_narrow = tensor.is_floating_point() and tensor.element_size() < 4
    values: NDArray[Any] = (tensor.float() if is_narrow else tensor).contiguous().numpy(force=True)
    return values


def make_call(call: Call, values: Mapping[str, torch.Tensor]) -> list[torch.Tensor]:
    """Returns the call's results. It leaves `values` as they are, even if the operator works in place."""
    operator = operator_named(call.operator)
    arguments = {name: decoded(each, values) for name, each in call.arguments.items()}
    for each in operator._schema.arguments if call.operator not in OWN_OPERATORS else ():
        is_written = (each.alias_info and each.alias_info.is_write) or each.name.startswith("running_")
        if is_written and isinstance(arguments.get(each.name), torch.Tensor):
            arguments[each.name] = arguments[each.name].clone()
    results = results_of(operator(**arguments))
    return [each.zero_() for each in results] if "empty" in call.function else results
