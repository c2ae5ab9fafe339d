"""Rewrites a model for another precision. It runs as a program, so that it has a time limit and its own memory."""

import json
import logging
import math
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx.inliner
from onnx import TensorProto, numpy_helper

from goldrun.models.onnx.facts import KEPT_FILE, MODEL_FILE
from goldrun.models.onnx.quantised import dump_points
from goldrun.models.onnx.rounding import (
    HALF_TYPES,
    exact_name,
    force_rounding,
    only_for,
    read_exactly,
    rounded_name,
    widen,
)
from goldrun.models.onnx.types import element_types
from goldrun.models.onnx.walking import all_nodes, constants, operator_name, size_tensors, stored_tensors
from goldrun.models.recipe import DumpPoint, Recipe
from goldrun.schemas.errors import GoldrunError

_HALVES = {"fp16": (TensorProto.FLOAT16, "float16"), "bf16": (TensorProto.BFLOAT16, "bfloat16")}
#: The first opsets with a Cast to bfloat16, and with a scale for each channel.
_OPSETS = {"bf16": 13, "int8": 13}
#: Protobuf holds less than 2 GiB. The margin is for the nodes that a conversion adds.
_MOST_INLINE_BYTES = 2_000_000_000


def _normalised(model: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    """Without local functions, at `opset` or later, and with every float constant as a tensor."""
    if model.functions:
        model = onnx.inliner.inline_local_functions(model)
    if any(entry.domain in ("", "ai.onnx") and entry.version < opset for entry in model.opset_import):
        model = onnx.version_converter.convert_version(model, opset)
    # Older exporters list weights as inputs, which stops the runtime from folding them.
    weights = {tensor.name for tensor in model.graph.initializer}
    for value in [value for value in model.graph.input if value.name in weights]:
        model.graph.input.remove(value)
    model.ir_version = max(model.ir_version, 7)
    for node in all_nodes(model.graph):
        if node.op_type == "Constant" and node.attribute[0].name in ("value_float", "value_floats"):
            value = onnx.helper.get_attribute_value(node.attribute[0])
            tensor = numpy_helper.from_array(np.array(value, np.float32))
            node.attribute[0].CopyFrom(onnx.helper.make_attribute("value", tensor))
    return model


def _round(model: onnx.ModelProto, types: dict[str, int], precision: str, recipe: Recipe, kept: set[str]) -> None:
    half, dtype = _HALVES[precision]
    # A model that is already mixed keeps the parts that its author left in float32.
    mixed = {name for name, kind in types.items() if kind in HALF_TYPES}
    floats = mixed or {name for name, kind in types.items() if kind == TensorProto.FLOAT}
    floats -= size_tensors(model.graph)
    floats -= only_for(model.graph, kept)
    untyped = sum(name not in types for node in all_nodes(model.graph) for name in node.output if name)
    outputs = {value.name for value in model.graph.output}
    for name in floats & (recipe.points.keys() - constants(model.graph).keys()):
        rounded = DumpPoint(name if name in outputs else rounded_name(name), rounded_to=dtype)
        recipe.points[name] = DumpPoint(exact_name(name)) if name in kept - outputs else rounded
    clamped = force_rounding(model, floats, half)
    read_exactly(model.graph, kept)
    recipe.notes.append(
        f"{precision} was emulated: each operator ran in float32 and its result was rounded to {dtype}. "
        "The latency includes that rounding and does not predict real hardware's."
    )
    if clamped:
        recipe.notes.append(f"Constants beyond {dtype}'s range were clamped to it: {', '.join(clamped[:5])}.")
    if untyped:
        recipe.notes.append(f"{untyped} tensors inside If or Loop have no known type and were not rounded.")


def _widened_bytes(model: onnx.ModelProto, file: Path) -> int:
    """Estimates the size of the model's file once its 16-bit tensors are float32."""
    halves = (tensor for tensor in stored_tensors(model) if tensor.data_type in HALF_TYPES and not tensor.external_data)
    return file.stat().st_size + sum(2 * math.prod(tensor.dims) for tensor in halves)


def convert(source: Path, target: Path, lowering: str, inputs: Path) -> Recipe:
    """Writes the model in the folder `source` to the folder `target`, in a lowered form."""
    scheme, _, precision = lowering.rpartition("-")
    model = onnx.load(source / MODEL_FILE, load_external_data=False)
    kept = set(json.loads((source / KEPT_FILE).read_bytes()))
    too_large = _widened_bytes(model, source / MODEL_FILE) > _MOST_INLINE_BYTES
    external = too_large or any(tensor.external_data for tensor in stored_tensors(model))
    originals = [name for node in model.graph.node for name in node.output if name]
    recipe = Recipe({name: DumpPoint(name) for name in originals}, outputs=[each.name for each in model.graph.output])
    model = _normalised(model, _OPSETS.get(precision, 0))
    # Before the weights are loaded: shape inference cannot take a model over 2 GB.
    types = element_types(model, source) if scheme == "rounded" else {}
    onnx.load_external_data_for_model(model, str(source))
    widen(model)
    if lowering == "fp16":
        from onnxruntime.transformers.float16 import convert_float_to_float16
        from onnxruntime.transformers.onnx_model import OnnxModel

        for index, node in enumerate(model.graph.node):
            node.name = operator_name(node, index)
        blocked = [node.name for node in model.graph.node if not kept.isdisjoint(node.output)]
        model = convert_float_to_float16(
            model, keep_io_types=True, node_block_list=blocked, disable_shape_infer=external
        )
        OnnxModel(model).topological_sort()
    present = {name for node in model.graph.node for name in node.output}
    recipe.points = {name: point for name, point in recipe.points.items() if name in present}
    if scheme == "rounded":
        _round(model, types, precision, recipe, kept)
    path = source / "widened.onnx" if precision == "int8" else target / MODEL_FILE
    onnx.save(model, path, save_as_external_data=external, location=f"{path.name}.data", convert_attribute=too_large)
    if precision == "int8":
        from goldrun.models.onnx import int8  # The quantiser takes a second to import.

        del model
        narrow, symmetric = scheme == "narrow", scheme == "symmetric"
        int8.quantise(
            path, target / MODEL_FILE, inputs, external=external, narrow=narrow, kept=kept, symmetric=symmetric
        )
        recipe.points = dump_points(target / MODEL_FILE, originals)
    recipe.points = {name: DumpPoint(name) for name in recipe.outputs} | recipe.points
    return recipe


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    try:
        convert(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3], Path(sys.argv[4])).write(Path(sys.argv[2]))
    except GoldrunError as error:
        sys.exit(str(error))
    except Exception as error:  # The converters raise all kinds, and their stacks say nothing to a user.
        sys.exit(f"{type(error).__name__}: {error}")
