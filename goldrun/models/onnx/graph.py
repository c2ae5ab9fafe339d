"""An ONNX model's graph, whose nodes run one at a time or all together on ONNX Runtime, unoptimised."""

import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import AttributeProto, NodeProto, TensorProto, helper, numpy_helper

from goldrun.models.network import PRODUCTS
from goldrun.models.onnx import MODEL_FILE
from goldrun.models.onnx.facts import has_external_weights
from goldrun.models.onnx.sizes import find_sizes
from goldrun.models.onnx.walking import all_graphs, is_random, operator_name, output_suffixes, size_tensors, subgraphs
from goldrun.models.recipe import recipe_of
from goldrun.runner.host import read_result, runner_command, runner_files, tensors_in
from goldrun.schemas.errors import BuildError
from goldrun.schemas.executions import Dump, Exported
from goldrun.schemas.graphs import Node, Piece, ReplayError, Size
from goldrun.schemas.records import RawDumps
from goldrun.system.process import run_process

ENGINE = "goldrun.models.onnx.engine"
_SIMPLE = (AttributeProto.INT, AttributeProto.INTS, AttributeProto.STRING)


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


def _node(index: int, node: NodeProto) -> Node:
    values = {each.name: helper.get_attribute_value(each) for each in node.attribute if each.type in _SIMPLE}
    return Node(
        index,
        operator_name(node, index),
        node.op_type,
        tuple(node.input),
        tuple(node.output),
        reads=tuple(dict.fromkeys(filter(None, (*node.input, *_captured(node))))),
        attributes={name: x.decode(errors="replace") if isinstance(x, bytes) else x for name, x in values.items()},
        is_named=bool(node.name),
        is_standard=node.domain in ("", "ai.onnx"),
        is_random=is_random(node),
    )


class OnnxGraph:
    """It parses the file only when something asks for its parts."""

    def __init__(self, path: Path, exported: Exported | None = None) -> None:
        """Only a graph that knows which export it is can compute the source's tensors."""
        self._path, self._exported = path, exported
        self._sessions: dict[object, Any] = {}

    @cached_property
    def _model(self) -> onnx.ModelProto:
        return onnx.load(self._path, format="protobuf", load_external_data=False)

    @cached_property
    def nodes(self) -> list[Node]:
        return [_node(index, node) for index, node in enumerate(self._model.graph.node)]

    @cached_property
    def outputs(self) -> list[str]:
        return [value.name for value in self._model.graph.output]

    @cached_property
    def weights(self) -> dict[str, TensorProto]:
        return {tensor.name: tensor for tensor in self._model.graph.initializer}

    @cached_property
    def shape_tensors(self) -> set[str]:
        return size_tensors(self._model.graph)

    def weight(self, name: str) -> NDArray[Any]:
        tensor = self.weights[name]
        # Reading external data would otherwise leave it in the model, which must stay small.
        own = TensorProto.FromString(tensor.SerializeToString()) if tensor.external_data else tensor
        return numpy_helper.to_array(own, str(self._path.parent))

    def sizes(self, feed: Mapping[str, NDArray[Any]], names: Collection[str]) -> dict[str, Size]:
        return find_sizes(self._path, feed, names)

    def compute(self, request: Dump, further_samples: Sequence[int], folder: Path, timeout_s: float) -> RawDumps:
        assert self._exported
        recipe, batch, path = recipe_of(self._exported.build), request.batch, self._path
        wanted = tuple(self._exported.facts.tensors) if batch.tensors is None else batch.tensors
        tensors = list(dict.fromkeys(point.tensor for point in recipe.points_for(wanted).values()))
        asked = {
            "mode": "dump",
            "engine": ENGINE,
            "model": str(path),
            # The engine must write nothing beside a model in the cache, so it is told where the weights are.
            "has_weight_files": False,
            "weights_folder": str(path.parent) if has_external_weights(path) else None,
            "inputs": str(request.inputs.folder),
            "outputs": recipe.outputs,
            "tensors": tensors,
            "suffixes": output_suffixes(tensors),
            "dump_samples": batch.samples,
            "output_samples": list(further_samples),
        }
        for name, content in runner_files(asked, [ENGINE]).items():
            (folder / name).write_bytes(content)
        result = run_process(runner_command(sys.executable), cwd=folder, timeout_s=timeout_s)
        if result.exit_code:
            advice = "\nIf it needs longer, raise profile.timeout_s." if result.timed_out else ""
            problem = f"The execution on the host, for the goldens, {result.complaint()}{advice}"
            raise BuildError(problem).with_log("golden", result.output)
        return recipe.as_source(tensors_in(folder, read_result(folder)), wanted)

    def _model_of(self, graph: onnx.GraphProto) -> onnx.ModelProto:
        source = self._model
        model = helper.make_model(graph, opset_imports=source.opset_import, functions=source.functions)
        model.ir_version = max(source.ir_version, 7)
        onnx.load_external_data_for_model(model, str(self._path.parent))
        return model

    def extract(self, piece: Piece, folder: Path, values: Mapping[str, NDArray[Any]]) -> Path:
        weights = dict.fromkeys(
            name for index in piece.nodes for name in self.nodes[index].reads if name in self.weights
        )
        *inputs, output = (_declared(name, values[name], with_shape=True) for name in (*piece.inputs, piece.tensor))
        nodes, stored = (
            [self._model.graph.node[index] for index in piece.nodes],
            [self.weights[name] for name in weights],
        )
        onnx.save(self._model_of(helper.make_graph(nodes, "piece", inputs, [output], stored)), folder / MODEL_FILE)
        return folder / MODEL_FILE

    def run(self, node: Node, values: Mapping[str, Any], rounded_to: str | None = None) -> dict[str, Any]:
        own = NodeProto.FromString(self._model.graph.node[node.index].SerializeToString())
        results, has_bodies = list(filter(None, own.output)), any(subgraphs(own))
        if own.op_type == "Constant" and own.attribute[0].HasField("t"):
            return {results[0]: numpy_helper.to_array(own.attribute[0].t, str(self._path.parent))}
        # Weights are fed like any input, and names are numbered, so that all nodes of one kind share a session.
        alias = {name: name if has_bodies else f"t{n}" for n, name in enumerate((*node.reads, *results))}
        own.name = ""
        own.input[:], own.output[:] = ([alias.get(name, "") for name in names] for names in (own.input, own.output))
        inputs = [_declared(alias[name], values[name], with_shape=has_bodies) for name in node.reads]
        graph = helper.make_graph([own], "node", inputs, [onnx.ValueInfoProto(name=alias[name]) for name in results])
        key = graph.SerializeToString(), has_bodies and rounded_to
        try:
            if key not in self._sessions:
                self._sessions[key] = _open(self._model_of(graph), rounded_to if has_bodies else None)
            feed = {alias[name]: values[name] for name in node.reads}
            feed = {name: value if isinstance(value, list) else np.asarray(value) for name, value in feed.items()}
            return dict(zip(results, self._sessions[key].run(None, feed), strict=True))
        except Exception as error:  # The runtime raises all kinds.
            raise ReplayError(f"{node.name}: {' '.join(str(error).split())[-200:]}") from error


def _open(model: onnx.ModelProto, rounded_to: str | None) -> Any:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    # There are dozens of sessions. None may keep memory or a core to itself.
    options.enable_cpu_mem_arena = False
    options.intra_op_num_threads = 0 if model.graph.node[0].op_type in PRODUCTS else 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if rounded_to:
        from goldrun.models.onnx.rounding import rounded_throughout

        model = rounded_throughout(model, rounded_to)
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
