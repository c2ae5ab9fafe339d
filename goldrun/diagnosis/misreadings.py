"""Faults in which the device computes exactly, but something other than the model says."""

import re
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from goldrun.diagnosis.patterns import Explanation
from goldrun.diagnosis.replay import Arithmetic, Replay, Values, distance
from goldrun.models.network import CHOICES
from goldrun.schemas.graphs import Node, Piece, ReplayError

_WITH_TIES = CHOICES | {"QuantizeLinear", "DynamicQuantizeLinear", "MaxPool", "GridSample"}
_DRAWS, _DRAWS_IF_LARGE, _LARGE = 64, 8, 100_000
#: A change is a misread attribute, unless its words match one of these. Two ways to round differ only at a tie.
_KINDS = {
    "tie": r"were round_prefer_\w+, not round_prefer_|`select_last_index`",
    "precision": r"^it rounds |its inputs were",
    "saturation": r"^it saturates ",
}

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


def _has_ties(node: Node, piece: Piece) -> bool:
    """DynamicQuantizeLinear also gives a scale, which is no choice."""
    is_scale = node.op_type == "DynamicQuantizeLinear" and piece.tensor in node.outputs[1:2]
    return node.op_type in _WITH_TIES and not is_scale


def _tie_in_count(replay: Replay, piece: Piece, actual: Values, index: int) -> Explanation | None:
    """Finds that the least change of an input keeps just the device's rows, as at a box's very threshold."""
    breaker = _TieBreaker(index)
    for _ in range(_DRAWS_IF_LARGE):
        with suppress(ReplayError, ValueError):
            if distance(actual, replay.evaluate(piece, breaker)) < 1e-4:
                return Explanation("tie", "it decides a tie in its input the other way", node=index)
    return None


def _picks_equal_scores(replay: Replay, piece: Piece, actual: Values, expected: Values, index: int) -> bool:
    """Tells whether the device's indices point at the very scores that the right ones do. Those may be integers."""
    node = replay.network.nodes[index]
    is_index = node.op_type in ("TopK", "ArgMax", "ArgMin") and piece.tensor == node.outputs[-1]
    if not (is_index and node.inputs[0] in piece.inputs):
        return False
    scores, axis = replay.value(node.inputs[0]), node.attributes.get("axis", -1 if node.op_type == "TopK" else 0)
    ours, right = (side if side.ndim == scores.ndim else np.expand_dims(side, axis) for side in (actual, expected))
    if ours.min() < 0 or ours.max() >= scores.shape[axis] or not np.diff(np.sort(ours, axis), axis=axis).all():
        return False
    return bool(np.array_equal(np.take_along_axis(scores, ours, axis), np.take_along_axis(scores, right, axis)))


def broken_tie(replay: Replay, piece: Piece, actual: Values, expected: Values, finish: Finish) -> Explanation | None:
    """Finds that the wrong values are just those that the least change of an input would flip."""
    choosing = [x for x in replay.network.working(piece) if _has_ties(replay.network.nodes[x], piece)]
    if actual.shape != expected.shape:
        return next(filter(None, (_tie_in_count(replay, piece, actual, index) for index in choosing)), None)
    errors = np.nan_to_num(np.abs(actual.astype(np.float64) - expected))
    for index in choosing:
        if _picks_equal_scores(replay, piece, actual, expected, index):
            count = f"{np.count_nonzero(errors)} of {actual.size} indices"
            return Explanation("tie", f"{count} are wrong, each among equal scores", node=index)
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
    kind = next((kind for kind, words in _KINDS.items() if re.search(words, variant.change)), "attribute")
    if "a known fault" in variant.change and actual.shape != expected.shape:
        kind = "shape"
    words = f"{variant.change}, or {variant.alternative}" if variant.alternative else variant.change
    return Explanation(kind, words, node=variant.node)
