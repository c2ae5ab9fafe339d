"""Measures one row of a comparison."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from goldrun.msaccucmp.algorithms import Algorithms, Figures
from goldrun.msaccucmp.conventions import Code, Refusal, code_of
from goldrun.msaccucmp.notes import warnings_about
from goldrun.msaccucmp.pairs import Pair
from goldrun.msaccucmp.reformat import by_script, find_converter
from goldrun.schemas.errors import GoldrunError, LayoutError
from goldrun.schemas.tensors import RawTensor, Shape
from goldrun.tensors import layouts
from goldrun.tensors.elements import open_logical, open_stored, reshaped
from goldrun.tensors.layouts import ND
from goldrun.tensors.npy import Array, load
from goldrun.tensors.operand import Operand

_LARGEST_HALF = 65504.0


@dataclass(frozen=True)
class Row:
    pair: Pair
    #: This is the logical shape if the tensor was compared, and otherwise the stored one.
    shape: Shape | None = None
    dtypes: tuple[str, str] | None = None
    figures: Figures | None = None
    overflow: bool | None = None
    notes: tuple[str, ...] = ()
    error: Code | None = None


@dataclass(frozen=True)
class Aligned:
    actual: Operand
    golden: Operand
    #: This is the order of the axes of both sides.
    order: str
    notes: tuple[str, ...]


def _logical(raw: RawTensor, order: str | None, scripts: Path | None) -> tuple[Array, str]:
    if raw.packing and (script := find_converter(scripts, raw.packing.layout, order or ND)):
        return by_script(raw, script, None), order or ND
    return open_logical(raw, "Give the graph with -f, or convert the dump with -f and -s.")


def _restored(pair: Pair, scripts: Path | None) -> tuple[Array, Array, str, list[str]]:
    mine, theirs, notes = pair.mine, pair.golden, list[str]()
    assert mine
    assert theirs
    if mine.packing and (mine.packing, mine.shape) == (theirs.packing, theirs.shape):
        # Two dumps in one layout need no order, as long as it is clear which elements are padding.
        packing, stored = mine.packing, mine.shape or ()
        readings = layouts.readings(stored, packing) if packing.layout in layouts.BLOCKED else {}
        if not readings or packing.order not in layouts.fitting_orders(stored, packing):
            if len(readings) != 1:
                padded = layouts.effective_layout(packing.layout, len(stored)) not in (ND, *layouts.PLAIN)
                notes = ["Compared as stored, padding included."] if padded else []
                return open_stored(mine), open_stored(theirs), ND, notes
            packing = replace(packing, order=next(iter(readings.values())))
        mine, theirs = replace(mine, packing=packing), replace(theirs, packing=packing)
    golden, golden_order = _logical(theirs, pair.golden_order, scripts)
    if guessed := bool(mine.packing and mine.packing.shape is None and mine.packing.layout in layouts.BLOCKED):
        assert mine.packing
        mine = replace(
            mine, packing=replace(mine.packing, shape=golden.shape, order=mine.packing.order or pair.golden_order)
        )
        notes.append("No shape is recorded, so the zeros outside the golden's were taken for padding.")
    actual, order = _logical(mine, pair.golden_order, scripts)
    if guessed and np.count_nonzero(load(actual)) != np.count_nonzero(load(open_stored(mine))):
        raise Refusal(
            "The shapes differ: none is recorded, and there are values outside the golden's.", Code.SHAPES_DIFFER
        )
    wanted = golden_order if theirs.packing else pair.golden_order or order
    if order != wanted and order in layouts.PLAIN and sorted(order) == sorted(wanted):
        actual, order = layouts.transposed(load(actual), order, wanted), wanted
    return actual, golden, order, notes


def align(pair: Pair, scripts: Path | None) -> Aligned:
    """Brings both sides into one shape. Only padding and axes of size 1 are ever dropped."""
    actual, golden, order, notes = _restored(pair, scripts)
    assert pair.mine
    assert pair.golden
    if actual.shape != golden.shape and pair.mine.packing:
        other = {"NCHW": "NHWC", "NHWC": "NCHW"}.get(order)
        if other and (swapped := layouts.transposed(load(actual), order, other)).shape == golden.shape:
            actual, order = swapped, other
            notes.append(f"The golden's shape says that it is {other}.")
        elif layouts.long_axes(actual.shape) == layouts.long_axes(golden.shape):
            golden = reshaped(golden, actual.shape)
    if actual.shape != golden.shape:
        raise Refusal(
            f"The shapes differ: {list(actual.shape)} against the golden's {list(golden.shape)}.", Code.SHAPES_DIFFER
        )
    sides = (
        Operand(array, raw.quantisation, raw.rounded_to) for array, raw in ((actual, pair.mine), (golden, pair.golden))
    )
    return Aligned(next(sides), next(sides), order, tuple(notes))


def _overflows(actual: Operand, golden: Operand | None) -> bool | None:
    """Says whether a float16 value is at or past the end of its range while its golden differs."""
    if actual.dtype != np.float16:
        return None
    count = math.prod(actual.shape)
    for block, expected in zip(actual.values(0, count), (golden or actual).values(0, count), strict=True):
        extreme = np.abs(block.astype(np.float32)) >= _LARGEST_HALF
        # Within half of float16's last step, the golden itself rounds to the same value.
        if extreme.any() and not (golden and np.allclose(block[extreme], expected[extreme].astype(float), 0, 16)):
            return True
    return False


def _dtype(raw: RawTensor, side: Operand) -> str:
    return raw.rounded_to or (raw.dtype if raw.packing and raw.dtype else side.dtype.name)


@dataclass(frozen=True)
class Measurement:
    algorithms: Algorithms
    detects_overflow: bool
    scripts: Path | None
    threads: int | None = None

    def __call__(self, pair: Pair) -> Row:
        if pair.mine is None or pair.golden is None:
            return self._uncompared(pair, pair.reason or "", pair.error)
        try:
            sides = align(pair, self.scripts)
            figures = self.algorithms.apply(
                sides.actual, sides.golden, (pair.mine.path, pair.golden.path), self.threads
            )
        except GoldrunError as error:
            return self._uncompared(pair, str(error), code_of(error))
        return Row(
            pair,
            sides.actual.shape,
            (
                _dtype(pair.mine, sides.actual),
                "float32" if pair.golden.quantisation else _dtype(pair.golden, sides.golden),
            ),
            figures,
            _overflows(sides.actual, sides.golden) if self.detects_overflow else None,
            (*sides.notes, *warnings_about(figures.metrics), *figures.remarks),
        )

    def _uncompared(self, pair: Pair, reason: str, error: Code | None) -> Row:
        overflow = None
        if self.detects_overflow and pair.mine and pair.mine.dtype == "float16" and not error:
            try:
                overflow = _overflows(Operand(open_logical(pair.mine)[0]), None)
            except LayoutError:
                overflow = _overflows(Operand(open_stored(pair.mine)), None)
        return Row(pair, pair.mine.shape if pair.mine else None, overflow=overflow, notes=(reason,), error=error)
