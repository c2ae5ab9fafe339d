"""Makes a float32 graph compute as float16 or bfloat16 hardware does.

ONNX Runtime's CPU provider runs a float16 graph in float32 and drops the rounding between operators.
So the graph stays float32, and each result passes through a pair of casts that the runtime must keep.
"""

from collections.abc import Collection

import ml_dtypes
import numpy as np
import onnx
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from goldrun.models.onnx.types import element_types
from goldrun.models.onnx.walking import all_graphs, all_nodes, constants, consumers, size_tensors, stored_tensors
from goldrun.schemas.dtypes import numpy_dtype

HALF_TYPES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)


def widen(model: onnx.ModelProto) -> None:
    """Turns every float16 and bfloat16 tensor of the model into float32."""
    for tensor in stored_tensors(model):
        if tensor.data_type in HALF_TYPES:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), tensor.name))
    for graph in all_graphs(model.graph):
        for value in (*graph.input, *graph.output, *graph.value_info):
            if value.type.tensor_type.elem_type in HALF_TYPES:
                value.type.tensor_type.elem_type = TensorProto.FLOAT
    for node in all_nodes(model.graph):
        for attribute in node.attribute:
            if attribute.name in ("to", "dtype") and attribute.i in HALF_TYPES:
                attribute.i = TensorProto.FLOAT


def _round_constant(tensor: TensorProto, half: int) -> bool:
    """Rounds in place. Returns whether a value was out of range."""
    dtype = helper.tensor_dtype_to_np_dtype(half)
    values = numpy_helper.to_array(tensor)
    largest = np.float32(ml_dtypes.finfo(dtype).max)
    # Converters clamp too: a mask of -3.4e38 would become -inf, and 0 * -inf is NaN.
    too_large = np.isfinite(values) & (np.abs(values) > largest)
    values = np.where(too_large, np.copysign(largest, values), values)
    tensor.CopyFrom(numpy_helper.from_array(np.asarray(values.astype(dtype).astype(np.float32)), tensor.name))
    return bool(too_large.any())


def _rounding(source: str, target: str, name: str, half: int) -> list[NodeProto]:
    return [
        helper.make_node("Cast", [source], [rounded_name(name)], f"{name}__round", to=half),
        helper.make_node("Cast", [rounded_name(name)], [target], f"{name}__widen", to=TensorProto.FLOAT),
    ]


def rounded_name(tensor: str) -> str:
    """The tensor that holds this one's value in the narrow type."""
    return f"{tensor}__rounded"


def exact_name(tensor: str) -> str:
    """The tensor that holds this one's value before it is rounded."""
    return f"{tensor}__exact"


def only_for(graph: GraphProto, kept: set[str]) -> set[str]:
    """Of the `kept` tensors and the constants, those that no operator reads but the makers of kept ones."""
    readers = consumers(graph)
    candidates = kept | (constants(graph).keys() & readers.keys())
    return {name for name in candidates if all(not kept.isdisjoint(node.output) for node, _ in readers.get(name, ()))}


def read_exactly(graph: GraphProto, kept: set[str]) -> None:
    """After `force_rounding`: the makers of `kept` tensors read those, and the model's inputs, unrounded."""
    made = {name for node in graph.node for name in node.output}
    unrounded = {name: exact_name(name) for name in kept if exact_name(name) in made}
    results = kept - unrounded.keys() | set(unrounded.values())
    unrounded |= {f"{value.name}__input": value.name for value in graph.input}
    for node in graph.node:
        if not results.isdisjoint(node.output):
            node.input[:] = [unrounded.get(name, name) for name in node.input]


def force_rounding(model: onnx.ModelProto, tensors: Collection[str], half: int) -> list[str]:
    """Rounds the named float32 tensors to `half`. Returns the constants that had to be clamped."""
    fixed = constants(model.graph)
    clamped = [name for name, tensor in fixed.items() if name in tensors and _round_constant(tensor, half)]
    # Innermost first, since replacing a graph's nodes copies their bodies.
    for graph in reversed(list(all_graphs(model.graph))):
        nodes: list[NodeProto] = []
        if graph is model.graph:
            readers = consumers(graph)
            for value in graph.input:
                if value.name in tensors and value.name not in fixed:
                    nodes += _rounding(value.name, f"{value.name}__input", value.name, half)
                    for node, slot in readers.get(value.name, ()):
                        node.input[slot] = f"{value.name}__input"
        for node in graph.node:
            nodes.append(node)
            for slot, name in enumerate(node.output):
                if name in tensors and name not in fixed:
                    node.output[slot] = exact_name(name)
                    nodes += _rounding(exact_name(name), name, name, half)
                    if node.op_type == "ConstantOfShape" and node.attribute:
                        clamped += [name] if _round_constant(node.attribute[0].t, half) else []
        rewritten = GraphProto(node=nodes)
        del graph.node[:]
        graph.node.extend(rewritten.node)
    return clamped


def rounded_throughout(model: onnx.ModelProto, dtype: str) -> onnx.ModelProto:
    floats = {name for name, kind in element_types(model, None).items() if kind == TensorProto.FLOAT}
    force_rounding(model, floats - size_tensors(model.graph), helper.np_dtype_to_tensor_dtype(numpy_dtype(dtype)))
    return model
