"""Cuts a graph into stretches of consecutive nodes, which run several times faster fused than node by node."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from goldrun.diagnosis.replay import distance
from goldrun.models.evaluation import Step, evaluate, nodes_between
from goldrun.models.network import PRODUCTS, Network
from goldrun.schemas.graphs import Node, ReplayError
from goldrun.schemas.interfaces import FusingGraph

Tensors = Mapping[str, Any]

_SHORTEST = 8
#: A fused stretch is used only if its results are within this distance of those that its nodes give one by one.
_SAME = 1e-5
#: An engine keeps each weight twice: as it was given, and packed for its kernels.
_COPIES = 2


@dataclass
class Stretch:
    #: They include the nodes that prepare its constants.
    nodes: list[Node]
    inputs: list[str]
    #: These are read by later stretches, or are wanted in the end.
    outputs: list[str]
    fused: Callable[[Tensors], dict[str, Any]] | None = None
    held_bytes: int = 0


def _runs_of(nodes: Sequence[Node]) -> Iterator[list[Node]]:
    """A run ends before a product where it can, since what follows one is often fused into it."""
    length, run = max(math.isqrt(len(nodes)), _SHORTEST), list[Node]()
    for node in nodes:
        if len(run) >= (length if node.op_type in PRODUCTS else 2 * length):
            yield run
            run = []
        run.append(node)
    if run:
        yield run


def _agree(fused: Any, single: Any) -> bool:
    if not (isinstance(fused, np.ndarray) and isinstance(single, np.ndarray)):
        return False
    return np.array_equal(fused, single) or (single.dtype.kind == "f" and distance(fused, single) <= _SAME)


class Stretches:
    """Serves all samples of a graph. The fused stretches hold their weights, up to the budget."""

    def __init__(self, network: Network, outputs: Collection[str], budget_bytes: int) -> None:
        self.network, self.budget_bytes = network, budget_bytes
        self.outputs = {name for name in outputs if name not in network.fixed}
        needed = nodes_between(network.graph, (), self.outputs)
        varying = [node for node in needed if not network.fixed.issuperset(node.outputs)]
        self._last_use = {name: node.index for node in varying for name in node.reads}
        self.in_order = [self._stretch_of(run) for run in _runs_of(varying)]
        #: One inference holds at most so much at a time, besides its weights.
        self.peak_bytes = 1
        self._surveyed_shapes: set[object] = set()

    def is_spent(self, name: str, node: Node) -> bool:
        """Tells whether a tensor is of no more use once the node has run."""
        return name not in self.outputs and self._last_use.get(name, node.index) <= node.index

    def _stretch_of(self, run: list[Node]) -> Stretch:
        made = dict.fromkeys(name for node in run for name in node.outputs if name)
        reads = dict.fromkeys(name for node in run for name in node.reads)
        inputs = [name for name in reads if name not in made and name not in self.network.fixed]
        outputs = [name for name in made if not self.is_spent(name, run[-1])]
        return Stretch(nodes_between(self.network.graph, inputs, outputs), inputs, outputs)

    def node_by_node(self, stretch: Stretch, live: Tensors, step: Step) -> dict[str, Any]:
        return evaluate(self.network.graph, {name: live[name] for name in stretch.inputs}, stretch.outputs, step)

    def _fuse(self, stretch: Stretch, live: Tensors, weight_bytes: int) -> None:
        """Earlier stretches make room for it, since fewer disturbances reach those."""
        graph, stretch.held_bytes = self.network.graph, _COPIES * weight_bytes
        if not isinstance(graph, FusingGraph) or stretch.held_bytes > self.budget_bytes:
            return
        holders = [each for each in self.in_order if each.fused]
        while sum(each.held_bytes for each in (stretch, *holders)) > self.budget_bytes:
            holders.pop(0).fused = None
        with suppress(ReplayError):
            stretch.fused = graph.fused(stretch.nodes, {x: live[x] for x in stretch.inputs}, stretch.outputs)

    def survey(self, feed: Tensors) -> None:
        """Runs a sample of new shapes both ways, and gives up each fused stretch that is wrong on it.

        It raises ReplayError if the graph does not run.
        """
        if (shapes := tuple(np.shape(values) for values in feed.values())) in self._surveyed_shapes:
            return
        live, sizes, weights = dict(feed), dict[str, int](), dict[str, int]()

        def step(node: Node, operands: dict[str, Any]) -> Tensors:
            results = self.network.graph.run(node, operands)
            for name, values in (operands | results).items():
                (weights if name in self.network.fixed else sizes)[name] = getattr(values, "nbytes", 0)
            self.peak_bytes = max(self.peak_bytes, sum(sizes.values()))
            for name in (name for name in (*operands, *results) if self.is_spent(name, node)):
                sizes.pop(name, None)
            return results

        for stretch in self.in_order:
            weights.clear()
            results = self.node_by_node(stretch, live, step)
            # The first stretch holds every disturbance that reaches it, so it would hardly ever run fused.
            if not self._surveyed_shapes and stretch is not self.in_order[0]:
                self._fuse(stretch, live, sum(weights.values()))
            try:
                if stretch.fused and not all(_agree(x, results[name]) for name, x in stretch.fused(live).items()):
                    stretch.fused = None
            except ReplayError:
                stretch.fused = None
            live = {name: x for name, x in (live | results).items() if not self.is_spent(name, stretch.nodes[-1])}
        self._surveyed_shapes.add(shapes)
