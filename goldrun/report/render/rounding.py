"""Rounds figures to the digits that a page shows, which makes its data a third of the size."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


def _rounded(values: NDArray[np.float64], is_null: NDArray[np.bool_]) -> list[list[float | None]]:
    with np.errstate(all="ignore"):
        # A cosine differs from 1 only in its later digits.
        scale = 10.0 ** (np.where(np.abs(values - 1) < 0.01, 6, 3) - np.floor(np.log10(np.abs(values))))
        rounded = np.rint(values * scale) / scale
    found = np.where(np.isfinite(rounded), rounded, values).astype(object)
    found[is_null] = None
    rows: list[list[float | None]] = found.tolist()
    return rows


def brief_rows(rows: Sequence[Sequence[float | None]]) -> list[list[float | None]]:
    """The rows are of one length."""
    return _rounded(np.array(rows, np.float64), np.array([[x is None for x in row] for row in rows], bool))


def brief_columns(table: pa.Table, names: Sequence[str]) -> dict[str, list[Any]]:
    """Returns the named columns as lists."""
    columns = {name: table[name] for name in names}
    reals = {name: column for name, column in columns.items() if pa.types.is_floating(column.type)}
    values = np.array([column.to_numpy() for column in reals.values()])
    is_null = np.zeros(values.shape, bool)
    for index, column in enumerate(reals.values()):
        if column.null_count:
            is_null[index] = column.is_null().to_numpy()
    rounded = dict(zip(reals, _rounded(values, is_null), strict=True))
    return {name: rounded[name] if name in reals else column.to_pylist() for name, column in columns.items()}
