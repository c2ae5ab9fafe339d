"""Faults in which the device computes exactly, but something other than the model says."""

import re
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from goldrun.diagnosis.patterns import Explanation
from goldrun.diagnosis.replay import Arithmetic, Replay, Values, distance
from goldrun.models.network import CHOICES
from goldrun.schemas.graphs import Piece, ReplayError

_WITH_TIES = CHOICES | {"QuantizeLinear", "DynamicQuantizeLinear", "MaxPool", "GridSample"}
_DRAWS, _DRAWS_IF_LARGE, _LARGE = 64, 8, 100_000
#: Two ways to round differ only at a tie.
_AT_A_TIE = re.compile(r"were round_prefer_\w+, not round_prefer_|`select_last_index`")

Finish = Callable[[Values], Values]


class _TieBreaker(Arithmetic):
    """Moves what one node reads by a few units in the last place."""

    def __init__(self, index: int) -> None:
        self._index, self._random = index, np.random.default_rng(0)

    def operand(self, index: int, name: str, values: Values) -> Values:
        if index != self._index:
            return values
        moved: Values = values + self._random.uniform(-1, 1, values.shape) * (2**-18 * np.abs(values) + 1e-30)
        return moved


def broken_tie(replay: Replay, piece: Piece, actual: Values, expected: Values, finish: Finish) -> Explanation | None:
    """Finds that the wrong values are just those that the least change of an input would flip."""
    if actual.shape != expected.shape:
        return None
    errors = np.nan_to_num(np.abs(actual.astype(np.float64) - expected))
    for index in (
        index for index in replay.network.working(piece) if replay.network.nodes[index].op_type in _WITH_TIES
    ):
        flipping, breaker = np.zeros(actual.shape, bool), _TieBreaker(index)
        for _ in range(_DRAWS if actual.size < _LARGE else _DRAWS_IF_LARGE):
            with suppress(ReplayError, ValueError):  # A choice can change a shape.
                other = finish(replay.evaluate(piece, breaker)).astype(np.float64)
                flipping |= (np.abs(other - actual) < errors / 10) & (errors > 0)
            if np.square(errors[~flipping]).sum() < 0.05 * np.square(errors).sum():
                count = f"{np.count_nonzero(flipping)} of {actual.size} values"
                return Explanation("tie", f"{count} are wrong, each where its input has a tie", node=index)
    return None


def misread_attribute(
    replay: Replay, piece: Piece, actual: Values, expected: Values, finish: Finish, allowance: float
) -> Explanation | None:
    """Finds an attribute or an optional input which, dropped or changed, gives the device's result."""
    values = {name: replay.value(name) for name in piece.inputs}
    if actual.dtype.kind == "c" or not (variant := replay.network.graph.closest_variant(piece, values, actual)):
        return None
    result = finish(variant.result) if variant.result.shape == expected.shape else variant.result
    both_nan = np.isnan(result) & np.isnan(actual)
    left = distance(np.where(both_nan, 0, actual), np.where(both_nan, 0, result))
    # A piece of the wrong shape has only the least allowance.
    if left > allowance * (1 if actual.shape == expected.shape else 10) or left > distance(actual, expected) / 3:
        return None
    return Explanation("tie" if _AT_A_TIE.search(variant.change) else "attribute", variant.change, node=variant.node)
