"""Small models that are nothing but products, with which a runtime shows the best that it can do."""

from dataclasses import dataclass
from math import prod

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

_LAYERS = 4


@dataclass(frozen=True)
class CalibrationModel:
    file: str
    content: bytes
    #: Of its input `x`, whose first axis may be any multiple. It is small, so that a copy to a GPU costs nothing.
    shape: tuple[int, ...]
    flops: int


def _chain(
    op_type: str, shape: tuple[int, ...], weight_shape: tuple[int, ...], precision: str, *, symmetric: bool
) -> CalibrationModel:
    width, depth, random = weight_shape[0], prod(weight_shape[1:]), np.random.default_rng(0)
    real = np.float16 if precision == "fp16" else np.float32
    spread = (1, width, *[1] * (len(shape) - 2))
    zero = np.array(0, np.int8) if symmetric else np.array(128, np.uint8)
    stored = {"spread": random.standard_normal(spread).astype(real), "zero": zero}
    stored |= {"step": np.array(0.05, np.float32), "weight_step": np.array(depth**-0.5 / 32, np.float32)}
    stored |= {"weight_zero": np.array(0, np.int8)}
    codes = random.integers(-56, 57, weight_shape, np.int8)
    stored["weights"] = codes if precision == "int8" and not symmetric else (codes * stored["weight_step"]).astype(real)
    nodes: list[NodeProto] = []

    def add(kind: str, *inputs: str, **attributes: object) -> str:
        nodes.append(helper.make_node(kind, inputs, [f"t{len(nodes)}"], **attributes))  # type: ignore[arg-type]
        return f"t{len(nodes) - 1}"

    def stepped(name: str) -> str:
        return add("DequantizeLinear", add("QuantizeLinear", name, "step", "zero"), "step", "zero")

    value = add("Add", add("Cast", "x", to=helper.np_dtype_to_tensor_dtype(np.dtype(real))), "spread")
    for _ in range(_LAYERS):
        operands = [value, "weights"]
        if precision == "int8":
            weights = add("QuantizeLinear", "weights", "weight_step", "weight_zero") if symmetric else "weights"
            operands = [stepped(value), add("DequantizeLinear", weights, "weight_step", "weight_zero")]
        value = add(op_type, *operands, **({"pads": [1] * 4} if op_type == "Conv" else {}))
    result = add("Cast", add("ReduceMax", stepped(value) if precision == "int8" else value), to=TensorProto.FLOAT)
    used = {name for node in nodes for name in node.input}
    graph = helper.make_graph(
        nodes,
        "calibration",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n", *shape[1:]])],
        [helper.make_tensor_value_info(result, TensorProto.FLOAT, [1] * len(shape))],
        [numpy_helper.from_array(values, name) for name, values in stored.items() if name in used],
    )
    model = helper.make_model(graph, ir_version=7, opset_imports=[helper.make_opsetid("", 13)])
    flops = _LAYERS * 2 * prod(shape) * width * depth
    return CalibrationModel(f"{op_type}.onnx", model.SerializeToString(), shape, flops)


def calibration_models(precision: str, *, symmetric: bool = False) -> list[CalibrationModel]:
    """Runtimes differ in which of the two they do best. `symmetric` is as in `Calibration`."""
    return [
        _chain("MatMul", (1024, 1), (512, 512), precision, symmetric=symmetric),
        _chain("Conv", (1, 1, 56, 56), (128, 128, 3, 3), precision, symmetric=symmetric),
    ]
