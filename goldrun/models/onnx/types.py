"""Works out the element type of every tensor in a model."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

import onnx
from onnx import TensorProto

from goldrun.models.onnx.walking import all_graphs, constants

_RUNTIME_TYPES = {f"tensor({name.lower()})": kind for name, kind in TensorProto.DataType.items()}


def ask_the_runtime(
    model: onnx.ModelProto, folder: Path, tensors: Iterable[str]
) -> dict[str, tuple[int, list[int | str | None]]]:
    """Returns types and shapes, even after the runtime's own operators, which ONNX does not know.

    The model's weight files are in `folder`. What is no tensor has the type UNDEFINED, and an unknown shape is empty.
    """
    import onnxruntime

    suffix = onnx.ModelProto(graph=onnx.GraphProto(output=[onnx.ValueInfoProto(name=name) for name in tensors]))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    with tempfile.NamedTemporaryFile(dir=folder, suffix=".onnx") as probe:
        Path(probe.name).write_bytes(model.SerializeToString() + suffix.SerializeToString())
        outputs = onnxruntime.InferenceSession(probe.name, options, ["CPUExecutionProvider"]).get_outputs()
    return {each.name: (_RUNTIME_TYPES.get(each.type, TensorProto.UNDEFINED), each.shape) for each in outputs}


def element_types(model: onnx.ModelProto, folder: Path | None) -> dict[str, int]:
    """With the model's `folder`, also those of the tensors that follow a runtime's own operators."""
    graph = onnx.shape_inference.infer_shapes(model).graph
    types = {name: tensor.data_type for name, tensor in constants(graph).items()}
    for each in all_graphs(graph):
        for value in (*each.input, *each.output, *each.value_info):
            if value.type.WhichOneof("value"):
                types.setdefault(value.name, value.type.tensor_type.elem_type)
    unknown = [name for node in model.graph.node for name in node.output if name and name not in types]
    if unknown and folder:
        types = {name: kind for name, (kind, _) in ask_the_runtime(model, folder, unknown).items()} | types
    return types
