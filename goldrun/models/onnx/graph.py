"""An ONNX model's graph. Its nodes run all together on ONNX Runtime, unoptimised, or one at a time."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import AttributeProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from goldrun.models.onnx import MODEL_FILE
from goldrun.models.onnx.calls import Call, Dialect, declared
from goldrun.models.onnx.implementations import Implementations, optimised
from goldrun.models.onnx.inlining import open_up
from goldrun.models.onnx.modules import Origin, Origins
from goldrun.models.onnx.on_host import host_loading, run_runner
from goldrun.models.onnx.review import Reviewer
from goldrun.models.onnx.sizes import find_sizes, sizes_node_by_node
from goldrun.models.onnx.variants import closest_variant
from goldrun.models.onnx.walking import (
    fed_as_declared,
    is_random,
    operator_name,
    output_suffixes,
    read_by,
    size_tensors,
    split_turns,
)
from goldrun.models.onnx.weightless import load_weightless, read_weight
from goldrun.models.recipe import recipe_of
from goldrun.runner.host import tensors_in
from goldrun.schemas.executions import Dump, Exported
from goldrun.schemas.graphs import Node, Piece, ReplayError, Review, Size, UnknownWork, Variant
from goldrun.schemas.records import Batch, RawDumps
from goldrun.tensors.names import matches

_SIMPLE = (AttributeProto.INT, AttributeProto.INTS, AttributeProto.STRING)


def _node(index: int, node: NodeProto, origin: Origin) -> Node:
    values = {each.name: helper.get_attribute_value(each) for each in node.attribute if each.type in _SIMPLE}
    return Node(
        index,
        split_turns(operator_name(node, index))[0],
        node.op_type,
        tuple(node.input),
        tuple(node.output),
        reads=read_by(node),
        attributes={name: x.decode(errors="replace") if isinstance(x, bytes) else x for name, x in values.items()},
        is_named=bool(node.name),
        is_standard=node.domain in ("", "ai.onnx"),
        is_random=is_random(node),
        module=origin.module,
        module_type=origin.module_type,
        line=origin.line,
    )


class OnnxGraph:
    """It parses the file only when something asks for its parts."""

    def __init__(
        self, path: Path, exports: tuple[Exported, Exported] | None = None, trust: Mapping[str, str] | None = None
    ) -> None:
        """Only a graph that knows its `exports`, the unfolded one and the whole one, can compute the goldens."""
        self._path, self._exports, self._trust = path, exports, dict(trust or {})
        self._implementations = Implementations()

    @cached_property
    def _model(self) -> onnx.ModelProto:
        open_up(model := load_weightless(self._path))
        return model

    @cached_property
    def _dialect(self) -> Dialect:
        return Dialect.of(self._model, self._path.parent)

    @cached_property
    def nodes(self) -> list[Node]:
        origins = Origins(self._model)
        return [_node(index, node, origins.of(node)) for index, node in enumerate(self._model.graph.node)]

    @cached_property
    def outputs(self) -> list[str]:
        return [value.name for value in self._model.graph.output]

    @cached_property
    def weights(self) -> dict[str, TensorProto]:
        return {tensor.name: tensor for tensor in self._model.graph.initializer}

    @cached_property
    def shape_tensors(self) -> set[str]:
        return size_tensors(self._model.graph)

    def weight(self, name: str) -> NDArray[Any]:
        return read_weight(self.weights[name], self._path.parent)

    def _with_values(self, name: str) -> TensorProto:
        is_apart = self.weights[name].external_data
        return numpy_helper.from_array(self.weight(name), name) if is_apart else self.weights[name]

    def feed(self, inputs: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        return fed_as_declared(self._model.graph, inputs)

    def sizes(self, feed: Mapping[str, NDArray[Any]], names: Collection[str]) -> dict[str, Size]:
        try:
            return find_sizes(self._path, feed, names)
        except UnknownWork:
            return sizes_node_by_node(self, self.feed(feed), names)

    def _dump(
        self, exported: Exported, request: Dump, further: Sequence[int], folder: Path, timeout_s: float, singly: bool
    ) -> RawDumps:
        recipe, batch = recipe_of(exported.build), request.batch
        wanted = tuple(exported.facts.tensors) if batch.tensors is None else batch.tensors
        tensors = list(dict.fromkeys(point.tensor for point in recipe.points_for(wanted).values()))
        asked = {
            **host_loading(exported, self._trust, folder, singly=singly),
            "mode": "dump",
            "inputs": str(request.inputs.folder),
            "tensors": tensors,
            "suffixes": output_suffixes(tensors),
            "dump_samples": batch.samples,
            "output_samples": list(further),
        }
        return recipe.as_source(tensors_in(folder, run_runner(asked, folder, timeout_s, singly=singly)), wanted)

    def compute(
        self, request: Dump, further_samples: Sequence[int], folder: Path, timeout_s: float, *, singly: bool = False
    ) -> RawDumps:
        """The unfolded export holds only for the samples that it was made for, so the whole one computes the rest."""
        assert self._exports
        unfolded, whole = self._exports
        if unfolded.path == whole.path or request.batch.tensors == ():
            return self._dump(whole, request, further_samples, folder, timeout_s, singly)
        dumps = self._dump(unfolded, request, (), folder, timeout_s, singly)
        if not further_samples:
            return dumps
        rest = self._dump(
            whole, replace(request, batch=Batch((), ())), further_samples, folder / "rest", timeout_s, singly
        )
        return replace(dumps, tensors=(*dumps.tensors, *rest.tensors))

    def _model_of(
        self, indices: Sequence[int], inputs: Sequence[ValueInfoProto], outputs: Sequence[ValueInfoProto]
    ) -> onnx.ModelProto:
        names = dict.fromkeys(name for index in indices for name in self.nodes[index].reads if name in self.weights)
        nodes, stored = [self._model.graph.node[index] for index in indices], list(map(self._with_values, names))
        return self._dialect.model_of(helper.make_graph(nodes, "piece", inputs, outputs, stored))

    def extract(self, piece: Piece, folder: Path, values: Mapping[str, NDArray[Any]]) -> Path:
        *inputs, output = (declared(name, values[name], with_shape=True) for name in (*piece.inputs, piece.tensor))
        onnx.save(self._model_of(piece.nodes, inputs, [output]), folder / MODEL_FILE)
        return folder / MODEL_FILE

    def fused(
        self, nodes: Sequence[Node], example: Mapping[str, Any], wanted: Sequence[str]
    ) -> Callable[[Mapping[str, Any]], dict[str, Any]]:
        if not all(isinstance(values, np.ndarray) for values in example.values()):
            raise ReplayError("Only tensors go into fused nodes.")
        inputs = [declared(name, values) for name, values in example.items()]
        return optimised(self._model_of([x.index for x in nodes], inputs, [ValueInfoProto(name=x) for x in wanted]))

    def _call(self, node: Node, values: Mapping[str, Any]) -> Call:
        return Call.of(self._model.graph.node[node.index], values, self._dialect)

    def _trusted(self, node: Node) -> str | None:
        named = (
            x for pattern, x in reversed(self._trust.items()) if matches(pattern, node.name) or pattern == node.op_type
        )
        return next(named, None)

    def run(self, node: Node, values: Mapping[str, Any], rounded_to: str | None = None) -> dict[str, Any]:
        own, names = self._model.graph.node[node.index], list(filter(None, node.outputs))
        if own.op_type == "Constant" and own.attribute[0].HasField("t"):
            return {names[0]: read_weight(own.attribute[0].t, self._path.parent)}
        try:
            results, _ = self._implementations.right(self._call(node, values), self._trusted(node), rounded_to)
            return dict(zip(names, results, strict=True))
        except (ReplayError, ValueError, AttributeError) as error:  # The last two mean a value that is no tensor.
            raise ReplayError(f"{node.name}: {error}") from error

    def review(self, feed: Mapping[str, NDArray[Any]]) -> tuple[Review, list[dict[str, Any]]]:
        return Reviewer(self, self._implementations, self._call, self._trusted).review(feed)

    def closest_variant(self, piece: Piece, values: Mapping[str, Any], actual: NDArray[Any]) -> Variant | None:
        nodes = {index: self._model.graph.node[index] for index in piece.nodes}
        stored = {name: self.weight(name) for node in nodes.values() for name in read_by(node) if name in self.weights}
        return closest_variant(nodes, {**stored, **values}, piece.tensor, actual, self._dialect)
