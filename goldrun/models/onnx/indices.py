"""Finds the integer inputs that index a table, so that seeded values stay inside it."""

from onnx import GraphProto, NodeProto, TensorProto, numpy_helper

from goldrun.models.onnx.walking import all_nodes, constants, consumers, int_attribute

#: These hand on the values of their first input unchanged.
_REARRANGING = {
    "Cast", "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Split",
    "Expand", "Tile", "Gather", "Pad",
}  # fmt: skip

#: The same, for any of their inputs.
_MERGING = {"Concat", "Where"}

#: For each operator that looks values up: the slot of the indices, and the slot of their table.
_LOOKUPS = {
    "Gather": {1: 0},
    "GatherBlockQuantized": {1: 0},
    "EmbedLayerNormalization": {0: 2, 1: 4},
    "QEmbedLayerNormalization": {0: 2, 1: 4},
}


class IndexLimits:
    def __init__(self, graph: GraphProto) -> None:
        self._constants = constants(graph)
        self._consumers = consumers(graph)
        self._producers = {name: node for node in all_nodes(graph) for name in node.output}

    def of(self, name: str) -> int | None:
        """The number of values from 0 up that every table indexed by this tensor accepts."""
        limits = []
        pending, seen = [(name, 0)], set()
        while pending:
            tensor, offset = pending.pop()
            if tensor in seen:
                continue
            seen.add(tensor)
            for node, slot in self._consumers.get(tensor, ()):
                if slot in _LOOKUPS.get(node.op_type, ()):
                    table = self._constant(node.input[_LOOKUPS[node.op_type][slot]])
                    if table is not None:
                        limits.append(table.dims[int_attribute(node, "axis", 0)] - offset)
                elif (slot == 0 and node.op_type in _REARRANGING) or node.op_type in _MERGING:
                    pending += [(output, offset) for output in node.output]
                elif node.op_type == "Add":
                    pending.append((node.output[0], offset + self._addend(node, 1 - slot)))
        return max(min(limits), 1) if limits else None

    def _constant(self, name: str) -> TensorProto | None:
        while name in self._producers and self._producers[name].op_type in (
            "Cast",
            "Identity",
            "DequantizeLinear",
        ):
            name = self._producers[name].input[0]
        return self._constants.get(name)

    def _addend(self, node: NodeProto, slot: int) -> int:
        tensor = self._constant(node.input[slot])
        if tensor is None or tensor.external_data or tensor.data_type not in (TensorProto.INT32, TensorProto.INT64):
            return 0
        return int(numpy_helper.to_array(tensor).max(initial=0))
