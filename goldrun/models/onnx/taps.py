"""Makes intermediate tensors further outputs of a model, so that any toolchain shows them."""

import contextlib
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import onnx_ir as ir
from onnx_ir.passes.common import ShapeInferencePass

from goldrun.models.onnx.editing import load_dense
from goldrun.models.onnx.types import ask_the_runtime
from goldrun.models.recipe import Recipe


def write_tapped(source: Path, recipe: Recipe, taps: Sequence[str], folder: Path) -> None:
    """Copies the model's folder, and adds the taps after its own outputs. What is no tensor cannot be tapped."""
    shutil.copytree(source.parent, folder)
    model = ir.from_proto(proto := load_dense(source))
    ShapeInferencePass(check_type=False, strict_mode=False)(model)  # Converters want every output's type.
    values, points = ir.convenience.create_value_mapping(model.graph, include_subgraphs=False), {}
    for name, point in recipe.points_for(taps).items():
        # Few toolchains can return bfloat16, and the float32 tensor after the rounding has the same values.
        if (tensor := name if point.rounded_to else point.tensor) in values:
            points[name] = replace(point, tensor=tensor)
    tensors = dict.fromkeys(point.tensor for point in points.values() if point.tensor not in recipe.outputs)
    unknown, answers = [tensor for tensor in tensors if values[tensor].shape is None], {}
    if unknown and any(node.domain for node in model.graph.all_nodes()):
        with contextlib.suppress(Exception):  # The runtime cannot load a model with another vendor's operators.
            answers = ask_the_runtime(proto, folder, unknown)
    for value in (values[tensor] for tensor in tensors):
        if value.name in answers:
            kind, shape = answers[value.name]
            if not kind:
                continue
            value.dtype, value.shape = ir.DataType(kind), ir.Shape(shape) if shape else None
        if isinstance(value.type, ir.TensorType | None):
            model.graph.outputs.append(value)
    ir.save(model, folder / source.name)
    outputs = [str(value.name) for value in model.graph.outputs]
    Recipe({name: each for name, each in points.items() if each.tensor in outputs}, recipe.notes, outputs).write(folder)
