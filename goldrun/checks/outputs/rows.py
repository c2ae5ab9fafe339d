"""Matches the rows of outputs that form a set, such as boxes with their scores and labels."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Values = NDArray[Any]

#: Sets whose rows make more pairs than this are compared in their order only.
MOST_PAIRS = 30_000_000
#: Two rows of the reference are the same within this squared distance, in units of each column's size.
_SAME = 1e-6


class Table:
    """Lays several outputs side by side, a row for each member of their set. `axes` has each one's axis of rows."""

    def __init__(self, outputs: Mapping[str, Values], axes: Mapping[str, int]) -> None:
        first, axis = next((outputs[name], axis) for name, axis in axes.items())
        count, self._widths = math.prod(first.shape[: axis + 1]), dict[str, int]()
        # A row never moves to another item of a batch, so that item is a column too.
        columns = [np.arange(count).reshape(count, 1) // max(first.shape[axis], 1)]
        for name, own in axes.items():
            self._widths[name] = math.prod(outputs[name].shape[own + 1 :])
            columns.append(outputs[name].reshape(count, self._widths[name]))
        self.is_real = np.concatenate([np.full(each.shape[1], each.dtype.kind == "f") for each in columns])
        self.rows = np.concatenate(columns, axis=1, dtype=np.float64)

    def split(self, rows: Values, like: Mapping[str, Values]) -> dict[str, Values]:
        """Turns rows back into outputs, with the shapes of `like`."""
        parts = np.split(rows[:, 1:], np.cumsum(list(self._widths.values()))[:-1], axis=1)
        return {name: part.reshape(like[name].shape) for name, part in zip(self._widths, parts, strict=True)}


def _costs(ours: Values, theirs: Values) -> Values:
    if len(ours) * len(theirs) > MOST_PAIRS:
        raise ValueError("too many rows to match")
    squares = np.square(ours).sum(axis=1)[:, None] + np.square(theirs).sum(axis=1)
    costs: Values = np.maximum(squares - 2 * ours @ theirs.T, 0)
    return costs


def _assign(costs: Values, most: float = math.inf) -> Values:
    """Gives each row its cheapest free column, the surest rows first. A row that gets none has -1."""
    partners, taken = np.full(len(costs), -1), np.zeros(costs.shape[1])
    for row in np.argsort(costs.min(axis=1), kind="stable") if costs.size else ():
        column = int((costs[row] + taken).argmin())
        if not taken[column] and costs[row, column] <= most:
            partners[row], taken[column] = column, np.inf
    return partners


@dataclass(frozen=True)
class Matching:
    #: These are the reference's rows, in the device's order.
    rows: Values
    #: Each of the device's rows has its place among the golden's, or -1 if only an alternative has it.
    places: Values
    lost: int

    @property
    def new(self) -> int:
        return int(np.count_nonzero(self.places < 0))


def match_rows(actual: Table, golden: Table, alternatives: Sequence[Table]) -> Matching | None:
    """Returns None unless each new row is in some alternative, and each lost row is absent from one."""
    every = np.nan_to_num(np.concatenate([golden.rows, *(each.rows for each in alternatives)]), posinf=0, neginf=0)
    sizes = np.sqrt(np.square(every).sum(axis=0) / max(len(every), 1))
    sizes = np.where(golden.is_real & (sizes > 0), sizes, 1)

    def scaled(rows: Values) -> Values:
        found: Values = np.nan_to_num(rows, posinf=0, neginf=0) / sizes
        return found

    pool, count, doubtful = golden.rows, len(golden.rows), np.zeros(len(golden.rows), bool)
    for each in alternatives:
        partners = _assign(_costs(scaled(each.rows), scaled(pool)), _SAME)
        doubtful |= ~np.isin(np.arange(count), partners)
        pool = np.concatenate([pool, each.rows[partners < 0]])
    costs = _costs(scaled(actual.rows), scaled(pool))
    costs[:, count:] = 2 * costs[:, count:] + _SAME  # In doubt, a row is the golden's.
    partners = _assign(costs)
    lost = ~np.isin(np.arange(count), partners)
    if (partners < 0).any() or (lost & ~doubtful).any():
        return None
    return Matching(pool[partners], np.where(partners < count, partners, -1), int(np.count_nonzero(lost)))


def keeps_order(places: Values, scores: Values, margins: Values) -> bool:
    """Tells whether only those rows changed places whose scores are closer than their margins."""
    kept = places[places >= 0]
    swapped = np.triu(kept[:, None] > kept)
    gaps, room = np.abs(scores[kept][:, None] - scores[kept]), margins[kept][:, None] + margins[kept]
    return bool((gaps < room)[swapped].all())
