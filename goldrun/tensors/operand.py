"""Reads one side of a comparison, from memory or from a file, a block at a time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from goldrun.schemas.errors import InputError
from goldrun.schemas.tensors import Quantisation, Shape
from goldrun.tensors.npy import Array, ArrayFile, load

#: This many elements are read at once. Both sides of a float32 block fit the second-level cache.
BLOCK = 1 << 16


@dataclass(frozen=True)
class Operand:
    array: Array
    quantisation: Quantisation | None = None
    #: This is the type that the device held the tensor in, if that is narrower than the stored one.
    device_dtype: str | None = None

    @property
    def shape(self) -> Shape:
        return tuple(self.array.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.array.dtype

    @property
    def fortran_order(self) -> bool:
        if isinstance(self.array, ArrayFile):
            return self.array.fortran_order
        return self.array.flags.f_contiguous and not self.array.flags.c_contiguous

    def transposed(self) -> "Operand":
        """Reverses the axes of a Fortran-order operand, so that it can be read straight through."""
        if isinstance(self.array, ArrayFile):
            return replace(self, array=replace(self.array, shape=self.shape[::-1], fortran_order=False))
        return replace(self, array=self.array.T)

    @property
    def in_place(self) -> bool:
        """Says whether a block of any length can be read without a copy."""
        return not isinstance(self.array, ArrayFile) and self.array.flags.c_contiguous and self.dtype.isnative

    def blocks(self, start: int, stop: int, length: int = BLOCK) -> Iterator[NDArray[Any]]:
        """Yields the stored elements from `start` to `stop` in C order. A block is valid until the next is read."""
        for block in self._stored_blocks(start, stop, length):
            yield block if block.dtype.isnative else block.astype(block.dtype.newbyteorder("="))

    def values(self, start: int, stop: int) -> Iterator[NDArray[Any]]:
        """Yields the same blocks as `blocks`, but dequantised."""
        for first, block in zip(range(start, stop, BLOCK), self.blocks(start, stop), strict=True):
            yield self._dequantise(block, first, self.quantisation) if self.quantisation else block

    def whole(self) -> NDArray[Any]:
        """Loads every value into memory, dequantised."""
        values = np.empty(math.prod(self.shape), np.float32 if self.quantisation else self.dtype.newbyteorder("="))
        for first, block in zip(range(0, values.size, BLOCK), self.values(0, values.size), strict=True):
            values[first : first + BLOCK] = block
        return values.reshape(self.shape)

    def _dequantise(self, block: NDArray[Any], first: int, quantisation: Quantisation) -> NDArray[Any]:
        scale: NDArray[Any] = np.array(quantisation.scale, np.float32)
        zero_point: NDArray[Any] = np.array(quantisation.zero_point, np.int64)
        channels = max(scale.size, zero_point.size)
        if channels > 1:
            rank = len(self.shape)
            if not -rank <= quantisation.axis < rank or self.shape[quantisation.axis] != channels:
                raise InputError(
                    f"{channels} quantisation scales do not fit axis {quantisation.axis} of {list(self.shape)}."
                )
            stride = math.prod(self.shape[quantisation.axis % rank + 1 :])
            channel = np.arange(first, first + block.size) // stride % channels
            scale, zero_point = (np.broadcast_to(x, channels)[channel] for x in (scale, zero_point))
        values: NDArray[Any] = (block - zero_point).astype(np.float32) * scale
        return values

    def _stored_blocks(self, start: int, stop: int, length: int) -> Iterator[NDArray[Any]]:
        if isinstance(self.array, ArrayFile) and not self.fortran_order:
            yield from self.array.blocks(start, stop, length)
            return
        array = load(self.array)
        flat = array.reshape(-1) if array.flags.c_contiguous else array.flat
        for first in range(start, stop, length):
            yield flat[first : min(first + length, stop)]
