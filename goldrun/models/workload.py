"""A model's operators with their operations, at the shapes that one sample gives them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from goldrun.models import operations
from goldrun.models.network import Network
from goldrun.models.operations import Operation, count_operations
from goldrun.schemas.graphs import Size, UnknownWork
from goldrun.schemas.interfaces import Graph, Model
from goldrun.schemas.records import InputSet
from goldrun.store.cache import Cache
from goldrun.system.hashing import file_digest
from goldrun.tensors.manifest import TensorFolder
from goldrun.tensors.npy import load


@dataclass(frozen=True)
class CountedNode:
    name: str
    op_type: str
    reads: tuple[str, ...]
    writes: tuple[str, ...]
    flops: int | None
    #: This says why `flops` is unknown.
    note: str | None
    #: It is False for a node whose name goldrun made up.
    is_named: bool
    module: str | None = None


@dataclass(frozen=True)
class Workload:
    #: They are in the order of execution. Those that only prepare constants or shapes take no operations.
    nodes: tuple[CountedNode, ...]
    sizes: dict[str, Size]
    outputs: tuple[str, ...]
    #: A build stores each element of these weights in so many bytes.
    packed: dict[str, float] = field(default_factory=dict)

    @property
    def flops(self) -> int:
        """Adds up the operations of the nodes for which they are known."""
        return sum(node.flops or 0 for node in self.nodes)


def measure_workload(graph: Graph, feed: Mapping[str, Any]) -> Workload:
    """Counts each node's operations at the cost of one inference on the host. Raises UnknownWork if that fails."""
    network, needed = Network(graph), set(graph.outputs)
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs):
            needed.update(node.reads, filter(None, node.outputs[:1]))
    sizes = graph.sizes(feed, needed)
    shapes = {name: size.shape for name, size in sizes.items()}

    nodes = []
    for node in graph.nodes:
        if needed.isdisjoint(node.outputs) or node.outputs[0] in network.fixed:
            continue
        operation = Operation(
            node.op_type, list(map(shapes.get, node.inputs)), shapes.get(node.outputs[0]), node.attributes
        )
        try:
            flops, note = 0 if node.outputs[0] in graph.shape_tensors else count_operations(operation), None
        except UnknownWork as reason:
            flops, note = None, str(reason)
        writes = tuple(name for name in node.outputs if name in needed)
        nodes.append(CountedNode(node.name, node.op_type, node.reads, writes, flops, note, node.is_named, node.module))
    return Workload(tuple(nodes), sizes, tuple(graph.outputs))


_STORED = TypeAdapter(Workload)


def cached_workload(model: Model, inputs: InputSet, cache: Cache) -> Workload:
    """Returns the workload of the first sample, which is the one that is timed."""

    def make(folder: Path) -> None:
        tensors = TensorFolder.read(inputs.folder)
        feed = {name: load(tensors.open(name, 0)) for name in tensors.names}
        (folder / "work.json").write_bytes(_STORED.dump_json(measure_workload(model.graph(), feed)))

    formulas = [file_digest(Path(file)) for file in (__file__, operations.__file__)]
    entry = cache.get("work", (model.identity, inputs.digest, formulas), make)
    return _STORED.validate_json((entry.folder / "work.json").read_bytes())


def counted_nodes(model: Model | None, inputs: InputSet, cache: Cache) -> Sequence[CountedNode]:
    """Lists the operators that kernels can be traced to, if the model tells them."""
    try:
        return cached_workload(model, inputs, cache).nodes if model else ()
    except UnknownWork:
        return ()
