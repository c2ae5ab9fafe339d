"""Pairs the inputs and outputs of a ready file with those of the model that its goldens come from."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from goldrun.schemas.dtypes import is_float
from goldrun.schemas.tensors import Shape, TensorSpec

#: This is one tensor of the file, as `ports_of` describes it.
Port = Mapping[str, Any]


def spec_of(port: Port) -> TensorSpec:
    """A quantised tensor stands for real numbers."""
    shape = tuple(None if axis in port["open_axes"] else size for axis, size in enumerate(port["shape"]))
    return TensorSpec(
        port["key"], "float32" if port["scale"] else port["dtype"], shape, usual_shape=tuple(port["shape"])
    )


def sized(spec: TensorSpec, port: Port) -> TensorSpec:
    """Gives an open size of another model's tensor the file's own as its usual one, in whichever order the file has."""
    own, declared = tuple(port["shape"]), spec.shape or ()
    for shape in (own, (*own[:1], *own[-1:], *own[1:-1])):
        pairs = zip(declared, shape, strict=False)
        if len(declared) == len(shape) and all(a == b for a, b in pairs if isinstance(a, int)):
            return replace(spec, usual_shape=shape)
    return spec


def _fits(port: Port, spec: TensorSpec) -> bool:
    sizes = [size for size in spec.shape or () if isinstance(size, int)]
    is_fixed = spec.shape is not None and len(sizes) == len(spec.shape) and not port["open_axes"]
    is_alike = is_float(spec.dtype) == is_float(spec_of(port).dtype)
    return is_alike and not (is_fixed and math.prod(sizes) != math.prod(port["shape"]))


def paired(ports: Sequence[Port], specs: Sequence[TensorSpec]) -> dict[str, Port]:
    """Names the ports after the specs: by name, and then by order among those that fit. Others keep their names."""
    numbers = [re.fullmatch(r"(args|output)_(\d+)", port["key"]) for port in ports]
    if all(numbers):  # These are litert-torch's, which say nothing but the order.
        ports, found = sorted(ports, key=lambda port: int(port["key"].rpartition("_")[2])), dict[str, Port]()
    else:
        found = {port["key"]: port for port in ports if any(spec.name == port["key"] for spec in specs)}
    for is_strict in (True, False):
        for spec in (spec for spec in specs if spec.name not in found):
            free = (port for port in ports if port not in found.values())
            if choice := next((port for port in free if _fits(port, spec) or not is_strict), None):
                found[spec.name] = choice
    return found | {port["key"]: port for port in ports if port not in found.values() and port["key"] not in found}


def takes_channels_last(port: Port, shape: Shape, channels_last: bool | None) -> bool | None:
    """Tells whether an input of this shape must have its axis 1 moved last. It is None if it fits in no order."""
    wanted, last = spec_of(port).shape or (), (*shape[:1], *shape[2:], *shape[1:2])
    choices = [False, True] if channels_last is None else [channels_last and len(shape) > 2]
    for is_moved in choices:
        sizes = last if is_moved else shape
        if len(sizes) == len(wanted) and all(own in (None, size) for own, size in zip(wanted, sizes, strict=True)):
            return is_moved
    return False if not shape and wanted == (1,) else None
