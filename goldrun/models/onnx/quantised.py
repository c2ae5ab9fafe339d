"""Reads a quantised graph: where does each float tensor of the original live, and at what scale?"""

from collections.abc import Collection, Iterable
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from goldrun.models.onnx import PRODUCTS
from goldrun.models.onnx.inlining import open_up
from goldrun.models.onnx.walking import all_graphs, all_nodes, constants, consumers, int_attribute
from goldrun.models.recipe import DumpPoint
from goldrun.schemas.quantisation import Grid, QuantisedOperator
from goldrun.schemas.tensors import Quantisation

_SUFFIX = "_quantized"
#: ONNX Runtime's quantiser gives an output's name to its dequantised form, and adds this to the float one's.
_BEFORE_OUTPUT = "_QuantizeLinear_Input"
_PAIR = ("QuantizeLinear", "DequantizeLinear")
_CODES = (TensorProto.INT8, TensorProto.UINT8, TensorProto.INT16, TensorProto.UINT16)


def dump_points(path: Path, originals: Iterable[str] = (), *, is_reference: bool = False) -> dict[str, DumpPoint]:
    """A point for each of `originals` that survives in the model, or for each of its own tensors.

    A tensor that is only ever quantised is dumped in that form: asking for its float value would stop the
    runtime from using the integer operators that ship. In a model that `is_reference` for itself, the quantised
    form is a tensor of its own, so there this holds only where such an operator could be made.
    """
    open_up(model := onnx.load(path, load_external_data=False))
    graph = model.graph
    fixed, readers = constants(graph), consumers(graph)
    outputs = {value.name for each in all_graphs(graph) for value in each.output}

    def quantisation(scale: str, zero_point: str, axis: int) -> Quantisation | None:
        if scale not in fixed or (zero_point and zero_point not in fixed) or len(fixed[scale].dims) > 1:
            return None
        if zero_point and fixed[zero_point].data_type not in _CODES:
            return None
        scales, zeros = (
            numpy_helper.to_array(fixed[name], str(path.parent)).ravel() if name else np.zeros(1, int)
            for name in (scale, zero_point)
        )
        return Quantisation(tuple(scales.astype(float).tolist()), tuple(zeros.tolist()), axis)

    makers = {name: node for node in all_nodes(graph) for name in node.output}

    def may_be_fused(name: str) -> bool:
        sources = [makers[each] for each in makers[name].input if each in makers]
        if makers[name].op_type in ("Relu", "Clip") and makers[name].input[0] in makers:
            sources += [makers[each] for each in makers[makers[name].input[0]].input if each in makers]
        return any(node.op_type == "DequantizeLinear" for node in sources)

    points = {name: DumpPoint(name) for node in all_nodes(graph) if node.op_type != "Constant" for name in node.output}
    for name in list(points):
        nodes = [node for node, _ in readers.get(name, ())]
        if len(nodes) == 1 and nodes[0].op_type == "QuantizeLinear" and nodes[0].input[0] == name:
            _, scale, zero_point = (*nodes[0].input, "")[:3]
            found = quantisation(scale, zero_point, int_attribute(nodes[0], "axis", 1))
            if found and name not in outputs and (may_be_fused(name) or not is_reference):
                points[name] = DumpPoint(nodes[0].output[0], found)
        # Graphs of QLinear operators keep no float tensor; ONNX Runtime's quantiser leaves only this naming.
        stem = name.removesuffix(_SUFFIX)
        if stem not in points and (found := quantisation(f"{stem}_scale", f"{stem}_zero_point", 1)):
            points[stem] = DumpPoint(name, found)
    points.pop("", None)
    wanted = set(originals)
    return {name: point for name, point in points.items() if not wanted or name in wanted}


def quantised_operators(
    graph: onnx.GraphProto, folder: Path, names: Collection[str], weight_bits: int
) -> list[QuantisedOperator]:
    """Reads what is rounded for each named node of a graph in QDQ form, or for every node if none is named."""
    fixed, rounded, found = constants(graph), dict[str, tuple[str, Grid]](), []
    # `rounded` has the source's name and the grid for a tensor in each of its forms: before, as codes, and after.
    for node in graph.node:
        if node.op_type == "QuantizeLinear" and node.input[0] not in fixed and not fixed[node.input[1]].dims:
            step, zero = (numpy_helper.to_array(fixed[name], str(folder)) for name in node.input[1:3])
            own = node.input[0].removesuffix(_BEFORE_OUTPUT), Grid.of_codes(zero.dtype, float(step), int(zero))
            rounded |= dict.fromkeys((node.input[0], node.output[0]), own)
    for node in graph.node:
        if node.op_type == "DequantizeLinear" and node.input[0] in rounded:
            rounded[node.output[0]] = rounded[node.input[0]]
    for node in graph.node:
        grids = dict(rounded[name] for name in (*node.input, *node.output) if name in rounded)
        if grids and (node.name in names if names else node.op_type not in _PAIR):
            has_weights = node.op_type in PRODUCTS and not all(name in rounded for name in node.input[:2])
            result = node.output[0].removesuffix(_BEFORE_OUTPUT)
            found.append(QuantisedOperator(node.op_type, result, grids, weight_bits if has_weights else None))
    return found
