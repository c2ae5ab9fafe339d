"""Makes a float32 graph compute as float16 or bfloat16 hardware does.

ONNX Runtime's CPU provider runs a float16 graph in float32 and drops the rounding between operators.
So the graph stays float32, and each result passes through a pair of casts that the runtime must keep.
"""

from collections.abc import Callable, Collection

import ml_dtypes
import numpy as np
import onnx
import onnx_ir as ir

from goldrun.models.onnx.types import element_types
from goldrun.models.onnx.walking import size_tensors
from goldrun.schemas.dtypes import numpy_dtype

FLOAT = ir.DataType.FLOAT
HALF_TYPES = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
#: These end the names of the tensors that hold a result before it is rounded, and in the narrow type.
EXACT, ROUNDED = "__exact", "__rounded"


def _values(model: ir.Model) -> list[ir.Value]:
    given = [value for graph in model.graphs() for value in (*graph.inputs, *graph.initializers.values())]
    return given + [value for node in model.graph.all_nodes() for value in node.outputs]


def _change_stored(value: ir.Value, change: Callable[[ir.TensorProtocol], ir.TensorProtocol]) -> None:
    """Replaces the tensor that a weight, a Constant or a ConstantOfShape stores. Other values store none."""
    if value.const_value:
        value.const_value = change(value.const_value)
    elif (node := value.producer()) and node.op_type.startswith("Constant") and "value" in node.attributes:
        node.attributes.add(ir.AttrTensor("value", change(node.attributes["value"].as_tensor())))


def _widened(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    if tensor.dtype not in HALF_TYPES:
        return tensor
    return ir.LazyTensor(lambda: ir.tensor(tensor.numpy().astype(np.float32)), FLOAT, ir.Shape(tensor.shape.numpy()))


def widen(model: ir.Model) -> None:
    """Turns every float16 and bfloat16 tensor of the model into float32."""
    for value in _values(model):
        _change_stored(value, _widened)
        if value.dtype in HALF_TYPES:
            value.dtype = FLOAT
    for node in model.graph.all_nodes():
        for attribute in list(node.attributes.values()):
            if attribute.name in ("to", "dtype") and attribute.value in HALF_TYPES:
                node.attributes.add(ir.AttrInt64(attribute.name, FLOAT))


def _round_stored(value: ir.Value, half: ir.DataType, clamped: list[str]) -> None:
    def rounded(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        values, largest = tensor.numpy(), np.float32(ml_dtypes.finfo(half.numpy()).max)
        # Converters clamp too: a mask of -3.4e38 would become -inf, and 0 * -inf is NaN.
        if (too_large := np.isfinite(values) & (np.abs(values) > largest)).any():
            values = np.where(too_large, np.copysign(largest, values), values)
            clamped.append(str(value.name))
        return _widened(ir.tensor(values.astype(half.numpy())))

    _change_stored(value, rounded)


def _insert_casts(value: ir.Value, half: ir.DataType, exact_readers: Collection[ir.Node]) -> None:
    """Other readers get the rounded value, which takes over the name if a node made it."""
    name, graph, maker, readers = value.name, value.graph, value.producer(), value.uses()
    assert graph
    narrow = ir.Value(name=f"{name}{ROUNDED}")
    wide = ir.Value(name=name if maker else f"{name}__input", type=value.type, shape=value.shape)
    casts = [
        ir.node("Cast", [value], {"to": half}, outputs=[narrow], name=f"{name}__round"),
        ir.node("Cast", [narrow], {"to": FLOAT}, outputs=[wide], name=f"{name}__widen"),
    ]
    for reader, slot in readers:
        reader.replace_input_with(slot, value if reader in exact_readers else wide)
    if maker:
        value.name = f"{name}{EXACT}"
        graph.outputs[:] = [wide if output is value else output for output in graph.outputs]
        maker.append(casts)
    else:
        graph[0].prepend(casts)


def force_rounding(
    model: ir.Model, tensors: Collection[str], half: ir.DataType, kept: Collection[str] = ()
) -> tuple[list[str], list[str]]:
    """Rounds the named float32 tensors. Returns the results that it rounded, and the constants that it clamped.

    The operators that make the `kept` tensors read those, their own constants and the model's inputs unrounded.
    """
    keepers = {node for node in model.graph.all_nodes() if any(value.name in kept for value in node.outputs)}
    results, clamped = list[str](), list[str]()
    for value in (value for value in _values(model) if value.name in tensors):
        is_constant, is_kept = ir.convenience.get_const_tensor(value) is not None, value.name in kept
        if (is_kept or (is_constant and value.uses())) and keepers.issuperset(value.consumers()):
            continue
        _round_stored(value, half, clamped)
        if value.producer() and not is_constant:
            results.append(str(value.name))
            _insert_casts(value, half, keepers if is_kept else ())
        elif value in model.graph.inputs and value.uses():
            _insert_casts(value, half, keepers)
    return results, clamped


def rounded_throughout(proto: onnx.ModelProto, dtype: str) -> onnx.ModelProto:
    floats = {name for name, kind in element_types(proto, None).items() if kind == FLOAT}
    model = ir.from_proto(proto)
    force_rounding(model, floats - size_tensors(proto.graph), ir.DataType.from_numpy(numpy_dtype(dtype)))
    return ir.to_proto(model)
