"""Estimates an Ascend task's operations and bytes from the shapes in its row."""

import re
from dataclasses import dataclass
from math import prod

from goldrun.models.operations import Operation, Shape, count_operations
from goldrun.schemas.graphs import UnknownWork

_BYTES = {
    "FLOAT": 4, "FLOAT16": 2, "BF16": 2, "DOUBLE": 8, "BOOL": 1, "INT4": 0.5, "INT8": 1, "UINT8": 1, "INT16": 2,
    "UINT16": 2, "INT32": 4, "UINT32": 4, "INT64": 8, "UINT64": 8, "COMPLEX64": 8, "UNDEFINED": 0,
}  # fmt: skip
_PLAIN_FORMATS = {"ND", "NCHW", "NHWC", "NCL", "NCDHW", "NULL", ""}
#: These read only as much as they write.
_LOOKUPS = {"Gather", "Slice", "StridedSlice", "AsStrided", "Index"}
_FILLS = {"ZerosLike", "OnesLike", "Fill"}
_MOVES = {"TransData", "TensorMove", "MemSet", "BroadcastTo", "Pack", "Unpack", *_LOOKUPS, *_FILLS}
_IN_ONNX = {
    "RealDiv": "Div", "Muls": "Mul", "Adds": "Add", "Pows": "Pow", "Square": "Mul", "BiasAdd": "Add", "Relu6": "Clip",
    "NotEqual": "Equal", "GreaterEqual": "Less", "LessEqual": "Less", "LogicalOr": "Or", "LogicalAnd": "And",
    "LogicalNot": "Not", "Select": "Where", "LayerNorm": "LayerNormalization", "RmsNorm": "RMSNormalization",
    "BNInfer": "BatchNormalization", "BatchMatMul": "MatMul",
}  # fmt: skip


@dataclass(frozen=True)
class Estimate:
    """The estimated work of one execution of a task."""

    flops: float | None = None
    bytes: float | None = None
    shapes: str | None = None
    note: str | None = None


def _items(cell: str | None) -> list[str]:
    return [re.sub("^(DT|FORMAT)_", "", item.strip().upper()) for item in (cell or "").strip('"').split(";")]


def _shapes(cell: str | None) -> list[Shape]:
    """An empty item is a scalar, or an input that is left out."""
    if not re.fullmatch(r"((\d{1,12},){0,15}\d{1,12})?(;((\d{1,12},){0,15}\d{1,12})?)*", ";".join(_items(cell))):
        raise ValueError(cell)
    return [[int(size) for size in item.split(",") if size] for item in _items(cell)]


def _bytes(shapes: list[Shape], types: str | None) -> float | None:
    names = _items(types)
    if len(names) != len(shapes) or not _BYTES.keys() >= set(names):
        return None
    return float(sum(prod(shape) * _BYTES[name] for shape, name in zip(shapes, names, strict=True)))


def _operations(kind: str, inputs: list[Shape], result: Shape, formats: list[str]) -> int:
    kind = "Transpose" if kind in _MOVES else _IN_ONNX.get(kind, kind)
    # The row does not say which input is transposed, and FusedMatMul's formula does not need to know.
    kind = {"MatMul": "FusedMatMul", "Conv2D": "Conv" if formats[:2] == ["NCHW"] * 2 else kind}.get(kind, kind)
    is_padded = not _PLAIN_FORMATS.issuperset(formats)
    try:
        operations = count_operations(Operation(kind, [shape or None for shape in inputs], result))
    except UnknownWork:
        if not is_padded:
            raise
        operations = 1
    if operations and is_padded:
        raise UnknownWork("Its shapes are padded for the device. Profile with --aic-metrics=ArithmeticUtilization.")
    return operations


def estimate(
    op_type: str | None,
    input_shapes: str | None,
    input_types: str | None,
    input_formats: str | None,
    output_shapes: str | None,
    output_types: str | None,
) -> Estimate:
    if not op_type or output_shapes is None:
        return Estimate(note="The profile has no type or no shapes for it.")
    try:
        inputs, outputs = _shapes(input_shapes), _shapes(output_shapes)
    except ValueError:
        return Estimate(note="Its shapes cannot be read.")
    kind = re.sub(r"(?<!\d)(V\d)?D?$", "", op_type)
    read, written = _bytes(inputs, input_types) if input_shapes else 0, _bytes(outputs, output_types)
    read = written if kind in _LOOKUPS else 0 if kind in _FILLS else read
    moved = None if read is None or written is None else read + written
    shapes = " -> ".join(", ".join(f"{list(shape)}".replace(" ", "") for shape in side) for side in (inputs, outputs))
    try:
        return Estimate(_operations(kind, inputs, outputs[0], _items(input_formats)), moved, shapes)
    except UnknownWork as reason:
        return Estimate(None, moved, shapes, str(reason))
