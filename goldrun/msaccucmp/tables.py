"""Writes `compare`'s CSV files in the vendor's columns."""

import csv
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from goldrun.msaccucmp.algorithms import DECLINED
from goldrun.msaccucmp.pairs import Pair
from goldrun.msaccucmp.rows import Row
from goldrun.tensors.layouts import ND, effective_layout

_Cells = list[tuple[str, object]]


def _as_text(name: str | None) -> str | None:
    """Escapes a cell that starts like a formula, which a spreadsheet would run."""
    return f"'{name}" if name and name[0] in "=+-@\t\r" else name


def _write(path: Path, lines: Iterable[_Cells]) -> None:
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file)
        for number, cells in enumerate(lines):
            if not number:
                writer.writerow(name for name, _ in cells)
            writer.writerow(DECLINED if cell is None else cell for _, cell in cells)


def _tensor_index(pair: Pair) -> str | None:
    return _as_text(pair.tensor) if pair.mine or pair.slot else None


def write_mapping(path: Path, pairs: Iterable[Pair]) -> None:
    def cells(pair: Pair) -> _Cells:
        return [
            ("Index", pair.index),
            ("OpType", _as_text(pair.op_type)),
            ("NPUDump", _as_text(pair.device_names)),
            ("GroundTruth", _as_text(pair.golden_names)),
            ("TensorIndex", _tensor_index(pair)),
            ("NPUDumpPath", pair.mine and pair.mine.path.absolute()),
            ("GroundTruthPath", pair.golden and pair.golden.path.absolute()),
        ]

    _write(path, map(cells, pairs))


@dataclass(frozen=True)
class ResultTable:
    algorithms: Sequence[str]
    #: This says for each side whether it is made of dumps, which have addresses.
    dumps: tuple[bool, bool]
    has_sequence: bool
    has_overflow: bool

    def write(self, path: Path, rows: Iterable[Row]) -> None:
        _write(path, map(self._cells, rows))

    def _shape(self, row: Row) -> str | None:
        shape, mine = row.shape, row.pair.mine
        if shape is None or mine is None:
            return None
        if mine.packing and mine.shape is not None and row.figures:
            if all(self.dumps) and row.pair.sequence is None:
                shape = mine.shape
            elif effective_layout(mine.packing.layout, len(mine.shape)) == ND:
                shape = (math.prod(shape),)
        return f"[{','.join(map(str, shape))}]"

    def _cells(self, row: Row) -> _Cells:
        pair, dtypes = row.pair, row.dtypes or (None, None)
        cells: _Cells = [("Index", pair.index)]
        if self.has_sequence:
            cells.append(("OpSequence", pair.sequence))
        cells += [("OpType", _as_text(pair.op_type))]
        for side, (column, names) in enumerate((("NPUDump", pair.device_names), ("GroundTruth", pair.golden_names))):
            cells += [(column, _as_text(names)), ("DataType", dtypes[side])]
            if self.dumps[side]:
                cells.append(("Address", pair.addresses[side]))
        cells += [("TensorIndex", _tensor_index(pair)), ("Shape", self._shape(row))]
        if self.has_overflow:
            cells.append(("OverFlow", {True: "YES", False: "NO", None: None}[row.overflow]))
        cells += [(name, row.figures and row.figures.cells[name]) for name in self.algorithms]
        return [*cells, ("CompareFailReason", _as_text(",".join(row.notes)))]
