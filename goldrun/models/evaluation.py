"""Runs a graph one node at a time, so that a caller can watch or change any step."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from numpy.typing import NDArray

from goldrun.schemas.graphs import Node
from goldrun.schemas.interfaces import Graph
from goldrun.tensors.manifest import TensorFolder
from goldrun.tensors.npy import load

#: It takes a node and what that reads, and returns its results.
Step = Callable[[Node, dict[str, Any]], Mapping[str, Any]]


def feed_of(graph: Graph, inputs: TensorFolder, sample: int) -> dict[str, NDArray[Any]]:
    return graph.feed({name: load(inputs.open(name, sample)) for name in inputs.names})


def nodes_between(graph: Graph, given: Collection[str], wanted: Collection[str]) -> list[Node]:
    """Lists the nodes that make the wanted tensors from the given ones, in the order of execution."""
    needed, found = set(wanted).difference(given), []
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs):
            found.append(node)
            needed.update(name for name in node.reads if name not in given)
    return found[::-1]


def evaluate(
    graph: Graph, given: Mapping[str, Any], wanted: Collection[str], step: Step | None = None
) -> dict[str, Any]:
    """Computes the wanted tensors, or raises ReplayError. Any tensor may be given, and is then not computed."""
    nodes, live = nodes_between(graph, given, wanted), dict(given)
    last_use = {name: node.index for node in nodes for name in node.reads}

    def value(name: str) -> Any:
        return live[name] if name in live else graph.weight(name)

    for node in nodes:
        results = (step or graph.run)(node, {name: value(name) for name in node.reads})
        live |= {name: values for name, values in results.items() if name not in given}
        for name in (*node.reads, *results):
            if last_use.get(name, node.index) == node.index and name not in wanted:
                live.pop(name, None)
    return {name: value(name) for name in wanted}
