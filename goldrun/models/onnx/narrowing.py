"""Follows a model's narrow types to the tensors that they affect."""

from onnx import GraphProto, NodeProto, TensorProto

from goldrun.models.network import PRODUCTS
from goldrun.models.onnx.walking import all_nodes, constants, int_attribute, read_by, subgraphs
from goldrun.schemas.dtypes import FINEST_FIRST, Precision
from goldrun.schemas.records import Narrowing

_QUANTISED = ("QLinear", "QuantizeLinear", "DequantizeLinear", "DynamicQuantize", "Integer", "QGemm", "NBits")
_HALVES: dict[int, Precision] = {TensorProto.FLOAT16: "fp16", TensorProto.BFLOAT16: "bf16"}


def is_quantised(node: NodeProto) -> bool:
    return node.op_type == "AscendQuant" or any(word in node.op_type for word in _QUANTISED)


def _coarsest(*precisions: Precision) -> Precision:
    return max(precisions, key=FINEST_FIRST.index, default="fp32")


def _of_type(kind: int) -> Narrowing:
    return Narrowing(_HALVES.get(kind, "fp32"), _HALVES.get(kind, "fp32"))


def _joined(*each: Narrowing) -> Narrowing:
    stored, floats = (_coarsest(*(getattr(one, field) for one in each)) for field in ("stored", "floats"))
    return Narrowing(stored, floats, any(one.is_quantised for one in each))


def narrowing_of(graph: GraphProto) -> dict[str, Narrowing]:
    """Says what is narrow on the way to each tensor. Widening or dequantising a weight loses nothing."""
    found = {value.name: _of_type(value.type.tensor_type.elem_type) for value in graph.input}
    found |= {name: _of_type(tensor.data_type) for name, tensor in constants(graph).items()}
    fixed = set(constants(graph))
    for node in graph.node:
        if node.op_type in ("Constant", "Shape", "Size"):
            continue
        reads = read_by(node)
        inner = [each for body in subgraphs(node) for each in all_nodes(body)]
        sources = [found.get(name, Narrowing()) for name in (*reads, *(name for x in inner for name in x.input))]
        casts = [_of_type(int_attribute(each, "to", 0)) for each in (node, *inner) if each.op_type == "Cast"]
        own = _joined(*sources, *casts)
        stored = "int8" if any(map(is_quantised, (node, *inner))) else own.stored
        if fixed.issuperset(reads):
            fixed.update(node.output)
            own = Narrowing(stored, casts[0].floats if node.op_type == "Cast" else own.floats)
        else:
            rounds = any(is_quantised(each) and each.op_type != "DequantizeLinear" for each in (node, *inner))
            has_product = any(each.op_type in PRODUCTS for each in (node, *inner))
            narrow_weights = any(found.get(name, Narrowing()).stored == "int8" for name in reads if name in fixed)
            meets_them = has_product and (narrow_weights or any(map(is_quantised, inner)))
            own = Narrowing(stored, own.floats, own.is_quantised or rounds or meets_them)
        found |= dict.fromkeys(node.output, own)
    return {name: each for name, each in found.items() if each != Narrowing()}
