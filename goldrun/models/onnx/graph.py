"""The reference graph, cut into pieces whose nodes run one at a time."""

from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper, numpy_helper

from goldrun.models.onnx.rounding import force_rounding, size_tensors
from goldrun.models.onnx.types import element_types
from goldrun.models.onnx.walking import all_graphs, is_random, operator_name, subgraphs
from goldrun.schemas.records import Operator

PRODUCTS = {"Conv", "ConvTranspose", "Gemm", "MatMul", "Einsum"}
#: Where one of these is fused, it is no step of its own on the device, but part of its producer's kernel.
FOLDED = {"BatchNormalization", "Relu", "Clip"}


class ReplayError(Exception):
    """The reference cannot run a node on the values that it was given."""


@dataclass(frozen=True)
class Piece:
    """The nodes that make one tensor from the nearest tensors that the device showed."""

    tensor: str
    #: In the order of execution.
    nodes: tuple[int, ...]
    inputs: tuple[str, ...]


def _captured(node: NodeProto) -> Iterator[str]:
    """What the bodies of an If, Loop or Scan read from outside."""
    bodies = [graph for body in subgraphs(node) for graph in all_graphs(body)]
    own = {value.name for body in bodies for value in body.input} | {
        tensor.name for body in bodies for tensor in body.initializer
    }
    own |= {name for body in bodies for inner in body.node for name in inner.output}
    read = [name for body in bodies for inner in body.node for name in inner.input]
    return (name for name in (*read, *(value.name for body in bodies for value in body.output)) if name not in own)


def _declared(name: str, value: Any, *, with_shape: bool = False) -> onnx.ValueInfoProto:
    if isinstance(value, list):
        kind = helper.np_dtype_to_tensor_dtype(value[0].dtype) if value else TensorProto.FLOAT
        return helper.make_tensor_sequence_value_info(name, kind, None)
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape if with_shape else None
    )


class Network:
    def __init__(self, path: Path) -> None:
        self._folder = str(path.parent)
        self._model = onnx.load(path, format="protobuf", load_external_data=False)
        graph = self._model.graph
        self.nodes = list(graph.node)
        self.reads = [tuple(dict.fromkeys(filter(None, (*node.input, *_captured(node))))) for node in self.nodes]
        self.producers = {name: index for index, node in enumerate(self.nodes) for name in node.output if name}
        self.stored = {tensor.name: tensor for tensor in graph.initializer}
        self.outputs = [value.name for value in graph.output]
        self.sizes = size_tensors(graph)
        #: What no input affects, such as a weight that is transposed.
        self.fixed = set(self.stored)
        self.readers: dict[str, list[int]] = {}
        for index, node in enumerate(self.nodes):
            if self.fixed.issuperset(self.reads[index]) and not self.is_random(index):
                self.fixed.update(node.output)
            for name in self.reads[index]:
                self.readers.setdefault(name, []).append(index)
        self._sessions: dict[object, Any] = {}

    def operator(self, index: int) -> Operator:
        return Operator(operator_name(self.nodes[index], index), self.nodes[index].op_type)

    def is_random(self, index: int) -> bool:
        return is_random(self.nodes[index])

    def piece(self, tensor: str, cut: Container[str]) -> Piece:
        nodes, inputs, pending = set[int](), dict[str, None](), [self.producers[tensor]]
        while pending:
            if (index := pending.pop()) in nodes:
                continue
            nodes.add(index)
            for name in self.reads[index]:
                if name in self.producers and name not in cut:
                    pending.append(self.producers[name])
                elif name not in self.stored:
                    inputs[name] = None
        return Piece(tensor, tuple(sorted(nodes)), tuple(inputs))

    def working(self, piece: Piece) -> list[int]:
        """The piece's nodes, without those that only prepare constants or work out shapes."""
        idle = self.fixed, self.sizes
        found = [index for index in piece.nodes if not any(self.nodes[index].output[0] in names for names in idle)]
        return found or [piece.nodes[-1]]

    def downstream(self, tensors: set[str]) -> set[str]:
        reached = set(tensors)
        for node, names in zip(self.nodes, self.reads, strict=True):
            if not reached.isdisjoint(names):
                reached.update(node.output)
        return reached

    def weight(self, name: str) -> NDArray[Any]:
        tensor = self.stored[name]
        # Reading external data would otherwise leave it in the model, which must stay small.
        own = TensorProto.FromString(tensor.SerializeToString()) if tensor.external_data else tensor
        return numpy_helper.to_array(own, self._folder)

    def _model_of(self, graph: onnx.GraphProto) -> onnx.ModelProto:
        source = self._model
        model = helper.make_model(graph, opset_imports=source.opset_import, functions=source.functions)
        model.ir_version = max(source.ir_version, 7)
        onnx.load_external_data_for_model(model, self._folder)
        return model

    def as_model(self, piece: Piece, inputs: Mapping[str, Any], result: NDArray[Any]) -> onnx.ModelProto:
        """The piece by itself, with its weights."""
        weights = dict.fromkeys(name for index in piece.nodes for name in self.reads[index] if name in self.stored)
        declared = [_declared(name, inputs[name], with_shape=True) for name in piece.inputs]
        nodes, output = [self.nodes[index] for index in piece.nodes], _declared(piece.tensor, result, with_shape=True)
        return self._model_of(
            helper.make_graph(nodes, "piece", declared, [output], [self.stored[name] for name in weights])
        )

    def run(self, index: int, values: Mapping[str, Any], inner_type: int | None = None) -> dict[str, Any]:
        """One node. What lies inside an If, Loop or Scan is rounded to `inner_type`, if that is given."""
        node = NodeProto.FromString(self.nodes[index].SerializeToString())
        results, has_bodies = list(filter(None, node.output)), any(subgraphs(node))
        if node.op_type == "Constant" and node.attribute[0].HasField("t"):
            return {results[0]: numpy_helper.to_array(node.attribute[0].t, self._folder)}
        # Weights are fed like any input, and names are numbered, so that all nodes of one kind share a session.
        alias = {name: name if has_bodies else f"t{n}" for n, name in enumerate((*self.reads[index], *results))}
        node.name = ""
        node.input[:], node.output[:] = ([alias.get(name, "") for name in names] for names in (node.input, node.output))
        inputs = [_declared(alias[name], values[name], with_shape=has_bodies) for name in self.reads[index]]
        graph = helper.make_graph([node], "node", inputs, [onnx.ValueInfoProto(name=alias[name]) for name in results])
        key = graph.SerializeToString(), has_bodies and inner_type
        try:
            if key not in self._sessions:
                self._sessions[key] = self._open(self._model_of(graph), inner_type if has_bodies else None)
            feed = {alias[name]: values[name] for name in self.reads[index]}
            feed = {name: value if isinstance(value, list) else np.asarray(value) for name, value in feed.items()}
            return dict(zip(results, self._sessions[key].run(None, feed), strict=True))
        except Exception as error:  # The runtime raises all kinds.
            raise ReplayError(f"{self.operator(index).name}: {' '.join(str(error).split())[-200:]}") from error

    @staticmethod
    def _open(model: onnx.ModelProto, inner_type: int | None) -> Any:
        if inner_type:
            types = element_types(model, None)
            floats = {name for name, kind in types.items() if kind == TensorProto.FLOAT}
            force_rounding(model, floats - size_tensors(model.graph), inner_type)
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 4
        # There are dozens of sessions. None may keep memory or a core to itself.
        options.enable_cpu_mem_arena = False
        options.intra_op_num_threads = 0 if model.graph.node[0].op_type in PRODUCTS else 1
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
