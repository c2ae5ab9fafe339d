"""A model's operators with their operations, at the shapes that one sample gives them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
from onnx import TensorProto, helper
from pydantic import TypeAdapter

from goldrun.models import operations
from goldrun.models.onnx.graph import Network
from goldrun.models.onnx.types import element_types
from goldrun.models.operations import Operation, Shape, UnknownWork, count_operations
from goldrun.schemas.records import InputSet
from goldrun.store.cache import Cache
from goldrun.system.hashing import file_digest
from goldrun.tensors.manifest import TensorFolder
from goldrun.tensors.npy import load

_REALS = {TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16}
_FED_AS = {"tensor(float)": "float32", "tensor(float16)": "float16"}


@dataclass(frozen=True)
class Node:
    name: str
    op_type: str
    reads: tuple[str, ...]
    writes: tuple[str, ...]
    flops: int | None
    #: Why that is unknown.
    note: str | None
    #: False for a node whose name goldrun made up.
    is_named: bool


@dataclass(frozen=True)
class Size:
    shape: tuple[int, ...]
    #: None for real numbers, which take as much as the build's precision says.
    element_bytes: int | None


@dataclass(frozen=True)
class Workload:
    #: In the order of execution. Those that only prepare constants or shapes take no operations.
    nodes: tuple[Node, ...]
    sizes: dict[str, Size]
    outputs: tuple[str, ...]

    @property
    def flops(self) -> int:
        """Of the nodes whose operations are known."""
        return sum(node.flops or 0 for node in self.nodes)


def _shapes(path: Path, names: list[str], feed: Mapping[str, Any]) -> dict[str, Shape]:
    """By running the model, as ONNX's own inference gives up on sizes that the graph computes."""
    probes = [helper.make_node("Shape", [name], [f"{name}__shape_probe"]) for name in names]
    asked = [onnx.ValueInfoProto(name=probe.output[0]) for probe in probes]
    suffix = onnx.ModelProto(graph=onnx.GraphProto(node=probes, output=asked))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.enable_cpu_mem_arena = 4, False
    # This order takes each shape as soon as it can. The default leaves them to the end, and so keeps every tensor.
    options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
    options.enable_mem_pattern = False
    options.add_session_config_entry("session.disable_prepacking", "1")
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(path.parent))
    try:
        model = path.read_bytes() + suffix.SerializeToString()
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        fed = {x.name: feed[x.name].astype(_FED_AS.get(x.type, feed[x.name].dtype)) for x in session.get_inputs()}
        found = session.run([each.name for each in asked], fed)
    except Exception as error:  # The runtime raises all kinds.
        raise UnknownWork(f"The model's shapes could not be found: {' '.join(str(error).split())[-200:]}") from error
    return {name: shape.tolist() for name, shape in zip(names, found, strict=True)}


def _attributes(node: onnx.NodeProto) -> dict[str, Any]:
    simple = (onnx.AttributeProto.INT, onnx.AttributeProto.INTS, onnx.AttributeProto.STRING)
    values = {each.name: helper.get_attribute_value(each) for each in node.attribute if each.type in simple}
    return {
        name: value.decode(errors="replace") if isinstance(value, bytes) else value for name, value in values.items()
    }


def _types(path: Path) -> dict[str, int]:
    model = onnx.load(path, format="protobuf", load_external_data=False)
    for tensor in model.graph.initializer:
        if prod(tensor.dims) > 1024:
            tensor.ClearField("raw_data")  # Inference would copy it several times.
    return element_types(model, None)


def measure_workload(path: Path, feed: Mapping[str, Any]) -> Workload:
    """It costs one inference on the host. Raises UnknownWork if that fails."""
    types, network = _types(path), Network(path)
    needed = set(network.outputs)
    for node, reads in zip(reversed(network.nodes), reversed(network.reads), strict=True):
        if not needed.isdisjoint(node.output):
            needed.update(reads, filter(None, node.output[:1]))
    probed = [name for name in network.producers if name in needed and types.get(name) != TensorProto.UNDEFINED]
    shapes: dict[str, Shape] = {name: tensor.dims for name, tensor in network.stored.items()}
    shapes |= {name: values.shape for name, values in feed.items()} | (_shapes(path, probed, feed) if probed else {})

    nodes = []
    for index, node in enumerate(network.nodes):
        if needed.isdisjoint(node.output) or node.output[0] in network.fixed:
            continue
        inputs = [shapes.get(name) for name in node.input]
        operation = Operation(node.op_type, inputs, shapes.get(node.output[0]), _attributes(node))
        try:
            flops, note = 0 if node.output[0] in network.sizes else count_operations(operation), None
        except UnknownWork as reason:
            flops, note = None, str(reason)
        writes = tuple(name for name in node.output if name in needed)
        name = network.operator(index).name
        nodes.append(Node(name, node.op_type, network.reads[index], writes, flops, note, bool(node.name)))

    def size(name: str) -> Size:
        kind = types.get(name, TensorProto.FLOAT)
        return Size(tuple(shapes[name]), None if kind in _REALS else helper.tensor_dtype_to_np_dtype(kind).itemsize)

    return Workload(tuple(nodes), {name: size(name) for name in needed & shapes.keys()}, tuple(network.outputs))


def cached_workload(model: Callable[[], Path], digest: str, inputs: InputSet, cache: Cache) -> Workload:
    """On the first sample, which is the one that is timed."""
    stored = TypeAdapter(Workload)

    def make(folder: Path) -> None:
        tensors = TensorFolder.read(inputs.folder)
        feed = {name: load(tensors.open(name, 0)) for name in tensors.names}
        (folder / "work.json").write_bytes(stored.dump_json(measure_workload(model(), feed)))

    formulas = [file_digest(Path(file)) for file in (__file__, operations.__file__)]
    entry = cache.get("work", (digest, inputs.digest, formulas), make)
    return stored.validate_json((entry.folder / "work.json").read_bytes())
