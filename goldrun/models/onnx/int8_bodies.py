"""Quantises the products inside If and Loop, which ONNX Runtime's quantiser does not look into."""

import json
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import NDArray
from onnx_ir.passes.common import RemoveUnusedNodesPass

from goldrun.models.evaluation import evaluate
from goldrun.models.onnx.graph import OnnxGraph
from goldrun.models.onnx.inlining import open_up
from goldrun.models.onnx.routes import RouteFinder
from goldrun.models.onnx.unfolding import unfold
from goldrun.schemas.graphs import Node

PRODUCTS = {"Conv", "ConvTranspose", "Gemm", "MatMul"}

#: By a product's name, these are the ranges of its two factors and of its result.
Ranges = dict[str, NDArray[Any]]


def _measure_ranges(path: Path, feeds: Iterable[Mapping[str, Any]]) -> Ranges:
    """Runs each sample along its own route. A product that no sample reaches has no range."""
    model = onnx.load(path, load_external_data=False)
    finder, ranges, graphs = RouteFinder(model, path.parent), Ranges(), dict[str, OnnxGraph]()
    for feed in feeds:
        route = finder.route_of(feed)
        if (key := json.dumps(route)) not in graphs:
            (flat := path.with_name("unfolded.onnx")).write_bytes(unfold(model, route).SerializeToString())
            graphs = {key: OnnxGraph(flat)}
        graph = graphs[key]

        def step(node: Node, values: dict[str, Any], graph: OnnxGraph = graph) -> dict[str, Any]:
            results = graph.run(node, values)
            if node.op_type in PRODUCTS and results[node.outputs[0]].dtype == np.float32:
                tensors = (values[node.inputs[0]], values[node.inputs[1]], results[node.outputs[0]])
                finite = [each[np.isfinite(each)] for each in tensors]
                seen = np.array([(-each.min(initial=0), each.max(initial=0)) for each in finite])
                ranges[node.name] = np.maximum(ranges.get(node.name, 0), seen)
            return results

        evaluate(graph, graph.feed(feed), graph.outputs, step)
    return ranges


@dataclass(frozen=True)
class _Quantiser:
    """Puts one product between pairs of QuantizeLinear and DequantizeLinear."""

    node: ir.Node
    weight_bits: int
    symmetric: bool

    def _stored(self, name: str, values: NDArray[Any]) -> ir.Value:
        assert self.node.graph is not None
        tensor = ir.tensor(values, name=f"{self.node.name}__{name}")
        value = ir.val(str(tensor.name), tensor.dtype, values.shape, const_value=tensor)
        self.node.graph.register_initializer(value)
        return value

    def _node(self, op_type: str, role: str, inputs: list[ir.Value], **attributes: Any) -> ir.Node:
        name = f"{self.node.name}__{role}_{op_type}"
        return ir.node(op_type, inputs, attributes, outputs=[ir.Value(name=f"{name}_out")], name=name)

    def _pair(self, role: str, value: ir.Value, below: float, above: float) -> list[ir.Node]:
        step = (max(below, above) / 127 if self.symmetric else (below + above) / 255) or 1.0
        zero = np.array(0, np.int8) if self.symmetric else np.array(round(below / step), np.uint8)
        grid = [self._stored(f"{role}_scale", np.array(step, np.float32)), self._stored(f"{role}_zero", zero)]
        codes = self._node("QuantizeLinear", role, [value, *grid])
        return [codes, self._node("DequantizeLinear", role, [codes.outputs[0], *grid])]

    def _weights(self, values: NDArray[Any]) -> list[ir.Node]:
        kind = self.node.op_type
        is_first = kind == "Conv" or (kind == "Gemm" and bool(self.node.attributes.get_int("transB")))
        axis = 0 if is_first else 1 if kind == "ConvTranspose" else values.ndim - 1
        largest = np.abs(values).max(tuple(each for each in range(values.ndim) if each != axis), keepdims=True)
        steps = np.where(largest > 0, largest / (2 ** (self.weight_bits - 1) - 1), 1).astype(np.float32)
        stored = {"weights": np.rint(values / steps).astype(np.int8), "scales": steps.ravel()}
        stored["zeros"] = np.zeros(steps.size, np.int8)
        return [self._node("DequantizeLinear", "weights", [self._stored(*pair) for pair in stored.items()], axis=axis)]

    def apply(self, ranges: NDArray[Any]) -> None:
        node = self.node
        for slot, factor in enumerate(node.inputs[:2]):
            assert factor
            constant = ir.convenience.get_const_tensor(factor) if slot else None
            is_weight = constant is not None and len(constant.shape) > 1
            added = (
                self._weights(constant.numpy())
                if constant and is_weight
                else self._pair(f"in{slot}", factor, *ranges[slot])
            )
            node.prepend(added)
            node.replace_input_with(slot, added[-1].outputs[0])
        result, readers = node.outputs[0], node.outputs[0].uses()
        if not result.is_graph_output():
            node.append(added := self._pair("result", result, *ranges[2]))
            for reader, slot in readers:
                reader.replace_input_with(slot, added[-1].outputs[0])


def quantise_bodies(
    path: Path, feeds: Iterable[Mapping[str, Any]], kept: Collection[str], weight_bits: int, *, symmetric: bool
) -> tuple[int, int]:
    """Rewrites the file. Returns how many products inside bodies it quantised, and how many no sample reached."""
    open_up(proto := onnx.load(path, load_external_data=False))
    ir.external_data.set_base_dir((model := ir.from_proto(proto)).graph, path.parent)
    inner = (node for node in model.graph.all_nodes() if node.graph is not model.graph and node.op_type in PRODUCTS)
    products = [node for node in inner if node.outputs[0].name not in kept]
    if not products:
        return 0, 0
    path.write_bytes(proto.SerializeToString())
    ranges = _measure_ranges(path, feeds)
    reached = [node for node in products if node.name in ranges]
    for node in reached:
        _Quantiser(node, weight_bits, symmetric).apply(ranges[str(node.name)])
    ir.save(RemoveUnusedNodesPass()(model).model, path)
    return len(reached), len(products) - len(reached)
