"""The recipes that need no samples: `weights`, and `dynamic`, which measures each range during the inference.

ONNX Runtime's quantisers do the matrix products. Convolutions and tables get int8 weights with a scale for each
channel or row, and compute in float32: the runtime's integer convolution has one scale for all channels.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import NDArray
from onnx_ir.passes.common import RemoveUnusedNodesPass
from onnxruntime import quantization

from goldrun.models.onnx import CONVOLUTIONS
from goldrun.models.onnx.folding import folded_copy, kept_after_folding
from goldrun.models.onnx.node_quantiser import NodeQuantiser
from goldrun.models.recipe import Recipe
from goldrun.schemas.errors import BuildError
from goldrun.schemas.quantisation import QuantisedOperator, Scheme

#: A smaller table saves no room, and is likelier to hold offsets or masks than embeddings.
_LEAST_TABLE = 1 << 14
_FLOAT_CONVOLUTIONS = "The convolutions have int8 weights with a scale for each channel, and compute in float32."


def _stored_floats(value: ir.Value | None) -> NDArray[Any] | None:
    tensor = value.const_value if value and value.is_initializer() else None
    return tensor.numpy() if tensor is not None and tensor.dtype == ir.DataType.FLOAT else None


def _as_matmul(node: ir.Node, weights: NDArray[Any]) -> ir.Node | None:
    """The runtime's quantisers take only MatMul, so a Gemm is split into that and an Add."""
    given, graph, edit = node.attributes, node.graph, NodeQuantiser(node)
    if given.get_int("transA") or given.get_float("beta", 1.0) != 1 or graph is None:
        return None
    factors = (weights.T if given.get_int("transB") else weights) * np.float32(given.get_float("alpha", 1.0))
    data, _, bias = (*node.inputs, None)[:3]
    assert data
    product = edit.new_node("MatMul", "split", [data, edit.store("factors", np.ascontiguousarray(factors))])
    nodes = [product, edit.new_node("Add", "split", [product.outputs[0], bias])] if bias else [product]
    ir.convenience.replace_nodes_and_values(graph, node, [node], nodes, node.outputs, nodes[-1].outputs)
    return product


def _quantise_table(node: ir.Node, table: NDArray[Any]) -> None:
    """The rows are dequantised after they are looked up, so that the whole table never is."""
    edit, indices = NodeQuantiser(node), node.inputs[1]
    assert node.graph is not None and indices  # noqa: PT018
    codes, steps = edit.weight_codes(table, axis=0)
    rows = edit.new_node("Gather", "codes", [edit.store("codes", codes), indices])
    scales = edit.new_node("Gather", "scales", [edit.store("scales", steps[:, None]), indices])
    floats = edit.new_node("Cast", "codes", [rows.outputs[0]], to=int(ir.DataType.FLOAT))
    nodes = [rows, scales, floats, edit.new_node("Mul", "codes", [floats.outputs[0], scales.outputs[0]])]
    ir.convenience.replace_nodes_and_values(node.graph, node, [node], nodes, node.outputs, nodes[-1].outputs)


def _prepare(model: ir.Model, kept: set[str], matrices: QuantisedOperator, recipe: Recipe) -> list[str]:
    """Quantises convolutions and tables, and returns the names of the matrix products that are to be."""
    names = []
    for node in [node for node in model.graph.all_nodes() if not node.domain and len(node.inputs) > 1]:
        op_type, result = node.op_type, str(node.outputs[0].name)
        if result in kept or (weights := _stored_floats(node.inputs[op_type != "Gather"])) is None:
            continue
        node.name = node.name or result
        is_table = op_type == "Gather" and not node.attributes.get_int("axis") and weights.size >= _LEAST_TABLE
        if op_type in CONVOLUTIONS:
            NodeQuantiser(node).store_weights_as_codes(weights)
            recipe.quantised.append(QuantisedOperator(op_type, result, {}, 8))
        elif is_table and weights.ndim == 2 and np.isfinite(weights).all():
            _quantise_table(node, weights)
            recipe.quantised.append(QuantisedOperator(op_type, result, {}, 8))
        elif op_type in ("Gemm", "MatMul") and weights.ndim == 2:
            product = _as_matmul(node, weights) if op_type == "Gemm" else node
            if product:
                names.append(str(product.name))
                recipe.quantised.append(replace(matrices, op_type=op_type, result=result))
    RemoveUnusedNodesPass()(model)
    return names


def _in_blocks(model: onnx.ModelProto, others: list[str], bits: int, block_size: int | None) -> onnx.ModelProto:
    from onnxruntime.quantization import matmul_nbits_quantizer as in_blocks

    settings = in_blocks.DefaultWeightOnlyQuantConfig(block_size=block_size, is_symmetric=False, bits=bits)
    quantiser = in_blocks.MatMulNBitsQuantizer(model, nodes_to_exclude=others, algo_config=settings)
    quantiser.process()
    quantised: onnx.ModelProto = quantiser.model.model
    return quantised


def quantise(
    source: Path, target: Path, scheme: Scheme, recipe: Recipe, *, weight_bits: int, external: bool, kept: set[str]
) -> None:
    """Writes the quantised form of `source`, whose folder is used as scratch space, and tells the recipe of it."""
    model, is_dynamic = ir.load(folded_copy(source)), scheme.recipe == "dynamic"
    present = {str(value.name) for node in model.graph for value in node.outputs}
    matrices = QuantisedOperator("", "", {}, weight_bits, scheme.block_size, is_dynamic)
    chosen = _prepare(model, kept_after_folding(source, present, kept), matrices, recipe)
    if not (recipe.quantised or kept):
        raise BuildError(f"The model has no weights that the recipe {scheme.recipe} can quantise. Use another.")
    if (is_dynamic or weight_bits < 8) and any(each.op_type in CONVOLUTIONS for each in recipe.quantised):
        recipe.notes.append(_FLOAT_CONVOLUTIONS)
    others = [node.name or "" for node in model.graph.all_nodes() if node.name not in chosen]
    if chosen and is_dynamic:
        ir.save(model, prepared := source.with_name("prepared.onnx"), external_data="prepared.data")
        del model
        quantization.quantize_dynamic(
            prepared,
            target,
            op_types_to_quantize=["MatMul"],
            nodes_to_quantize=chosen,
            per_channel=True,
            reduce_range=weight_bits < 8,
            use_external_data_format=external,
            extra_options={"EnableSubgraph": True},
        )
        return
    proto = ir.to_proto(ir.external_data.load_to_model(model))
    del model
    proto = _in_blocks(proto, others, weight_bits, scheme.block_size) if chosen else proto
    onnx.save(proto, target, save_as_external_data=external, location=f"{target.name}.data")
