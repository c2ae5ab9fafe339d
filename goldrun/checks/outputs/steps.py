"""What a quantised model's own steps mean for its outputs."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from goldrun.models.evaluation import evaluate
from goldrun.models.network import MOVES, PRODUCTS, Network
from goldrun.schemas.graphs import Node, ReplayError
from goldrun.schemas.tensors import Quantisation
from goldrun.tensors.metrics import compare_arrays

#: This is the slot of the result's scale, which its zero point follows. Other QLinear operators have the two last.
_SCALE_SLOTS = {"QuantizeLinear": 1, "DequantizeLinear": 1, "QLinearConv": 6, "QGemm": 7, "QLinearConcat": 0}
_DRAWS_FOR_FEW_VALUES, _FEW = 6, 64


def _scale_slot(node: Node) -> int | None:
    slot = _SCALE_SLOTS.get(node.op_type, len(node.inputs) - 2 if node.op_type.startswith("QLinear") else None)
    return slot if slot is not None and slot < len(node.inputs) else None


def grid_of(network: Network, output: str, feed: Mapping[str, Any]) -> Quantisation | None:
    """Returns the grid of an output that is quantised, or has only just been dequantised."""
    node = network.source(output, MOVES | {"MaxPool"})
    is_dynamic = node and node.op_type == "DynamicQuantizeLinear" and output not in node.outputs[1:]
    if node is None or ((slot := _scale_slot(node)) is None and not is_dynamic):
        return None
    maker = network.source(node.inputs[0], MOVES | {"MaxPool"})
    if node.op_type == "DequantizeLinear" and (maker is None or maker.op_type == "Constant"):
        return None  # Codes that nothing has computed cannot be a step off.
    names = [name for name in (node.outputs[1:] if slot is None else node.inputs[slot : slot + 2]) if name]
    try:
        found = evaluate(network.graph, feed, names)
    except ReplayError:
        return None
    scale, zero_point = (*(np.ravel(found[name]) for name in names), np.zeros(1, int))[:2]
    if scale.size > 1 and (output not in node.outputs or "block_size" in node.attributes):
        return None
    return Quantisation(tuple(map(float, scale)), tuple(map(int, zero_point)), node.attributes.get("axis", 1))


def _rounds_inside(network: Network, node: Node) -> bool:
    """Tells whether a runtime may round the node's first input to int8, without showing that in the graph."""
    if not node.is_standard:
        return any(word in node.op_type for word in ("NBits", "DynamicQuantize", "QAttention"))
    weights = (
        network.source(node.inputs[1], MOVES | {"Cast", "Mul"})
        if node.op_type in PRODUCTS and node.inputs[1:]
        else None
    )
    data = network.source(node.inputs[0]) if weights else None
    return bool(weights and weights.op_type == "DequantizeLinear" and not (data and data.op_type == "DequantizeLinear"))


def reach_of_steps(network: Network, feed: Mapping[str, Any]) -> dict[str, float]:
    """Measures how far each output moves if every rounded activation may be a step off. Raises ReplayError."""
    graph, random = network.graph, np.random.default_rng(0)

    def step(node: Node, values: dict[str, Any]) -> dict[str, Any]:
        if node.outputs[0] in network.fixed:
            return graph.run(node, values)
        if _rounds_inside(network, node) and (data := values[node.inputs[0]]).dtype.kind == "f":
            noise = random.uniform(-1, 1, data.shape) * np.abs(data).max(initial=0) / 127
            values = values | {node.inputs[0]: (data + noise).astype(data.dtype)}
        results = graph.run(node, values)
        codes = results.get(node.outputs[0])
        is_rounded = _scale_slot(node) is not None or node.op_type == "DynamicQuantizeLinear"
        if is_rounded and isinstance(codes, np.ndarray) and codes.dtype.kind in "iu":
            moved, span = codes + random.integers(-1, 2, codes.shape), np.iinfo(codes.dtype)
            results[node.outputs[0]] = np.asarray(moved.clip(span.min, span.max), codes.dtype)
        return results

    found = evaluate(graph, feed, graph.outputs)
    right = {name: x for name, x in found.items() if isinstance(x, np.ndarray) and x.dtype.kind in "fiu"}
    reach = dict.fromkeys(right, 0.0)
    for _ in range(_DRAWS_FOR_FEW_VALUES if any(x.size < _FEW for x in right.values()) else 1):
        for name, values in evaluate(graph, feed, right, step).items():
            is_alike = values.shape == right[name].shape
            distance = compare_arrays(values, right[name]).relative_euclidean_distance if is_alike else np.inf
            reach[name] = max(reach[name], float(np.nan_to_num(distance, nan=np.inf)))
    return reach
