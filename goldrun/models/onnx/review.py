"""Checks ONNX Runtime against the standard's reference, once for each distinct operator of a model."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from goldrun.models.evaluation import evaluate
from goldrun.models.onnx.calls import FIRST, SECOND, Call
from goldrun.models.onnx.cropping import affordable
from goldrun.models.onnx.implementations import Implementations
from goldrun.models.onnx.known_faults import without_faults
from goldrun.runner.values import as_array
from goldrun.schemas.errors import first_few
from goldrun.schemas.graphs import Dispute, Node, ReplayError, Review
from goldrun.schemas.interfaces import Graph

#: Two results agree within this relative distance, or within this share of the largest input.
_DISTANCE, _NOISE = 1e-4, 1e-6
#: Each further dispute would cost another inference.
_MOST_DISPUTES = 8


def _distance(ours: Any, theirs: Any, call: Call) -> float:
    """Returns 0 for results that differ by no more than rounding."""
    ours, theirs = (as_array(np, side)[0] for side in (ours, theirs))
    if ours.shape != theirs.shape:
        return math.inf
    if ours.dtype.kind == "U" or theirs.dtype.kind == "U":
        return 0 if np.array_equal(ours, theirs) else math.inf
    if np.array_equal(ours, theirs):
        return 0
    unit = float(np.finfo(ours.dtype).eps) if ours.dtype.kind == "f" else 0
    is_code = ours.dtype.kind in "iu" and ours.dtype.itemsize <= 2 and call.op_type.startswith(("Q", "DynamicQ"))
    ours, theirs = (side.astype(np.result_type(side, np.float64)) for side in (ours, theirs))
    errors = np.where((ours == theirs) | (np.isnan(ours) & np.isnan(theirs)), 0, np.abs(ours - theirs))
    reals = (x for x in call.feed.values() if isinstance(x, np.ndarray) and x.dtype.kind == "f")
    largest = max((float(np.abs(x[np.abs(x) < 1e30]).max(initial=0)) for x in reals), default=0)
    if errors.max() <= (1 if is_code else _NOISE * largest if unit else 0):
        return 0
    found = float(np.linalg.norm(errors) / np.linalg.norm(ours[np.isfinite(ours)]))
    return 0 if unit and found <= max(_DISTANCE, 8 * unit) else math.inf if math.isnan(found) else found


def _is_beyond_numpy(value: Any) -> bool:
    """Tells whether a value has a type such as int4 or float8."""
    return isinstance(value, np.ndarray) and value.dtype.isbuiltin == 2


def _signature(call: Call) -> object:
    return call.key, tuple(shape and len(shape) for shape in call.shapes)


class Reviewer:
    def __init__(
        self,
        graph: Graph,
        implementations: Implementations,
        call_of: Callable[[Node, Mapping[str, Any]], Call],
        trusted: Callable[[Node], str | None],
    ) -> None:
        self._graph, self._implementations, self._call_of, self._trusted = graph, implementations, call_of, trusted
        self._used = {*graph.outputs, *(name for node in graph.nodes for name in node.reads)}
        self._alike: dict[object, list[Node]] = {}
        self._replaced: dict[tuple[str, str], dict[str, None]] = {}
        self._disputed: dict[object, float] = {}
        self._unconfirmed: dict[str, None] = {}

    def _second_opinion(self, node: Node, call: Call, results: list[Any]) -> float | None:
        """Returns how far the second implementation is from the first, or None if it has no opinion that counts."""
        small = None if call.has_bodies else affordable(call)
        if small is None or not without_faults(SECOND, small):
            return None
        try:
            ours = results if small is call else self._implementations.first(small)
            theirs = self._implementations.second(small)
        except ReplayError:
            return None
        fits = [self._implementations.has_right_shapes(small, side) for side in (ours, theirs)]
        if fits == [True, False]:
            return None
        # A result that nothing reads may be unspecified, as Dropout's mask is.
        sides = zip(filter(None, node.outputs), ours, theirs, strict=False)
        with np.errstate(all="ignore"):
            return max((_distance(one, other, small) for name, one, other in sides if name in self._used), default=0)

    def _step(self, node: Node, values: dict[str, Any]) -> Mapping[str, Any]:
        if node.op_type == "Constant" or node.is_random:
            return self._graph.run(node, values)
        try:
            call, trusted = self._call_of(node, values), self._trusted(node)
            signature = _signature(call)
        except (ValueError, AttributeError) as error:
            raise ReplayError(f"{node.name} reads a value that is no tensor") from error
        results, why = self._implementations.right(call, trusted)
        if why and any(map(_is_beyond_numpy, (*call.feed.values(), *results))):
            self._unconfirmed[node.op_type] = None  # The runtime may well compute it, but cannot show it to Python.
        elif why:
            self._replaced.setdefault((node.op_type, why), {})[node.name] = None
        elif not trusted:
            alike = self._alike.setdefault(signature, [])
            alike.append(node)
            if len(alike) == 1:
                if (distance := self._second_opinion(node, call, results)) is None:
                    self._unconfirmed[node.op_type] = None
                elif distance:
                    self._disputed[signature] = distance
        return dict(zip(filter(None, node.outputs), results, strict=False))

    def _outputs_if_wrong(self, feed: Mapping[str, Any], nodes: list[Node]) -> dict[str, Any]:
        """Returns no outputs if the rest of the model cannot run on the second implementation's results."""
        indices = {node.index for node in nodes}

        def step(node: Node, values: dict[str, Any]) -> Mapping[str, Any]:
            if node.index not in indices:
                return self._graph.run(node, values)
            results = self._implementations.second(self._call_of(node, values))
            return dict(zip(filter(None, node.outputs), results, strict=False))

        with suppress(ReplayError):
            return evaluate(self._graph, feed, self._graph.outputs, step)
        return {}

    def review(self, feed: Mapping[str, Any]) -> tuple[Review, list[dict[str, Any]]]:
        try:
            evaluate(self._graph, feed, self._graph.outputs, self._step)
        except ReplayError:  # Some types, such as int4, cannot be handed from one node to the next.
            reached = {node.op_type for nodes in self._alike.values() for node in nodes} | {"Constant"}
            self._unconfirmed |= {node.op_type: None for node in self._graph.nodes if node.op_type not in reached}
        replacements = tuple(
            f"The goldens of {first_few(list(names), 3)} ({op_type}) come from {why}."
            for (op_type, why), names in self._replaced.items()
        )
        disputed = sorted(self._disputed, key=self._disputed.__getitem__, reverse=True)
        self._unconfirmed |= {self._alike[signature][0].op_type: None for signature in disputed[_MOST_DISPUTES:]}
        review, outputs = Review(replacements, (), tuple(self._unconfirmed), bool(replacements)), []
        for signature in disputed[:_MOST_DISPUTES]:
            nodes = self._alike[signature]
            names = tuple(dict.fromkeys(node.name for node in nodes))
            dispute = Dispute(names, nodes[0].op_type, (FIRST, SECOND), self._disputed[signature])
            review = replace(review, disputes=(*review.disputes, dispute))
            outputs.append(self._outputs_if_wrong(feed, nodes))
        return review, outputs
