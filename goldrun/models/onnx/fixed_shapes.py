"""Gives a model's inputs fixed sizes, which most converters need."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import onnx

from goldrun.schemas.tensors import Shape


def fix_shapes(path: Path, shapes: Mapping[str, Shape]) -> None:
    """Rewrites the file, unless its inputs have these shapes already. Other tensors get the sizes that follow."""
    model, is_changed = onnx.load(path, format="protobuf", load_external_data=False), False
    for value in (each for each in model.graph.input if each.name in shapes):
        tensor = value.type.tensor_type
        fixed = onnx.helper.make_tensor_type_proto(tensor.elem_type, shapes[value.name]).tensor_type
        is_changed |= tensor.shape != fixed.shape
        tensor.shape.CopyFrom(fixed.shape)
    if is_changed:
        with suppress(onnx.shape_inference.InferenceError):
            model = onnx.shape_inference.infer_shapes(model, data_prop=True)
        path.write_bytes(model.SerializeToString())
