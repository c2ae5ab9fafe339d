"""Finds the size against which an error counts, where a golden happens to be near zero."""

import statistics
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from goldrun.checks.gates import DEFAULT_DISTANCE, DISTANCE, settings_for
from goldrun.checks.outputs.parts import Part, root_mean_square
from goldrun.checks.outputs.reference import Reference
from goldrun.models.evaluation import evaluate
from goldrun.models.network import MOVES, PRODUCTS, Network
from goldrun.schemas.config.gates import Gates
from goldrun.schemas.graphs import Node, ReplayError
from goldrun.schemas.tensors import Quantisation, TensorKey
from goldrun.tensors.manifest import TensorFolder, operand
from goldrun.tensors.masks import agreed_masks

#: A golden is near zero if it is so many times smaller than its like.
_NEAR_ZERO = 3
#: A probability's error counts against this, since a sigmoid's slope is at most that.
_PROBABILITY_SIZE = 0.25
#: On the word of its terms alone, a golden gets so many times its limit, and at most the second figure.
_FACTOR, _MOST_DISTANCE = 25, 0.25
#: A part with fewer values than this is near zero by chance too often for that bound.
_FEW = 8
_TYPICAL_SAMPLES = 32


def _summing_node(network: Network, tensor: str) -> Node | None:
    """Returns the product or the sum that made a tensor, passing over a bias."""
    node = network.source(tensor, MOVES | {"Cast", "Tanh"})
    if node and node.op_type == "Add" and len(computed := set(node.inputs) - network.fixed) == 1:
        return _summing_node(network, computed.pop())
    return node if node and node.op_type in (*PRODUCTS, "Add", "Sub") else None


def _size_of_terms(network: Network, tensor: str, feed: Mapping[str, Any]) -> float:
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


@dataclass(frozen=True)
class NearZero:
    """Looks at one output on one sample."""

    name: str
    sample: int
    goldens: TensorFolder
    #: The goldens are codes on this grid, if there is one.
    grid: Quantisation | None
    gates: Gates
    open_reference: Callable[[], Reference | None]

    def _median_size(self, part: Part | None) -> float:
        sizes = []
        for sample in (each for each in range(_TYPICAL_SAMPLES) if TensorKey(self.name, each) in self.goldens.tensors):
            values = replace(operand(self.goldens, self.name, sample), quantisation=self.grid).whole()
            values = values if (masks := agreed_masks(values, values, 0)) is None else np.where(masks, 0, values)
            if part is None or values.shape == part.where.shape:
                sizes.append(root_mean_square(values[part.where] if part else values))
        return statistics.median(sizes or [0])

    def fair_size(
        self, errors: NDArray[Any], golden: NDArray[Any], limit: float, part: Part | None = None
    ) -> str | None:
        """Says against what size the errors are within the limit, if their golden is near zero."""
        size, error, settings = root_mean_square(golden), root_mean_square(errors), settings_for(self.gates, self.name)
        if "typical_size" in settings:
            given = settings["typical_size"] or 0
            return f"a typical size of {given:.2g}" if size < given and error <= limit * given else None
        if part is None and (DISTANCE in settings or self.gates.preset != "default"):
            return None  # A limit that the config sets means what it says.
        reference, tensor = self.open_reference(), part.tensor if part else self.name
        maker = reference.network.source(tensor, MOVES | {"Cast"}) if reference and tensor else None
        is_probability = golden.min() >= 0 and golden.max() <= 1 if part else maker and maker.op_type == "Sigmoid"
        if is_probability and np.abs(errors).max() <= _PROBABILITY_SIZE * min(limit, DEFAULT_DISTANCE["int8"]):
            return "the range of a probability"
        if _NEAR_ZERO * size < (usual := self._median_size(part)) and error <= limit * usual:
            return f"the samples' median size of {usual:.2g}"
        is_in_reach = (part and golden.size < _FEW) or error <= size * min(_FACTOR * limit, _MOST_DISTANCE)
        if reference and tensor and is_in_reach:
            if (key := (tensor, self.sample)) not in reference.sizes_of_terms:
                network, feed = reference.network_for(self.sample), reference.feed(self.sample)
                reference.sizes_of_terms[key] = _size_of_terms(network, tensor, feed)
            if _NEAR_ZERO * size < (terms := reference.sizes_of_terms[key]) and error <= limit * terms:
                return f"the terms that it is the sum of, which have a size of {terms:.2g}"
        return None
