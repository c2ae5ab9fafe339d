"""Opens a raw tensor as an array, whatever its element type and layout."""

import functools
import math
from dataclasses import replace
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from goldrun.schemas.dtypes import DTypeName, numpy_dtype
from goldrun.schemas.errors import ElementTypeError, InputError, LayoutError
from goldrun.schemas.tensors import RawTensor, Shape
from goldrun.tensors.layouts import ND, effective_layout, restore
from goldrun.tensors.npy import Array, ArrayFile, load, open_npy

#: NumPy, with ml_dtypes, reads these types as they are stored.
_NUMPY_TYPES = {*get_args(DTypeName), "complex64", "complex128"}


@functools.cache
def _hifloat8_values() -> NDArray[np.float32]:
    """Returns the value of each HiFloat8 code. After the sign, a prefix says how many bits are the exponent's."""
    values = np.empty(256, np.float32)
    widths = {"11": 4, "10": 3, "01": 2, "001": 1, "0001": 0}
    for code in range(128):
        bits = f"{code:07b}"
        prefix = next((prefix for prefix in widths if bits.startswith(prefix)), None)
        if prefix is None:
            values[code] = 2.0 ** (code - 23)
            continue
        exponent, fraction = bits[len(prefix) :][: widths[prefix]], bits[len(prefix) + widths[prefix] :]
        # The exponent has a sign bit, and a leading 1 that is not stored.
        power = int(f"1{exponent[1:]}", 2) * (-1 if exponent[0] == "1" else 1) if exponent else 0
        values[code] = math.ldexp(int(f"1{fraction}", 2), power - len(fraction))
    values[0x6F] = np.inf
    values[128:] = -values[:128]
    values[[0, 0x80]] = 0, np.nan
    return values


def stored_bytes(dtype: str, shape: Shape) -> int | None:
    """Returns the tensor's size in a file, or None for a type that cannot be read."""
    count = math.prod(shape)
    if dtype in _NUMPY_TYPES:
        return count * numpy_dtype(dtype).itemsize
    return {"hifloat8": count, "uint1": (count + 7) // 8}.get(dtype)


def open_stored(raw: RawTensor) -> Array:
    """Opens the tensor in the device's layout."""
    if raw.shape is None or raw.dtype is None:
        return open_npy(raw.path, raw.dtype)
    size = stored_bytes(raw.dtype, raw.shape)
    if size is None:
        raise ElementTypeError(f"{raw.path}: {raw.name} is of the type {raw.dtype}, which goldrun cannot read.")
    if raw.offset is None and (length := raw.path.stat().st_size) != size:
        raise InputError(f"{raw.path}: has {length} bytes, but {raw.dtype} {list(raw.shape)} takes {size}.")
    if raw.dtype in _NUMPY_TYPES:
        return ArrayFile(raw.path, numpy_dtype(raw.dtype), raw.shape, raw.offset or 0)
    codes = ArrayFile(raw.path, np.dtype(np.uint8), (size,), raw.offset or 0).mapped()
    values: NDArray[Any] = np.unpackbits(codes) if raw.dtype == "uint1" else _hifloat8_values()[codes]
    return values[: math.prod(raw.shape)].reshape(raw.shape)


def open_logical(raw: RawTensor, advice: str = "Declare its `shape` and `order` under `tensors`.") -> tuple[Array, str]:
    """Returns the tensor with its layout undone, and the order of its axes. It stays in its file where it can."""
    stored = open_stored(raw)
    if raw.packing is None:
        return stored, ND
    layout = effective_layout(raw.packing.layout, len(stored.shape))
    if layout == ND:
        return stored, ND
    try:
        array, order = restore(load(stored), raw.packing)
    except LayoutError as error:
        raise LayoutError(f"{raw.path}: {raw.name}: {error}. {advice}") from error
    return stored if order == layout else array, order


def reshaped(array: Array, shape: Shape) -> Array:
    if isinstance(array, ArrayFile) and not array.fortran_order:
        return replace(array, shape=shape)
    return load(array).reshape(shape)
