"""Makes intermediate tensors further outputs of a model, so that any toolchain shows them."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import onnx_ir as ir
from onnx_ir.passes.common import ShapeInferencePass

from goldrun.models.recipe import Recipe


def write_tapped(source: Path, recipe: Recipe, taps: Sequence[str], folder: Path) -> None:
    """Copies the model's folder, and adds the taps after its own outputs. What is no tensor cannot be tapped."""
    shutil.copytree(source.parent, folder)
    model = ir.load(folder / source.name)
    ShapeInferencePass(check_type=False, strict_mode=False)(model)  # Converters want every output's type.
    values, points, outputs = ir.convenience.create_value_mapping(model.graph), {}, dict.fromkeys(recipe.outputs)
    for name, point in recipe.points_for(taps).items():
        # Few toolchains can return bfloat16, and the float32 tensor after the rounding has the same values.
        tensor = name if point.rounded_to else point.tensor
        if tensor in values and isinstance(values[tensor].type, ir.TensorType | None):
            points[name], outputs[tensor] = replace(point, tensor=tensor), None
    model.graph.outputs.extend(values[tensor] for tensor in list(outputs)[len(recipe.outputs) :])
    ir.save(model, folder / source.name)
    Recipe(points, recipe.notes, list(outputs)).write(folder)
