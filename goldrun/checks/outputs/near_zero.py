"""Finds the size against which an error counts, where a golden happens to be near zero."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from goldrun.checks.outputs.parts import root_mean_square
from goldrun.models.evaluation import evaluate
from goldrun.models.network import MOVES, PRODUCTS, Network
from goldrun.schemas.graphs import Node, ReplayError

#: A golden is near zero if it is so many times smaller than its like.
NEAR_ZERO = 3
#: A probability's error counts against this, since a sigmoid's slope is at most that.
PROBABILITY_SIZE = 0.25


def _summing_node(network: Network, tensor: str) -> Node | None:
    """Returns the product or the sum that made a tensor, passing over a bias."""
    node = network.source(tensor, MOVES | {"Cast", "Tanh"})
    if node and node.op_type == "Add" and len(computed := set(node.inputs) - network.fixed) == 1:
        return _summing_node(network, computed.pop())
    return node if node and node.op_type in (*PRODUCTS, "Add", "Sub") else None


def size_of_terms(network: Network, tensor: str, feed: Mapping[str, Any]) -> float:
    """Returns the size that a sum would have if its terms had random signs, or 0. It costs an inference."""
    if (node := _summing_node(network, tensor)) is None:
        return 0
    try:
        operands = evaluate(network.graph, feed, node.reads)
        if node.op_type not in PRODUCTS:
            return max(map(root_mean_square, operands.values()))
        squares = network.graph.run(node, {name: np.square(values) for name, values in operands.items()})
    except ReplayError:
        return 0
    return root_mean_square(np.sqrt(np.abs(squares[node.outputs[0]])))
