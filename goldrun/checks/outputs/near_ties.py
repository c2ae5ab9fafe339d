"""Works out the other answers that a model could rightly give, where its choices rest on nearly equal scores."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from goldrun.checks.outputs.parts import root_mean_square
from goldrun.models.evaluation import evaluate, nodes_between
from goldrun.models.network import CHOICES, CLIPS, MOVES, PICKS, PRODUCTS, ROUNDINGS, SELECTIONS, Network
from goldrun.schemas.graphs import Node, ReplayError

Values = NDArray[Any]

#: These keep the rows for which a condition holds.
FILTERS = {"NonZero", "Compress"}
#: A Cast to one of these ONNX types chooses nothing.
_FLOAT_TYPES = (1, 10, 11, 16)
#: Each round has a few ways to move the scores. A number moves them at random, by that share of their margins.
_ROUNDS: tuple[tuple[str | float, ...], ...] = (
    ("second", "up", "down"),
    ("third", "fourth", "looser", "tighter"),
    *[(1.0, 0.3, 0.1, 1.0)] * 4,
)
_DEMOTIONS = {"second": 1, "third": 2, "fourth": 3}
#: An overlap may be off by this many times a score's margin, since it comes from differences of coordinates.
_OVERLAP_MARGINS, _MOST_OVERLAP_MARGIN = 3, 0.1


def choices_behind(network: Network, outputs: Collection[str]) -> list[Node]:
    """Lists the nodes on the way to these outputs whose results jump with their inputs."""
    return [
        node
        for node in nodes_between(network.graph, (), outputs)
        if node.op_type in CHOICES | FILTERS and node.attributes.get("to") not in _FLOAT_TYPES
        if node.outputs[0] not in network.fixed and node.outputs[0] not in network.shape_tensors
    ]


def may_tie(network: Network, feed: Mapping[str, Any], outputs: Collection[str]) -> bool:
    """Tells without an inference whether any choice can rest on real numbers, as those of a mask of tokens do not."""
    choices = choices_behind(network, outputs)
    scores = {name for node in choices for name in node.reads} - network.fixed
    if any(node.op_type in PRODUCTS | FILTERS for node in (*choices, *nodes_between(network.graph, (), scores))):
        return True
    return any(values.dtype.kind == "f" for values in evaluate(network.graph, feed, scores).values())


def _chosen(node: Node, results: Mapping[str, Values], shape: tuple[int, ...]) -> NDArray[np.bool_]:
    """Marks the scores that won."""
    found, first = np.zeros(shape, bool), results[node.outputs[0]]
    if node.op_type == "Hardmax":
        return first.astype(bool)
    if node.op_type == "NonMaxSuppression":
        found[tuple(first.T)] = True
    elif node.op_type == "TopK":
        np.put_along_axis(found, results[node.outputs[1]], True, node.attributes.get("axis", -1))
    else:
        axis = node.attributes.get("axis", 0)
        np.put_along_axis(found, first if first.ndim == len(shape) else np.expand_dims(first, axis), True, axis)
    return found


class NearTies:
    """Holds one sample's reference run, from which only the part after the choices is run again."""

    def __init__(
        self, network: Network, feed: Mapping[str, Any], outputs: Collection[str], margin: float, *, exact_inputs: bool
    ) -> None:
        """Each score may be off by the share `margin`. It raises ReplayError if the reference does not run."""
        self._network, self._outputs, self._margin, self._exact_inputs = network, outputs, margin, exact_inputs
        self._random, candidates = np.random.default_rng(0), choices_behind(network, outputs)
        own = {name for node in candidates for name in (*node.reads, *node.outputs) if name}
        after = network.downstream({name for node in candidates for name in node.outputs})
        beside = {name for node in network.nodes if not after.isdisjoint(node.outputs) for name in node.reads} - after
        #: These are the reference's own values, of the outputs and of what the choices read and give.
        self.values = evaluate(network.graph, feed, {*outputs, *own, *beside.difference(network.weights)})
        self.nodes = [node for node in candidates if node.op_type in FILTERS or self._scores_of(node)]
        self._given = {name: values for name, values in self.values.items() if name not in after}
        #: These nodes have chosen otherwise in some alternative.
        self.flipped: dict[int, Node] = {}

    def _scores_of(self, node: Node) -> str | None:
        names = node.inputs[1:2] if node.op_type == "NonMaxSuppression" else node.inputs
        computed = (name for name in names if name and name not in self._network.fixed)
        return next((name for name in computed if self.values[name].dtype.kind == "f"), None)

    def margins(self, name: str, scores: Values) -> Values:
        """Says how far each score may be off. One that no arithmetic touched, or that was clipped, is exact."""
        source = self._network.source(name, MOVES)
        if source is None and self._exact_inputs:
            return np.zeros_like(scores)
        sizes = np.where(np.abs(scores) < 1e8, np.abs(scores), 0)
        found: Values = np.asarray(self._margin * np.maximum(sizes, root_mean_square(sizes)), scores.dtype)
        if source and source.op_type in CLIPS and scores.size:
            for end in (scores.min(), scores.max()):
                found = np.where(scores == end, 0, found) if np.count_nonzero(scores == end) > 1 else found
        return found

    def _moved_overlap(self, node: Node, values: dict[str, Any], way: str | float) -> dict[str, Any]:
        has_exact_boxes = self._exact_inputs and self._network.source(node.inputs[0], MOVES) is None
        if len(node.inputs) < 4 or not node.inputs[3] or has_exact_boxes:
            return values
        share = {"looser": 1, "tighter": -1}.get(way, 0) if isinstance(way, str) else self._random.uniform(-way, way)
        limit = values[node.inputs[3]]
        moved = limit + share * min(_OVERLAP_MARGINS * self._margin, _MOST_OVERLAP_MARGIN)
        return values | {node.inputs[3]: np.asarray(moved.clip(0, 1), limit.dtype)}

    def _choose(self, node: Node, name: str, values: dict[str, Any], way: str | float) -> dict[str, Any]:
        graph, scores = self._network.graph, values[name]
        results, margins = graph.run(node, values), self.margins(name, scores)
        margins = np.minimum(margins, 1) if node.op_type in ROUNDINGS else margins
        values = self._moved_overlap(node, values, way) if node.op_type == "NonMaxSuppression" else values

        def moved_by(shares: Any) -> dict[str, Any]:
            return graph.run(node, values | {name: np.asarray(scores + shares * margins, scores.dtype)})

        if not isinstance(way, str):
            results = moved_by(self._random.uniform(-way, way, scores.shape))
        elif way in _DEMOTIONS and node.op_type in PICKS | SELECTIONS:
            better = -1 if node.op_type == "ArgMin" or node.attributes.get("largest") == 0 else 1
            demoted = np.zeros(scores.shape, bool)
            for _ in range(_DEMOTIONS[way]):
                demoted |= _chosen(node, results, scores.shape)
                results = moved_by(np.where(demoted, -better, better))
        else:
            results = moved_by({"up": 1, "down": -1}.get(way, 0))
        if node.op_type == "TopK":
            results[node.outputs[0]] = np.take_along_axis(
                scores, results[node.outputs[1]], node.attributes.get("axis", -1)
            )
        return results

    def _alternative(self, way: str | float) -> dict[str, Any]:
        scored = {
            node.index: name for node in self.nodes if node.op_type not in FILTERS and (name := self._scores_of(node))
        }

        def step(node: Node, values: dict[str, Any]) -> dict[str, Any]:
            if node.index not in scored:
                return self._network.graph.run(node, values)
            results = self._choose(node, scored[node.index], values, way)
            if not all(np.array_equal(found, self.values[name]) for name, found in results.items()):
                self.flipped[node.index] = node
            return results

        return evaluate(self._network.graph, self._given, self._outputs, step)

    def rounds(self) -> Iterator[list[dict[str, Any]]]:
        """Yields ever longer lists of alternative outputs, from none on. Each costs a run of the model's tail."""
        found: list[dict[str, Any]] = []
        yield found
        for ways in _ROUNDS if self._margin else ():
            for way in ways:
                with suppress(ReplayError, KeyError, IndexError):
                    found.append(self._alternative(way))
            yield found
