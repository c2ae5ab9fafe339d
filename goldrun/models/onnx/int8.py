"""Static int8 quantisation: QDQ form, weights per channel, ranges from the config's inputs."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
from numpy.typing import NDArray
from onnxruntime import quantization

from goldrun.models.onnx.editing import name_nodes
from goldrun.models.onnx.walking import subgraphs
from goldrun.schemas.errors import BuildError
from goldrun.tensors.manifest import TensorFolder
from goldrun.tensors.npy import load

#: TensorRT's parser refuses other zero points and int32 biases, and its older versions refuse int8 constants.
_SYMMETRIC = {"ActivationSymmetric": True, "QuantizeBias": False, "AddQDQPairToWeight": True}

_CONVOLUTIONS = {"Conv", "ConvTranspose"}
_PRODUCTS = _CONVOLUTIONS | {"Gemm", "MatMul"}
_BETWEEN_CONVOLUTIONS = {"Add", "Concat", "MaxPool", "AveragePool", "GlobalAveragePool", "Relu", "Clip"}


class _Calibration(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, folder: Path) -> None:
        self._feeds = self._read(TensorFolder.read(folder))

    @staticmethod
    def _read(inputs: TensorFolder) -> Iterator[dict[str, NDArray[Any]]]:
        names = inputs.names
        for sample in inputs.samples:
            arrays = {name: load(inputs.open(name, sample)) for name in names}
            yield {name: x.astype(np.float32) if x.dtype == np.float16 else x for name, x in arrays.items()}

    def get_next(self) -> dict[str, NDArray[Any]] | None:
        return next(self._feeds, None)


def _fold(source: Path, target: Path) -> None:
    """Folds batch normalisation and constants, as any int8 toolchain does first."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(target)
    options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "folded.data")
    # These two would give a tensor's name to another value, or make several tensors of one.
    onnxruntime.InferenceSession(
        source,
        options,
        ["CPUExecutionProvider"],
        disabled_optimizers=["TransposeOptimizer", "MatMulAddFusion"],
    )


def _nodes_to_quantise(graph: onnx.GraphProto, kept: set[str]) -> list[onnx.NodeProto]:
    """The products, and the operators that join convolutions. Masks, norms and softmax stay in float."""
    chosen = []
    after_convolution: set[str] = set()
    after_product: set[str] = set()
    for node in graph.node:
        data = node.input[:1] if node.op_type == "Clip" else node.input
        joins = node.op_type in _BETWEEN_CONVOLUTIONS and after_convolution.issuperset(data)
        activates = node.op_type in ("Relu", "Clip") and after_product.issuperset(data)
        if (node.op_type in _PRODUCTS or joins or activates) and kept.isdisjoint(node.output):
            chosen.append(node)
            after_product.add(node.output[0])
            if joins or node.op_type in _CONVOLUTIONS:
                after_convolution.add(node.output[0])
    return chosen


def _after_folding(source: Path, folded: onnx.GraphProto, kept: set[str]) -> set[str]:
    """A folded operator makes the tensor of the last one that went into it."""
    present, found = {name for node in folded.node for name in node.output}, set(kept)
    for node in onnx.load(source, load_external_data=False).graph.node if kept else ():
        if any(name in found and name not in present for name in node.input):
            found.update(node.output)
    return found


def _name_and_unshare(path: Path) -> None:
    """Names the nodes, and gives each product its own copy of a shared weight.

    On x86 without VNNI, the runtime rewrites an int8 weight once for each reader, and fails at the second.
    """
    model = ir.load(path)
    name_nodes(model.graph, by_result=True)
    for node in (node for node in model.graph if node.op_type in _PRODUCTS):
        for slot, weight in enumerate(node.inputs[:2]):
            if weight and weight.is_initializer() and len(weight.uses()) > 1:
                own = ir.Value(name=f"{weight.name}__{node.name}_{slot}", const_value=weight.const_value)
                model.graph.register_initializer(own)
                node.replace_input_with(slot, own)
    ir.save(model, path)


def quantise(
    source: Path,
    target: Path,
    inputs: Path,
    *,
    external: bool,
    narrow: bool,
    kept: set[str],
    symmetric: bool = False,
    wide: bool = False,
) -> list[str]:
    """Writes the int8 form of `source`, whose folder is used as scratch space. Returns notes for the user.

    `narrow` weights use seven bits, for a runtime that has no kernel that cannot saturate. The operators that
    make the `kept` tensors stay in float32. A `symmetric` model has signed activations whose zero points are 0.
    A `wide` one has 16-bit activations.
    """
    folded = source.with_name("folded.onnx")
    _fold(source, folded)
    _name_and_unshare(folded)
    graph, inside, notes = onnx.load(folded, load_external_data=False).graph, 0, []
    if any(any(subgraphs(node)) for node in graph.node):
        from goldrun.models.onnx.int8_bodies import quantise_bodies

        feeds = iter(_Calibration(inputs).get_next, None)
        inside, unreached = quantise_bodies(folded, feeds, kept, 7 if narrow else 8, symmetric=symmetric)
        if unreached:
            notes.append(f"No sample reached {unreached} of the products inside If or Loop, so those stay in float32.")
        graph = onnx.load(folded, load_external_data=False).graph
    # A model without products gets the quantiser's own choice of operators.
    chosen = _nodes_to_quantise(graph, _after_folding(source, graph, kept))
    if (kept or inside) and not chosen:
        onnx.save(onnx.load(folded), target, save_as_external_data=external, location=f"{target.name}.data")
        return notes
    unsigned = quantization.QuantType.QUInt16 if wide else quantization.QuantType.QUInt8
    quantization.quantize_static(
        folded,
        target,
        _Calibration(inputs),
        quant_format=quantization.QuantFormat.QDQ,
        op_types_to_quantize=sorted({node.op_type for node in chosen}),
        nodes_to_quantize=[node.name for node in chosen],
        per_channel=True,
        reduce_range=narrow,
        activation_type=quantization.QuantType.QInt8 if symmetric else unsigned,
        weight_type=quantization.QuantType.QInt8,
        use_external_data_format=external,
        extra_options=dict(_SYMMETRIC) if symmetric else None,
    )
    nodes = onnx.load(target, load_external_data=False).graph.node
    if not any(node.op_type == "QuantizeLinear" for node in nodes):
        raise BuildError("The model has no operator that can be quantised. Use another precision.")
    return notes
