"""Gives a name to each tensor that a model returns, however deeply it is nested."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import torch

from goldrun.schemas.errors import InputError


def _leaves(value: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], torch.Tensor]]:
    parts: Any = ()
    if isinstance(value, torch.Tensor):
        yield path, value
    elif isinstance(value, Mapping):
        parts = value.items()
    elif dataclasses.is_dataclass(value):
        parts = ((each.name, getattr(value, each.name)) for each in dataclasses.fields(value))
    elif isinstance(value, list | tuple):
        names = getattr(value, "_fields", None) or [index if path else f"output_{index}" for index in range(len(value))]
        parts = zip(names, value, strict=True)
    for name, part in parts:
        yield from _leaves(part, (*path, str(name)))


def flattened(returned: Any, inputs: Collection[str] = ()) -> dict[str, torch.Tensor]:
    """A lone tensor is `output`, a tuple's are `output_0` and so on, and nested ones are like `hidden_states.0`."""
    found = {".".join(path) or "output": tensor for path, tensor in _leaves(returned, ())}
    if not found:
        raise InputError(f"the model returns a {type(returned).__name__} with no tensor in it. Return its results.")
    return {f"{name}_out" if name in inputs else name: tensor for name, tensor in found.items()}


def matched(own: Mapping[str, torch.Tensor], wanted: Sequence[tuple[str, Sequence[Any] | None]]) -> dict[str, str]:
    """Maps another model's outputs, given with their shapes, to these: by name, and then by order and shape."""
    found = {name: name for name, _ in wanted if name in own}
    left = [name for name in own if name not in found]
    rest = [(name, shape) for name, shape in wanted if name not in found]

    def fits(tensor: torch.Tensor, shape: Sequence[Any] | None) -> bool:
        if shape is None or len(left) == len(rest):
            return True
        pairs = zip(shape, tensor.shape, strict=False)
        return len(shape) == tensor.dim() and all(a == b for a, b in pairs if isinstance(a, int))

    for name, shape in rest:
        unused = [each for each in left if each not in found.values()]
        if choice := next((each for each in unused if fits(own[each], shape)), next(iter(unused), None)):
            found[name] = choice
    return {name: found[name] for name, _ in wanted if name in found}
