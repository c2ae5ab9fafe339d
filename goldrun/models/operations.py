"""How many operations one operator takes. A multiply-add is two; a comparison or an exponential is one."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any

from goldrun.schemas.graphs import UnknownWork

Shape = Sequence[int]

#: These leave the values where they are.
VIEWS = {"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Dropout", "Shape", "Size"}
#: These read only as much of their first input as they write.
LOOKUPS = {"Gather", "GatherElements", "GatherND", "Slice"}
#: These copy, fill or convert, which counts as no operation.
MOVES = VIEWS | LOOKUPS | {
    "Transpose", "Concat", "Split", "Pad", "Tile", "Expand", "Cast", "CastLike", "Constant", "ConstantOfShape", "Range",
    "DepthToSpace", "SpaceToDepth", "ScatterElements", "ScatterND", "OneHot", "Trilu", "Compress", "EyeLike",
    "ReverseSequence", "QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "ReorderInput", "ReorderOutput",
    "MemcpyFromHost", "MemcpyToHost", "Reorder", "Convert", "Concatenation", "StridedSlice", "Broadcast", "Input",
    "Output", "Const",
}  # fmt: skip

_ONE_EACH = {
    "Abs", "Acos", "Acosh", "Add", "And", "Asin", "Asinh", "Atan", "Atanh", "BitShift", "BitwiseAnd", "BitwiseNot",
    "BitwiseOr", "BitwiseXor", "Ceil", "Cos", "Cosh", "CumSum", "Div", "Equal", "Erf", "Exp", "Floor", "Greater",
    "GreaterOrEqual", "IsInf", "IsNaN", "Less", "LessOrEqual", "Log", "Mod", "Mul", "Neg", "Not", "Or", "Pow",
    "Reciprocal", "Relu", "Round", "Sign", "Sin", "Sinh", "Sqrt", "Sub", "Tan", "Tanh", "ThresholdedRelu", "Where",
    "Xor",
}  # fmt: skip
#: These take so many operations for each element of the result, by the textbook formula.
_FOR_EACH_RESULT = dict.fromkeys(_ONE_EACH, 1) | {
    "Clip": 2, "LeakyRelu": 2, "PRelu": 2, "BatchNormalization": 2, "Sigmoid": 3, "Softplus": 3, "Softsign": 3,
    "Elu": 3, "Celu": 4, "Selu": 4, "HardSigmoid": 4, "Swish": 4, "QuickGelu": 5, "HardSwish": 5, "Mish": 5, "Gelu": 5,
    "BiasGelu": 6, "FastGelu": 8, "Softmax": 5, "LogSoftmax": 5, "LpNormalization": 3, "RotaryEmbedding": 3,
    "RMSNormalization": 4, "SimplifiedLayerNormalization": 4, "SkipSimplifiedLayerNormalization": 5,
    "LayerNormalization": 7, "InstanceNormalization": 7, "GroupNormalization": 7, "SkipLayerNormalization": 8,
    "EmbedLayerNormalization": 9,
}  # fmt: skip
_FOR_EACH_INPUT = {
    "GlobalAveragePool": 1, "GlobalMaxPool": 1, "GlobalLpPool": 2, "ArgMax": 1, "ArgMin": 1, "ReduceMax": 1,
    "ReduceMin": 1, "ReduceMean": 1, "ReduceSum": 1, "ReduceProd": 1, "ReduceLogSum": 1, "ReduceL1": 2, "ReduceL2": 2,
    "ReduceSumSquare": 2, "ReduceLogSumExp": 2,
}  # fmt: skip
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}

#: Each quantised or fused operator has its plain type here, and the slots of that type's inputs.
_VARIANTS: dict[str, tuple[str, tuple[int, ...]]] = {
    "QLinearConv": ("Conv", (0, 3, 8)),
    "ConvInteger": ("Conv", (0, 1)),
    "FusedConv": ("Conv", (0, 1, 2)),
    "QGemm": ("Gemm", (0, 3, 6)),
    "FusedGemm": ("Gemm", (0, 1, 2)),
    "QLinearMatMul": ("MatMul", (0,)),
    **dict.fromkeys(("MatMulInteger", "MatMulIntegerToFloat", "DynamicQuantizeMatMul"), ("MatMul", (0,))),
    "MatMulNBits": ("MatMul", (0,)),
    "NhwcMaxPool": ("MaxPool", (0,)),
}
_PRODUCTS = {"Conv", "ConvTranspose", "Gemm", "MatMul", "FusedMatMul", "Einsum", *GATES}


@dataclass(frozen=True)
class Operation:
    op_type: str
    #: A shape is None for an input that is left out, or whose shape is unknown.
    inputs: Sequence[Shape | None]
    result: Shape | None
    attributes: Mapping[str, Any] = field(default_factory=dict)

    def has(self, slot: int) -> bool:
        return slot < len(self.inputs) and self.inputs[slot] is not None

    def shape(self, slot: int) -> Shape:
        shape = self.inputs[slot] if slot < len(self.inputs) else None
        if shape is None:
            raise UnknownWork(f"The shape of an input of {self.op_type} is unknown.")
        return shape


def is_product(op_type: str) -> bool:
    return _VARIANTS.get(op_type, (op_type,))[0] in _PRODUCTS or op_type.endswith("Attention")


def _einsum(op: Operation) -> int:
    terms = op.attributes["equation"].replace(" ", "").partition("->")[0].split(",")
    sizes: dict[object, int] = {}
    for slot, term in enumerate(terms):
        shape, (before, _, after) = op.shape(slot), term.partition("...")
        axes = [*before, *range(len(before) + len(after) - len(shape), 0), *after]
        for axis, size in zip(axes, shape, strict=True):
            sizes[axis] = max(size, sizes.get(axis, 0))
    return prod(sizes.values()) * min(len(terms), 2)


def _attention(op: Operation, result: Shape) -> int:
    """Counts both products in full, as if nothing were masked, and the softmax between them."""
    query, heads = op.shape(0), op.attributes.get("num_heads") or op.attributes.get("q_num_heads", 1)
    if op.op_type == "Attention" and len(op.shape(1)) == 2:  # ONNX Runtime's, which projects its input itself.
        (batch, length, width), packed = query, op.shape(1)[1]
        return int(batch * length * (2 * width * packed + length * (packed + result[-1] + 5 * heads)))
    if len(query) == 4:
        heads = query[1]
    keys = op.shape(1)[-2] if op.has(1) else query[1]
    past = {"Attention": 4, "MultiHeadAttention": 6}.get(op.op_type)
    keys += op.shape(past)[2] if past and op.has(past) else 0
    rows = query[0] * (query[2] if len(query) == 4 else query[1])
    return int(keys * (2 * (prod(query) if op.has(1) else prod(result)) + 2 * prod(result) + 5 * rows * heads))


def _products(op: Operation, result: Shape) -> int:
    kind, size = op.op_type, prod(result)
    if kind in ("Conv", "ConvTranspose") and len(op.shape(1)) != len(op.shape(0)):
        raise UnknownWork(f"The shape of the weights of {kind} is unknown.")
    if kind == "Conv":
        return size * (2 * prod(op.shape(1)[1:]) + op.has(2))
    if kind == "ConvTranspose":
        return 2 * prod(op.shape(0)) * prod(op.shape(1)[1:]) + size * op.has(2)
    if kind == "MatMul":
        return 2 * size * op.shape(0)[-1]
    if kind in ("Gemm", "FusedMatMul"):  # Either may take its first input transposed.
        return size * (2 * prod(op.shape(0)[-2:]) // (result[-2] or 1) + op.has(2))
    if kind == "Einsum":
        return _einsum(op)
    if kind in GATES:
        (directions, rows, width), hidden = op.shape(1), op.shape(2)[2]
        if rows != GATES[kind] * hidden:
            raise UnknownWork(f"The shape of the weights of {kind} is unknown.")
        return prod(op.shape(0)[:2]) * directions * rows * (2 * (width + hidden) + 5)
    return _attention(op, result)


def _others(op: Operation, result: Shape) -> int:
    kind, size = op.op_type, prod(result)
    if kind in _FOR_EACH_RESULT:
        return size * _FOR_EACH_RESULT[kind]
    if kind in _FOR_EACH_INPUT:
        return prod(op.shape(0)) * _FOR_EACH_INPUT[kind]
    if kind in ("Sum", "Mean", "Max", "Min"):
        return size * (len(op.inputs) - (kind != "Mean"))
    if kind in ("MaxPool", "AveragePool", "LpPool"):
        return size * int(prod(op.attributes["kernel_shape"]))
    if kind == "LRN":
        return size * (2 * int(op.attributes["size"]) + 4)
    if kind in ("Resize", "Upsample"):
        taps = {"nearest": 0, "cubic": 4}.get(op.attributes.get("mode", "nearest"), 2)
        axes = sum(before != after for before, after in zip(op.shape(0), result, strict=True))
        return 2 * size * int(taps**axes) if axes else 0
    if kind in ("If", "Loop", "Scan"):
        raise UnknownWork(f"What runs inside {kind} depends on the data.")
    raise UnknownWork(f"There is no formula for {kind}.")


def count_operations(op: Operation) -> int:
    """Counts one operator's operations, or raises UnknownWork with the reason."""
    kind, slots = _VARIANTS.get(op.op_type, (re.sub("^QLinear", "", op.op_type), range(len(op.inputs))))
    if kind in MOVES:
        return 0
    plain = Operation(kind, [op.inputs[slot] if op.has(slot) else None for slot in slots], op.result, op.attributes)
    if op.result is None and kind not in (*GATES, "If", "Loop", "Scan"):
        raise UnknownWork(f"The shape of the result of {kind} is unknown.")
    try:
        return (_products if is_product(kind) else _others)(plain, op.result or ())
    except (LookupError, ValueError) as error:
        raise UnknownWork(f"The shapes and attributes at hand do not tell the work of {kind}.") from error
