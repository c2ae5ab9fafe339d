"""The model as the judge of outputs sees it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from goldrun.models.evaluation import feed_of
from goldrun.models.network import Network
from goldrun.tensors.manifest import TensorFolder


@dataclass(frozen=True)
class Reference:
    """The graph that tells what the outputs are, with the inputs that it runs on."""

    network: Network
    #: It gives the graph as one sample runs it, which differs only for a model that has branches or loops.
    network_for: Callable[[int], Network]
    inputs: TensorFolder
    #: This keeps, by tensor and sample, a size that costs an inference and that no build changes.
    sizes_of_terms: dict[tuple[str, int], float] = field(default_factory=dict)

    def feed(self, sample: int) -> dict[str, NDArray[Any]]:
        return feed_of(self.network.graph, self.inputs, sample)
