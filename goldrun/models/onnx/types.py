"""Works out the element type of every tensor in a model."""

from pathlib import Path

import onnx
import onnxruntime
from onnx import TensorProto

from goldrun.models.onnx.walking import all_graphs, constants

_RUNTIME_TYPES = {
    "tensor(float)": TensorProto.FLOAT,
    "tensor(float16)": TensorProto.FLOAT16,
    "tensor(bfloat16)": TensorProto.BFLOAT16,
}


def element_types(model: onnx.ModelProto, folder: Path | None) -> dict[str, int]:
    """With the model's `folder`, also those of the tensors that follow a runtime's own operators."""
    graph = onnx.shape_inference.infer_shapes(model).graph
    types = {name: tensor.data_type for name, tensor in constants(graph).items()}
    for each in all_graphs(graph):
        for value in (*each.input, *each.output, *each.value_info):
            if value.type.WhichOneof("value"):
                types.setdefault(value.name, value.type.tensor_type.elem_type)
    # ONNX does not know the runtime's own operators, so the runtime is asked about what follows them.
    unknown = [name for node in model.graph.node for name in node.output if name and name not in types]
    if unknown and folder:
        suffix = onnx.ModelProto(graph=onnx.GraphProto(output=[onnx.ValueInfoProto(name=n) for n in unknown]))
        probe = folder / "probe.onnx"
        probe.write_bytes(model.SerializeToString() + suffix.SerializeToString())
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        for output in onnxruntime.InferenceSession(probe, options, ["CPUExecutionProvider"]).get_outputs():
            types.setdefault(output.name, _RUNTIME_TYPES.get(output.type, TensorProto.UNDEFINED))
    return types
