"""Rewrites a model for another precision. It runs as a program, so that it has a time limit and its own memory."""

import gc
import json
import logging
import math
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes.common import RemoveInitializersFromInputsPass, ShapeInferencePass

from goldrun.models.onnx import KEPT_FILE, MODEL_FILE, SCHEME_FILE, WEIGHT_BITS
from goldrun.models.onnx.editing import load_dense, name_nodes
from goldrun.models.onnx.inlining import open_up
from goldrun.models.onnx.quantised import dump_points
from goldrun.models.onnx.rounding import EXACT, FLOAT, HALF_TYPES, ROUNDED, force_rounding, widen
from goldrun.models.onnx.types import element_types
from goldrun.models.onnx.walking import all_nodes, size_tensors, stored_tensors
from goldrun.models.recipe import DumpPoint, Recipe
from goldrun.schemas.errors import GoldrunError
from goldrun.schemas.quantisation import QUANTISED, Scheme

_HALVES = {"fp16": ir.DataType.FLOAT16, "bf16": ir.DataType.BFLOAT16}
#: The first opsets with a Cast to bfloat16, with a scale for each channel, and with 16-bit codes.
_OPSETS, _WIDE_OPSET = {"bf16": 13, "int8": 13, "int4": 13}, 21
#: Protobuf holds less than 2 GiB. The margin is for the nodes that a conversion adds.
_MOST_INLINE_BYTES = 2_000_000_000


def _normalised(model: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    """Returns the model at `opset` or later, and with every float constant as a tensor."""
    if any(entry.domain in ("", "ai.onnx") and entry.version < opset for entry in model.opset_import):
        model = onnx.version_converter.convert_version(model, opset)
    model.ir_version = max(model.ir_version, 10 if opset >= 21 else 7)
    for node in all_nodes(model.graph):
        if node.op_type == "Constant" and node.attribute[0].name in ("value_float", "value_floats"):
            value = onnx.helper.get_attribute_value(node.attribute[0])
            tensor = onnx.numpy_helper.from_array(np.array(value, np.float32))
            node.attribute[0].CopyFrom(onnx.helper.make_attribute("value", tensor))
    return model


def _round(
    model: ir.Model, proto: onnx.ModelProto, folder: Path, precision: str, recipe: Recipe, kept: set[str]
) -> None:
    """The types and the sizes are read from `proto`, which is the model before it was widened."""
    half, types = _HALVES[precision], element_types(proto, folder)
    # A model that is already mixed keeps the parts that its author left in float32.
    mixed = {name for name, kind in types.items() if kind in HALF_TYPES}
    floats = mixed or {name for name, kind in types.items() if kind == FLOAT}
    untyped = sum(name not in types for node in all_nodes(proto.graph) for name in node.output if name)
    results, clamped = force_rounding(model, floats - size_tensors(proto.graph), half, kept)
    dtype = half.numpy().name
    for name in recipe.points.keys() & results:
        if name in recipe.outputs:
            recipe.points[name] = DumpPoint(name, rounded_to=dtype)
        else:
            recipe.points[name] = DumpPoint(name + EXACT) if name in kept else DumpPoint(name + ROUNDED, None, dtype)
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


def _prepare_for_float16(model: ir.Model, *, needs_types: bool) -> None:
    """The converter finds the kept operators by name, and puts a cast after each weight that has a declared type."""
    name_nodes(model.graph)
    if needs_types:  # For the casts around those operators. Its own inference cannot take a model over 2 GB.
        ShapeInferencePass(check_type=False, strict_mode=False)(model)
    for weight in (weight for graph in model.graphs() for weight in graph.initializers.values()):
        if not weight.is_graph_output():
            weight.type = weight.shape = None


def _in_float16(model: onnx.ModelProto, kept: set[str], *, external: bool) -> onnx.ModelProto:
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    blocked = [node.name for node in all_nodes(model.graph) if not kept.isdisjoint(node.output)]
    model = convert_float_to_float16(model, keep_io_types=True, node_block_list=blocked, disable_shape_infer=external)
    OnnxModel(model).topological_sort()
    return model


def convert(source: Path, target: Path, lowering: str, inputs: Path) -> Recipe:
    """Writes the model in the folder `source` to the folder `target`, in a lowered form."""
    variant, _, precision = lowering.rpartition("-")
    scheme = Scheme(**json.loads((source / SCHEME_FILE).read_bytes()))
    proto, kept = load_dense(source / MODEL_FILE), set(json.loads((source / KEPT_FILE).read_bytes()))
    too_large = _widened_bytes(proto, source / MODEL_FILE) > _MOST_INLINE_BYTES
    external = too_large or any(tensor.external_data for tensor in stored_tensors(proto))
    open_up(proto)
    originals = [name for node in all_nodes(proto.graph) for name in node.output if name]
    proto = _normalised(proto, _WIDE_OPSET if scheme.activation_bits == 16 else _OPSETS.get(precision, 0))
    recipe = Recipe({name: DumpPoint(name) for name in originals}, outputs=[each.name for each in proto.graph.output])
    # Older exporters list weights as inputs, which stops the runtime from folding them.
    model = RemoveInitializersFromInputsPass()(ir.from_proto(proto)).model
    ir.external_data.set_base_dir(model.graph, source)
    widen(ir.external_data.load_to_model(model))
    if variant == "rounded":
        _round(model, proto, source, precision, recipe, kept)
    if lowering == "fp16":
        _prepare_for_float16(model, needs_types=external and bool(kept))
    proto = ir.to_proto(model)
    del model
    gc.collect()  # A graph refers to itself, so only this frees the old weights.
    if lowering == "fp16":
        proto = _in_float16(proto, kept, external=external)
    present = {name for node in all_nodes(proto.graph) for name in node.output}
    recipe.points = {name: point for name, point in recipe.points.items() if name in present}
    path = source / "widened.onnx" if precision in QUANTISED else target / MODEL_FILE
    onnx.save(proto, path, save_as_external_data=external, location=f"{path.name}.data", convert_attribute=too_large)
    if precision in QUANTISED:
        from goldrun.models.onnx import int8, uncalibrated  # The quantisers take a second to import.

        del proto
        built, bits = target / MODEL_FILE, WEIGHT_BITS[lowering]
        if scheme.recipe == "static":
            is_symmetric = variant == "symmetric"
            int8.quantise(
                path,
                built,
                inputs,
                scheme,
                recipe,
                weight_bits=bits,
                external=external,
                kept=kept,
                symmetric=is_symmetric,
            )
        else:
            bits = 8 if scheme.recipe == "weights" and bits == 7 else bits  # A float product cannot saturate.
            uncalibrated.quantise(path, built, scheme, recipe, weight_bits=bits, external=external, kept=kept)
        recipe.points = dump_points(built, originals)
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
