"""Opens .npy files by their headers, without loading the data and without ever unpickling."""

import functools
import io
import math
import os
import tokenize
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from goldrun.schemas.dtypes import numpy_dtype
from goldrun.schemas.errors import ElementTypeError, InputError
from goldrun.schemas.tensors import Shape

_MAX_HEADER = 10_000
_WRITTEN_AT_ONCE = 1 << 18


@dataclass(frozen=True)
class ArrayFile:
    """An array that lies in a file, from `offset` on."""

    path: Path
    dtype: np.dtype[Any]
    shape: Shape
    offset: int = 0
    fortran_order: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def mapped(self) -> NDArray[Any]:
        """Returns a read-only array that is read from the file on demand."""
        if self.size == 0:
            return np.empty(self.shape, self.dtype)
        flat = np.asarray(np.memmap(self.path, np.uint8, "r", self.offset, (self.nbytes,))).view(self.dtype)
        return flat.reshape(self.shape, order="F" if self.fortran_order else "C")

    def blocks(self, start: int, stop: int, length: int) -> Iterator[NDArray[Any]]:
        """Yields elements in the file's order through one buffer, which keeps the process smaller than a map would."""
        width = self.dtype.itemsize
        buffer = np.empty(min(length, stop - start) * width, np.uint8)
        with self.path.open("rb", buffering=0) as file:
            for first in range(start, stop, length):
                block = buffer[: (stop - first) * width]
                if os.preadv(file.fileno(), [block.data], self.offset + first * width) != block.size:
                    raise InputError(f"{self.path}: became shorter while it was read. Wait until it is written.")
                yield block.view(self.dtype)

    def item(self, index: int) -> "ArrayFile | NDArray[Any]":
        """Returns one entry along the first axis."""
        if self.fortran_order:
            return self.mapped()[index, ...]
        return replace(self, shape=self.shape[1:], offset=self.offset + index * self.nbytes // self.shape[0])


#: An array is either in a file or in memory.
Array = ArrayFile | NDArray[Any]


def is_possible(shape: Shape) -> bool:
    """Says whether an array could have this shape. A damaged header may hold one that none could."""
    return len(shape) <= 32 and min(shape, default=0) >= 0 and math.prod(filter(None, shape)) < 1 << 58


def load(array: Array) -> NDArray[Any]:
    return array.mapped() if isinstance(array, ArrayFile) else array


def _element_type(stored: np.dtype[Any], declared: str | None, path: Path) -> np.dtype[Any]:
    """Returns the elements' true type. A type that NumPy lacks is saved as void, or as unsigned integers."""
    if declared == "string" and stored.kind == "U":
        return stored
    if declared and stored.kind in "Vu" and not stored.names:
        wanted = numpy_dtype(declared)
        if wanted.itemsize == stored.itemsize and (stored.kind == "V" or wanted.isbuiltin == 2):
            return wanted
    if stored.kind == "V" and not stored.names:
        example = "bfloat16" if stored.itemsize == 2 else "float8_e4m3fn"
        raise ElementTypeError(
            f"{path}: holds untyped {stored.itemsize}-byte elements, which is how NumPy saves {example}. "
            f"Declare its dtype (`dtype: {example}` in a config, `--dtype {example}` for a command)."
        )
    if stored.kind not in "biufc":
        raise ElementTypeError(f"{path}: holds {stored} data, not numbers. Save a plain numeric array.")
    return stored


@functools.lru_cache(maxsize=1024)
def _parse_header(header: bytes) -> tuple[Shape, bool, np.dtype[Any], int]:
    """Parses a .npy header. It is cached because thousands of samples share one, and NumPy parses it as Python."""
    stream = io.BytesIO(header)
    major, _ = npy_format.read_magic(stream)
    read = npy_format.read_array_header_1_0 if major == 1 else npy_format.read_array_header_2_0
    return *read(stream), stream.tell()


def open_npy(path: Path, dtype: str | None = None) -> ArrayFile:
    """Reads and checks the header. `dtype` says what untyped elements are."""
    try:
        with path.open("rb") as file:
            header = file.readline(_MAX_HEADER)
            # The header ends in a newline, but its length, in the first twelve bytes, can hold that byte too.
            while len(header) <= 12 and (more := file.readline(_MAX_HEADER)):
                header += more
            length = os.fstat(file.fileno()).st_size
        shape, fortran_order, stored, offset = _parse_header(header)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from error
    except (ValueError, TypeError, SyntaxError, OverflowError, MemoryError, tokenize.TokenError) as error:
        raise InputError(f"{path}: not a .npy file, or a damaged one. Save it with numpy.save.") from error
    array = ArrayFile(path, _element_type(stored, dtype, path), shape, offset, fortran_order)
    if not is_possible(shape) or offset + array.nbytes > length:
        raise InputError(
            f"{path}: its header promises {array.dtype.name} {list(shape)}, but only {length - offset} bytes "
            "follow. The file is truncated or damaged; write it again."
        )
    return array


def if_untyped(path: Path, dtype: str | None) -> str | None:
    """Returns the file's own type, or `dtype` if it has none. Without a `dtype` it reads nothing and returns None."""
    try:
        return dtype and open_npy(path).dtype.name
    except InputError:
        return dtype


def plain_dtype(array: Array) -> np.dtype[Any]:
    """Returns the array's type in native byte order. Types that NumPy lacks are widened, exactly, to float32."""
    return np.dtype(np.float32) if array.dtype.isbuiltin == 2 else array.dtype.newbyteorder("=")


def write_elements(file: BinaryIO, array: Array, dtype: np.dtype[Any]) -> None:
    """Writes the elements in C order, a block at a time."""
    blocks: Any
    if isinstance(array, ArrayFile) and not array.fortran_order:
        blocks = array.blocks(0, array.size, _WRITTEN_AT_ONCE)
    else:
        flags: Any = ["external_loop", "buffered", "zerosize_ok"]
        blocks = np.nditer(load(array), flags, order="C", buffersize=_WRITTEN_AT_ONCE)
    for block in blocks:
        with np.errstate(invalid="ignore"):  # Widening a signalling NaN.
            file.write(np.ascontiguousarray(block, dtype).data)


def save_npy(path: Path, array: Array, dtype: np.dtype[Any] | None = None) -> None:
    dtype = plain_dtype(array) if dtype is None else dtype
    header = {"descr": npy_format.dtype_to_descr(dtype), "fortran_order": False, "shape": array.shape}
    with path.open("wb") as file:
        npy_format.write_array_header_1_0(file, header)
        write_elements(file, array, dtype)
