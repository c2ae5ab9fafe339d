"""Reads and writes .npy files whose first axis is the steps, one step at a time, so that none is held whole."""

from __future__ import annotations

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from . import Refusal

#: The header is written last, into this much room. The first ten bytes give the format and the length of the rest.
_HEADER_BYTES = 512


def read_steps(path: Path) -> Iterator[Any]:
    whole = np.load(path, mmap_mode="r")
    with path.open("rb") as file:
        file.seek(whole.offset)
        for _ in range(len(whole)):
            yield np.fromfile(file, whole.dtype, math.prod(whole.shape[1:])).reshape(whole.shape[1:])


class Stack:
    """Takes a tensor's value in each step. Once its shape has changed, it keeps only the latest."""

    def __init__(self, name: str, path: Path) -> None:
        self.name, self.path, self._file = name, path, path.open("wb")
        self._count, self._shape = 0, None
        self._latest: Any = None
        self._file.seek(_HEADER_BYTES)

    def add(self, values: Any, *, only_latest: bool = False) -> None:
        if not isinstance(values, np.ndarray) or values.dtype.kind not in "biufc":
            raise Refusal(f"The output {self.name!r} is no tensor of numbers, so it cannot be followed step by step.")
        if only_latest or self._latest is not None or self._shape not in (None, values.shape):
            self._latest = values
        else:
            self._file.write(values.tobytes())
            self._count += 1
        self._shape, self.dtype = values.shape, values.dtype

    def close(self) -> None:
        with self._file as file:
            if self._latest is not None:
                file.seek(_HEADER_BYTES)
                file.write(self._latest.tobytes())
                file.truncate()
                self._count = 1
            facts = {"descr": self.dtype.str, "fortran_order": False, "shape": (self._count, *(self._shape or ()))}
            text = repr(facts).ljust(_HEADER_BYTES - 11) + "\n"
            file.seek(0)
            file.write(b"\x93NUMPY\x01\x00" + len(text).to_bytes(2, "little") + text.encode())
