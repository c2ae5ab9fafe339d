"""Quantises one node, where ONNX Runtime's quantisers cannot."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from goldrun.models.weight_codes import channel_axis, codes_and_steps


@dataclass(frozen=True)
class NodeQuantiser:
    """Stores one node's weights as integers, or puts it between pairs of QuantizeLinear and DequantizeLinear."""

    node: ir.Node
    weight_bits: int = 8
    symmetric: bool = False

    def store(self, name: str, values: NDArray[Any]) -> ir.Value:
        assert self.node.graph is not None
        tensor = ir.tensor(values, name=f"{self.node.name}__{name}")
        value = ir.val(str(tensor.name), tensor.dtype, values.shape, const_value=tensor)
        self.node.graph.register_initializer(value)
        return value

    def new_node(self, op_type: str, role: str, inputs: list[ir.Value], **attributes: Any) -> ir.Node:
        name = f"{self.node.name}__{role}_{op_type}"
        return ir.node(op_type, inputs, attributes, outputs=[ir.Value(name=f"{name}_out")], name=name)

    def _pair(self, role: str, value: ir.Value, below: float, above: float) -> list[ir.Node]:
        step = (max(below, above) / 127 if self.symmetric else (below + above) / 255) or 1.0
        zero = np.array(0, np.int8) if self.symmetric else np.array(round(below / step), np.uint8)
        grid = [self.store(f"{role}_scale", np.array(step, np.float32)), self.store(f"{role}_zero", zero)]
        codes = self.new_node("QuantizeLinear", role, [value, *grid])
        return [codes, self.new_node("DequantizeLinear", role, [codes.outputs[0], *grid])]

    def weight_codes(self, values: NDArray[Any], axis: int) -> tuple[NDArray[Any], NDArray[Any]]:
        """Returns the integers, and the step for each index of the axis."""
        codes, steps = codes_and_steps(values, axis, self.weight_bits)
        return codes.astype(np.int8), steps.astype(np.float32).ravel()

    def store_weights_as_codes(self, values: NDArray[Any]) -> None:
        axis = channel_axis(self.node.op_type, values.ndim, is_transposed=bool(self.node.attributes.get_int("transB")))
        codes, steps = self.weight_codes(values, axis)
        stored = {"weights": codes, "scales": steps, "zeros": np.zeros(steps.size, np.int8)}
        added = self.new_node("DequantizeLinear", "weights", [self.store(*pair) for pair in stored.items()], axis=axis)
        self.node.prepend(added)
        self.node.replace_input_with(1, added.outputs[0])

    def apply(self, ranges: NDArray[Any]) -> None:
        node = self.node
        for slot, factor in enumerate(node.inputs[:2]):
            assert factor
            constant = ir.convenience.get_const_tensor(factor) if slot else None
            if constant is not None and len(constant.shape) > 1:
                self.store_weights_as_codes(constant.numpy())
            else:
                node.prepend(added := self._pair(f"in{slot}", factor, *ranges[slot]))
                node.replace_input_with(slot, added[-1].outputs[0])
        result, readers = node.outputs[0], node.outputs[0].uses()
        if not result.is_graph_output():
            node.append(added := self._pair("result", result, *ranges[2]))
            for reader, slot in readers:
                reader.replace_input_with(slot, added[-1].outputs[0])
