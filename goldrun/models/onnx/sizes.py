"""Finds the shape and the element size of an ONNX model's tensors, on one sample."""

from collections.abc import Collection, Mapping
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper

from goldrun.models.evaluation import evaluate
from goldrun.models.onnx.types import element_types
from goldrun.models.onnx.weightless import load_weightless
from goldrun.schemas.graphs import Node, ReplayError, Size, UnknownWork
from goldrun.schemas.interfaces import Graph
from goldrun.schemas.tensors import Shape

_REALS = {TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16}
_FED_AS = {"tensor(float)": "float32", "tensor(float16)": "float16"}


def _shapes(model: bytes, folder: Path, names: list[str], feed: Mapping[str, Any]) -> dict[str, Shape]:
    """It runs the model, as ONNX's own inference gives up on sizes that the graph computes."""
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
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(folder))
    try:
        session = onnxruntime.InferenceSession(model + suffix.SerializeToString(), options, ["CPUExecutionProvider"])
        fed = {x.name: feed[x.name].astype(_FED_AS.get(x.type, feed[x.name].dtype)) for x in session.get_inputs()}
        found = session.run([each.name for each in asked], fed)
    except Exception as error:  # The runtime raises all kinds.
        raise UnknownWork(f"The model's shapes could not be found: {' '.join(str(error).split())[-200:]}") from error
    return {name: tuple(shape.tolist()) for name, shape in zip(names, found, strict=True)}


def find_sizes(path: Path, feed: Mapping[str, Any], names: Collection[str]) -> dict[str, Size]:
    model = load_weightless(path)
    whole = model.SerializeToString()
    shapes = {tensor.name: tuple(tensor.dims) for tensor in model.graph.initializer}
    for tensor in model.graph.initializer:
        if prod(tensor.dims) > 1024:
            tensor.ClearField("raw_data")  # Inference would copy it several times.
    types, computed = element_types(model, None), [name for node in model.graph.node for name in node.output]
    del model
    probed = [name for name in computed if name in names and types.get(name) != TensorProto.UNDEFINED]
    shapes |= {name: values.shape for name, values in feed.items()}
    shapes |= _shapes(whole, path.parent, probed, feed) if probed else {}

    def size(name: str) -> Size:
        kind = types.get(name, TensorProto.FLOAT)
        return Size(shapes[name], None if kind in _REALS else helper.tensor_dtype_to_np_dtype(kind).itemsize)

    return {name: size(name) for name in shapes if name in names}


def sizes_node_by_node(graph: Graph, feed: Mapping[str, Any], names: Collection[str]) -> dict[str, Size]:
    """Finds the sizes in a model that ONNX Runtime cannot run as a whole."""
    found: dict[str, Size] = {}

    def step(node: Node, values: dict[str, Any]) -> dict[str, Any]:
        results = graph.run(node, values)
        for name, x in (values | results).items():
            if name in names and isinstance(x, np.ndarray):
                found[name] = Size(x.shape, None if x.dtype.kind == "f" else x.dtype.itemsize)
        return results

    try:
        evaluate(graph, feed, graph.outputs, step)
    except ReplayError as error:
        raise UnknownWork(f"The model's shapes could not be found: {error}") from error
    return found
