"""Static int8 quantisation: QDQ form, weights per channel, ranges from the calibration samples."""

from pathlib import Path

import onnx
from onnxruntime import quantization
from onnxruntime.quantization.quant_utils import load_model_with_shape_infer

from goldrun.models.onnx import CONVOLUTIONS, PRODUCTS
from goldrun.models.onnx.calibration import SampleReader, clipped_ranges, feeds_in
from goldrun.models.onnx.folding import folded_copy, kept_after_folding
from goldrun.models.onnx.quantised import quantised_operators
from goldrun.models.onnx.walking import subgraphs
from goldrun.models.recipe import Recipe
from goldrun.schemas.errors import BuildError
from goldrun.schemas.quantisation import Scheme

#: TensorRT's parser refuses other zero points and int32 biases, and its older versions refuse int8 constants.
_SYMMETRIC = {"ActivationSymmetric": True, "QuantizeBias": False, "AddQDQPairToWeight": True}

_BETWEEN_CONVOLUTIONS = {"Add", "Concat", "MaxPool", "AveragePool", "GlobalAveragePool", "Relu", "Clip"}


def _nodes_to_quantise(graph: onnx.GraphProto, kept: set[str]) -> list[onnx.NodeProto]:
    """The products, and the operators that join convolutions. Masks, norms and softmax stay in float."""
    chosen = []
    after_convolution: set[str] = set()
    after_product: set[str] = set()
    for node in graph.node:
        data = node.input[:1] if node.op_type == "Clip" else node.input
        joins = node.op_type in _BETWEEN_CONVOLUTIONS and after_convolution.issuperset(data)
        activates = node.op_type in ("Relu", "Clip") and after_product.issuperset(data)
        if (node.op_type in PRODUCTS or joins or activates) and kept.isdisjoint(node.output):
            chosen.append(node)
            after_product.add(node.output[0])
            if joins or node.op_type in CONVOLUTIONS:
                after_convolution.add(node.output[0])
    return chosen


def quantise(
    source: Path,
    target: Path,
    inputs: Path,
    scheme: Scheme,
    recipe: Recipe,
    *,
    weight_bits: int,
    external: bool,
    kept: set[str],
    symmetric: bool,
) -> None:
    """Writes the int8 form of `source`, whose folder is used as scratch space, and tells the recipe of it.

    Weights of seven bits are for a runtime that has no kernel that cannot saturate. The operators that make the
    `kept` tensors stay in float32. A `symmetric` model has signed activations whose zero points are 0.
    """
    folded = folded_copy(source)
    graph, inside = onnx.load(folded, load_external_data=False).graph, 0
    if any(any(subgraphs(node)) for node in graph.node):
        from goldrun.models.onnx.int8_bodies import quantise_bodies

        inside, unreached = quantise_bodies(folded, feeds_in(inputs), kept, weight_bits, symmetric=symmetric)
        if unreached:
            note = f"No sample reached {unreached} of the products inside If or Loop, so those stay in float32."
            recipe.notes.append(note)
        if inside and (scheme.calibration_method, scheme.activation_bits) != ("minmax", 8):
            recipe.notes.append("The products inside If or Loop have 8-bit activations, over their whole ranges.")
        graph = onnx.load(folded, load_external_data=False).graph
    # A model without products gets the quantiser's own choice of operators.
    present = {name for node in graph.node for name in node.output}
    chosen = _nodes_to_quantise(graph, kept_after_folding(source, present, kept))
    if (kept or inside) and not chosen:
        onnx.save(onnx.load(folded), target, save_as_external_data=external, location=f"{target.name}.data")
        return
    op_types, names = sorted({node.op_type for node in chosen}), [node.name for node in chosen]
    unsigned = quantization.QuantType.QUInt16 if scheme.activation_bits == 16 else quantization.QuantType.QUInt8
    activations, weights = quantization.QuantType.QInt8 if symmetric else unsigned, quantization.QuantType.QInt8
    settings = {"per_channel": True, "reduce_range": weight_bits < 8, "nodes_to_quantize": names}
    options = dict(_SYMMETRIC) if symmetric else {}
    if scheme.calibration_method == "minmax" or not chosen:
        quantization.quantize_static(
            folded,
            target,
            SampleReader(inputs),
            quant_format=quantization.QuantFormat.QDQ,
            op_types_to_quantize=op_types,
            activation_type=activations,
            weight_type=weights,
            use_external_data_format=external,
            extra_options=options,
            **settings,
        )
    else:
        ranges = clipped_ranges(folded, inputs, op_types, scheme, external=external)
        quantiser = quantization.QDQQuantizer(
            load_model_with_shape_infer(folded),
            weight_qType=weights,
            activation_qType=activations,
            tensors_range=ranges,
            nodes_to_exclude=[],
            op_types_to_quantize=op_types,
            extra_options=options,
            **settings,
        )
        quantiser.quantize_model()
        quantiser.model.save_model_to_file(str(target), external)
    graph = onnx.load(target, load_external_data=False).graph
    if not any(node.op_type == "QuantizeLinear" for node in graph.node):
        raise BuildError("The model has no operator that can be quantised. Use another precision.")
    recipe.quantised = quantised_operators(graph, target.parent, names, weight_bits)
