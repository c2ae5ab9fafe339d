"""Implements `-op`, which compares one tensor element by element."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from goldrun.msaccucmp.pairs import Pair
from goldrun.msaccucmp.rows import Aligned
from goldrun.schemas.tensors import Shape
from goldrun.system.outputs import ForeignFileError, refuse_foreign, replacing
from goldrun.tensors.kernel.blocked import integer_distance, widened
from goldrun.tensors.kernel.totals import ZERO_GOLDEN
from goldrun.tensors.layouts import PLAIN
from goldrun.tensors.npy import save_npy
from goldrun.tensors.operand import BLOCK

# A table has a row for each element, with these columns.
_INDEX, _ACTUAL, _GOLDEN, _ABSOLUTE, _RELATIVE, _HAS_RELATIVE = range(6)
_Table = NDArray[np.float64]


def _tables(sides: Aligned, count: int) -> Iterator[_Table]:
    blocks = zip(range(0, count, BLOCK), sides.actual.values(0, count), sides.golden.values(0, count), strict=True)
    for first, *values in blocks:
        a, g = map(widened, values)
        with np.errstate(all="ignore"):
            integers = all(block.dtype.kind in "iu" for block in values)
            error = integer_distance(*values) if integers else np.where(a == g, 0, np.abs(a - g))
            relative = np.where(error == 0, 0, error / np.abs(g))
        defined = ~(np.abs(g) <= ZERO_GOLDEN)
        yield np.column_stack((np.arange(first, first + a.size), a.real, g.real, error, relative, defined))


def _worst(table: _Table, column: int, count: int) -> _Table:
    """Returns the worst rows by that column. NaN is worst of all, and among equals the later element comes first."""
    return table[np.lexsort((table[:, _INDEX], table[:, column]))[::-1][:count]]


def _lines(table: _Table, shape: Shape) -> Iterator[str]:
    coordinates = np.column_stack(np.unravel_index(table[:, _INDEX].astype(np.int64), shape)).tolist()
    for (index, actual, golden, error, relative, defined), place in zip(table.tolist(), coordinates, strict=True):
        last = f"{relative:.6f}" if defined else "-"
        yield f"{index:.0f},{' '.join(map(str, place))},{actual:.6f}\t,{golden:.6f}\t,{error:.6f}\t,{last}\t\n"


@dataclass(frozen=True)
class ElementReport:
    top: int
    #: Each file of the full list has this many lines. With None, the full list is not written.
    lines_per_file: int | None

    def write(self, folder: Path, pair: Pair, sides: Aligned, limit: int | None) -> Path:
        """Writes the report's files, and returns the summary's path."""
        side, index = pair.slot or ("output", 0)
        stem = f"{pair.operator.replace('/', '_').encode()[-180:].decode(errors='ignore')}_{side}_{index}"
        shape = sides.actual.shape + (1,) * (4 - len(sides.actual.shape))
        axes = " ".join(
            sides.order if sides.order in PLAIN else "NCHW" if len(shape) == 4 else [f"D{n}" for n in range(len(shape))]
        )
        heading = f"Index,{axes},NPUDump,GroundTruth,AbsoluteError,RelativeError\n"
        count = min(math.prod(shape), limit or math.prod(shape))
        self._refuse_foreign_files(folder, stem, count)

        worst: dict[int, Any] = dict.fromkeys((_ABSOLUTE, _RELATIVE), np.empty((0, 6)))
        least = dict.fromkeys(worst, math.nan)
        for table in _tables(sides, count):
            for column, usable in ((_ABSOLUTE, table), (_RELATIVE, table[table[:, _HAS_RELATIVE] > 0])):
                worst[column] = _worst(np.concatenate((worst[column], usable)), column, self.top)
                least[column] = np.fmin.reduce(table[:, column], initial=least[column])
            if self.lines_per_file:
                self._append(folder / stem, heading, table, shape)

        summary = [
            f"TotalCount:{count}",
            f"NPUDump:{pair.device_names}",
            f"GroundTruth:{pair.golden_names}",
            f"Format:{axes}",
        ]
        for column, name in ((_ABSOLUTE, "Absolute"), (_RELATIVE, "Relative")):
            (folder / f"{stem}_{name.lower()}_error_topn.csv").write_text(
                heading + "".join(_lines(worst[column], shape))
            )
            most = worst[column][0, column] if len(worst[column]) else math.nan
            summary += [f"Min{name}Error:{least[column]:.6f}", f"Max{name}Error:{most:.6f}"]
        path = folder / f"{stem}_summary.txt"
        path.write_text("\n".join(summary) + "\n", "utf-8")
        with replacing(folder / f"{stem}.npy") as partial:
            save_npy(partial, sides.actual.array)
        return path

    def _refuse_foreign_files(self, folder: Path, stem: str, count: int) -> None:
        parts = range(math.ceil(count / self.lines_per_file) if self.lines_per_file else 0)
        for ending in ("absolute_error_topn", "relative_error_topn", *parts):
            refuse_foreign(folder / f"{stem}_{ending}.csv", rb"Index,.*,NPUDump,GroundTruth,")
        refuse_foreign(summary := folder / f"{stem}_summary.txt", rb"TotalCount:")
        refuse_foreign(array := folder / f"{stem}.npy", rb"\x93NUMPY")
        # An array bears no sign of its writer, and a golden may have this very name. Ours has a summary beside it.
        if os.path.lexists(array) and not summary.exists():
            raise ForeignFileError(array)

    def _append(self, stem: Path, heading: str, table: _Table, shape: Shape) -> None:
        parts, offsets = np.divmod(table[:, _INDEX].astype(np.int64), self.lines_per_file or 1)
        for part in range(parts[0], parts[-1] + 1):
            is_new = offsets[parts == part][0] == 0
            with Path(f"{stem}_{part}.csv").open("w" if is_new else "a") as file:
                if is_new:
                    file.write(heading)
                file.writelines(_lines(table[parts == part], shape))
