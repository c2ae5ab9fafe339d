"""Restates goldens as the device chose, wherever that choice was a near tie."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from goldrun.checks.outputs.near_ties import FILTERS, NearTies, choices_behind
from goldrun.checks.outputs.rows import Matching, Table, keeps_order, match_rows
from goldrun.models.network import ROUNDINGS, SELECTIONS, Network
from goldrun.schemas.errors import first_few
from goldrun.schemas.graphs import Node

Values = NDArray[Any]
Outputs = Mapping[str, Values]


@dataclass(frozen=True)
class Restated:
    golden: Values
    #: This says what changed, and which operators chose so.
    remark: str | None = None
    #: Near ties changed this share of the output, in a model that made so many choices.
    share: float = 0
    choices: int = 1


def _named(nodes: Sequence[Node]) -> str:
    return first_few(list(dict.fromkeys(f"{node.name} ({node.op_type})" for node in nodes)), 3)


def _row_axis(node: Node, ties: NearTies, actual: Values, golden: Values) -> int | None:
    """Finds the axis along which an output lists what the node selected."""
    if actual.ndim != golden.ndim or actual.size == golden.size == 1 != ties.values[node.outputs[0]].size:
        return None
    if differing := [axis for axis in range(golden.ndim) if actual.shape[axis] != golden.shape[axis]]:
        return differing[0] if len(differing) == 1 else None
    shape = ties.values[node.outputs[0]].shape
    own = {"TopK": node.attributes.get("axis", -1), "NonZero": 1}.get(node.op_type, node.attributes.get("axis", 0))
    own %= len(shape)
    if golden.shape[: own + 1] == shape[: own + 1]:
        return int(own)
    # A selection of varying length may be padded to a fixed one.
    padded = (axis for axis, length in enumerate(golden.shape) if length > 1 and node.op_type != "TopK")
    return next((axis for axis, length in enumerate(golden.shape) if length == shape[own]), next(padded, None))


def _as_rows(values: Values, axis: int, node: Node) -> tuple[Values, int]:
    """NonZero lists its members as columns."""
    return (values.T, 0) if node.op_type == "NonZero" and values.ndim == 2 and axis == 1 else (values, axis)


class Restater:
    """Works on one sample's outputs that lie behind choices."""

    def __init__(self, network: Network, ties: NearTies, actual: Outputs, golden: Outputs) -> None:
        self._ties, self._actual, self._golden = ties, actual, golden
        live = {node.index for node in ties.nodes}
        self._behind = {name: [x for x in choices_behind(network, [name]) if x.index in live] for name in actual}
        #: The outputs of one set go by its last selecting node and its number of rows, each with its axis of rows.
        self._sets: dict[tuple[int, int], dict[str, int]] = {}
        self._selectors: dict[int, Node] = {}
        for name, nodes in self._behind.items():
            node = next((each for each in reversed(nodes) if each.op_type in SELECTIONS | FILTERS), None)
            if node and (axis := _row_axis(node, ties, actual[name], golden[name])) is not None:
                values, own = _as_rows(golden[name], axis, node)
                self._sets.setdefault((node.index, math.prod(values.shape[: own + 1])), {})[name] = axis
                self._selectors[node.index] = node

    def _choosers(self, name: str) -> list[Node]:
        return [node for node in self._behind[name] if node.index in self._ties.flipped] or self._behind[name]

    def _has_a_fair_order(self, node: Node, name: str, matching: Matching, count: int) -> bool:
        kinds = {each.op_type for each in self._behind[name]}
        if node.op_type == "TopK" and self._ties.values[node.outputs[0]].size == count:
            scores, indices = (self._ties.values[each] for each in (node.inputs[0], node.outputs[1]))
            margins = self._ties.margins(node.inputs[0], scores) if scores.dtype.kind == "f" else np.zeros(scores.shape)
            own = (np.take_along_axis(x, indices, node.attributes.get("axis", -1)).ravel() for x in (scores, margins))
            return node.attributes.get("sorted") == 0 or keeps_order(matching.places, *own)
        is_free = "NonMaxSuppression" in kinds or (node.op_type in FILTERS and "TopK" in kinds)
        return is_free or bool((np.diff(matching.places[matching.places >= 0]) > 0).all())

    def _as_a_set(self, node: Node, axes: Mapping[str, int], alternatives: Sequence[Outputs]) -> dict[str, Restated]:
        def turned(outputs: Outputs) -> dict[str, Values]:
            return {name: _as_rows(outputs[name], axis, node)[0] for name, axis in axes.items()}

        own_axes = {name: _as_rows(self._golden[name], axis, node)[1] for name, axis in axes.items()}
        actual, golden, *others = (Table(turned(x), own_axes) for x in (self._actual, self._golden, *alternatives))
        first, count = next(iter(axes)), len(golden.rows)
        if not (matching := match_rows(actual, golden, others)) or not self._has_a_fair_order(
            node, first, matching, count
        ):
            return {}
        changed, names = max(matching.new, matching.lost), first_few([repr(name) for name in axes], 3)
        remark = f"{_named([node])} only changed the order of {names}, among nearly equal scores"
        if changed:
            counts = f"{matching.new} new and {matching.lost} lost, of {count} rows"
            remark = f"near ties in {_named(self._choosers(first))} changed the members of {names}: {counts}"
        found = golden.split(matching.rows, turned(self._actual))
        return {
            name: Restated(
                (values.T if own_axes[name] != axes[name] else values).astype(self._golden[name].dtype),
                remark,
                changed / max(count, 1),
                max(count, 1),
            )
            for name, values in found.items()
        }

    def _in_place(self, name: str, alternatives: Sequence[Outputs]) -> Restated:
        """Each value is held against the nearest that it has in the golden or in an alternative."""
        actual, golden = self._actual[name].astype(np.float64), self._golden[name]
        best, base = golden, self._ties.values[name]
        for other in (each[name] for each in alternatives if each[name].shape == golden.shape == base.shape):
            is_nearer = np.abs(actual - other) < np.abs(actual - best) / 2
            best = np.where(is_nearer & (other != base), other, best)
        if not (changed := int(np.count_nonzero(best != golden))):
            return Restated(golden)
        nodes = self._choosers(name)
        remark = f"{changed:,} of {golden.size:,} values of {name!r} changed, at near ties that {_named(nodes)} flipped"
        results = ((node, self._ties.values[node.outputs[0]]) for node in nodes)
        choices = max(int(found.sum()) if node.op_type == "Hardmax" else found.size for node, found in results)
        # Rounding to whole numbers flips many values, and each by no more than its margin.
        is_rounding = all(node.op_type in ROUNDINGS for node in nodes)
        return Restated(
            best.astype(golden.dtype),
            remark,
            0 if is_rounding else changed / golden.size,
            max(min(choices, golden.size), 1),
        )

    def _counts_of(self, axes: Mapping[str, int]) -> Iterator[str]:
        """Yields the outputs that hold a set's number of rows, on both sides."""
        name, axis = next(iter(axes.items()))
        for other in (each for each in self._actual if each not in axes and self._behind[each]):
            if all(x[other].size == 1 and x[other].item() == x[name].shape[axis] for x in (self._actual, self._golden)):
                yield other

    def restated(self, alternatives: Sequence[Outputs]) -> dict[str, Restated]:
        """Returns the goldens of sets row by row, and the others value by value. One that does not fit is left out."""
        in_sets = {name for axes in self._sets.values() for name in axes}
        alike = (name for name, x in self._golden.items() if x.shape == self._actual[name].shape and self._behind[name])
        found = {name: self._in_place(name, alternatives) for name in alike if name not in in_sets}
        for (index, _), axes in self._sets.items():
            with suppress(ValueError):  # The outputs differ in their numbers of rows, or have too many.
                if rows := self._as_a_set(self._selectors[index], axes, alternatives):
                    found |= rows | {name: Restated(self._actual[name]) for name in self._counts_of(axes)}
        return found
