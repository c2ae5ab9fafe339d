"""Describes what a model's input takes, for the readers that fill it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from goldrun.schemas.dtypes import numpy_dtype
from goldrun.schemas.errors import InputError
from goldrun.schemas.sizes import size_of
from goldrun.schemas.tensors import Shape, TensorSpec


@dataclass(frozen=True)
class Slot:
    name: str
    dtype: np.dtype[Any]
    #: These are the sizes of one item's axes. An open one is None.
    sizes: tuple[int | None, ...]
    #: These axes come before an item's. A batch that is larger than 1 is filled with copies of the sample.
    leading: Shape
    #: A wave may be followed by an axis for its one channel.
    trailing: Shape = ()

    @classmethod
    def of(cls, spec: TensorSpec, dims: Mapping[str, int], axes: int, usual_dtype: str, what: str) -> "Slot":
        """`axes` is the number of axes that one item has. An input whose shape is not declared gets a batch of 1."""
        declared = (1, *[None] * axes) if spec.shape is None else spec.shape
        if len(declared) < axes or spec.dtype == "string":
            raise InputError(f"the input is {spec.dtype} {list(declared)}, which cannot hold {what}.")
        sizes = [size if isinstance(size := size_of(dim, dims), int) else None for dim in declared]
        trailing = (1,) if axes == 1 and len(declared) > 2 and declared[-1] == 1 else ()
        first = len(sizes) - len(trailing) - axes
        leading = tuple(size or 1 for size in sizes[:first])
        return cls(spec.name, numpy_dtype(spec.dtype or usual_dtype), tuple(sizes[first:][:axes]), leading, trailing)

    @property
    def copies(self) -> int:
        return math.prod(self.leading)

    def shape(self, item: Shape) -> Shape:
        return (*self.leading, *item, *self.trailing)

    def filled(self, item: NDArray[Any]) -> NDArray[Any]:
        if self.dtype.kind in "iu" and item.size:
            item, limits = np.rint(item) if item.dtype.kind == "f" else item, np.iinfo(self.dtype)
            if item.min() < limits.min or item.max() > limits.max:
                found = f"from {item.min():g} to {item.max():g}"
                raise InputError(f"The input {self.name!r} is {self.dtype}, which cannot hold values {found}.")
        return np.broadcast_to(item.astype(self.dtype).reshape(item.shape + self.trailing), self.shape(item.shape))


def is_mask(spec: TensorSpec) -> bool:
    return "mask" in spec.name.lower()
