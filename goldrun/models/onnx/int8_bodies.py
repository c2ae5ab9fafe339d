"""Quantises the products inside If and Loop, which ONNX Runtime's quantiser does not look into."""

import json
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import NDArray
from onnx_ir.passes.common import RemoveUnusedNodesPass

from goldrun.models.evaluation import evaluate
from goldrun.models.onnx import PRODUCTS
from goldrun.models.onnx.graph import OnnxGraph
from goldrun.models.onnx.inlining import open_up
from goldrun.models.onnx.node_quantiser import NodeQuantiser
from goldrun.models.onnx.routes import RouteFinder
from goldrun.models.onnx.unfolding import unfold
from goldrun.schemas.graphs import Node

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
        NodeQuantiser(node, weight_bits, symmetric).apply(ranges[str(node.name)])
    ir.save(RemoveUnusedNodesPass()(model).model, path)
    return len(reached), len(products) - len(reached)
