"""Replaces each If by the branch that it takes, and each Loop by its turns, so that their tensors can be seen."""

import math
import os
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from goldrun.models.onnx.inlining import open_up
from goldrun.models.onnx.walking import all_graphs, all_nodes, renamed, split_turns, subgraphs
from goldrun.models.recipe import RECIPE_FILE, DumpPoint, Recipe

#: A loop stays folded if its turns would take the model past this many further nodes.
MOST_UNROLLED_NODES = 5000
_BYTES_PER_NODE = 100_000
#: This is in the names of the rows that a loop stacks into a result.
_ROW = "__row_"

#: It gives an If's condition as 0 or 1, or a Loop's number of turns. None leaves the node as it is.
Decide = Callable[[NodeProto], int | None]


def body_of(node: NodeProto, name: str) -> GraphProto:
    graph: GraphProto = next(each.g for each in node.attribute if each.name == name)
    return graph


def _must_be_copied(weight: TensorProto) -> bool:
    """On x86 without VNNI, ONNX Runtime rewrites an int8 weight once for each reader, and fails at the second."""
    return weight.data_type == TensorProto.INT8


def _size_of(body: GraphProto) -> int:
    """Counts a body's nodes, and the weights that each turn must copy as so many more."""
    copied = (tensor for graph in all_graphs(body) for tensor in graph.initializer if _must_be_copied(tensor))
    return sum(1 for _ in all_nodes(body)) + sum(math.prod(tensor.dims) for tensor in copied) // _BYTES_PER_NODE


def _can_hand_on(node: NodeProto, opset: int) -> bool:
    """Identity takes only tensors before opset 16."""
    kinds = {value.type.WhichOneof("value") for body in subgraphs(node) for value in body.output}
    return opset >= 16 or kinds <= {"tensor_type", None}


class Unfolder:
    """It takes a model that `open_up` has named. Whatever a loop's turn makes gets a mark, such as `@3`."""

    def __init__(self, model: onnx.ModelProto, decide: Decide) -> None:
        self._model, self._decide = model, decide
        self._opset = next((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), 1)
        self._room = MOST_UNROLLED_NODES
        self._constants: set[str] = set()
        self.nodes: list[NodeProto] = []
        #: These are the weights that the bodies and the unfolding add to the model's own.
        self.weights: dict[str, TensorProto] = {}

    def _store(self, name: str, value: object, dtype: type) -> str:
        self.weights[name] = numpy_helper.from_array(np.array(value, dtype), name)
        return name

    def _hand_on(self, owner: NodeProto, slot: int, op_type: str, sources: list[str], **attributes: int) -> None:
        if slot < len(owner.output) and owner.output[slot]:
            name = f"{owner.name}@{slot}" if slot else owner.name
            self.nodes.append(helper.make_node(op_type, sources, [owner.output[slot]], name, **attributes))  # type: ignore[arg-type]

    def _run_body(self, body: GraphProto, given: Mapping[str, str], marks: str) -> list[str]:
        """Adds the body's nodes, and returns the names of its results."""
        # A constant is the same in every turn, and may be a large weight.
        made = [name for node in body.node if node.op_type != "Constant" for name in node.output if name]
        names = {**given, **{name: name + marks for name in made}}
        for tensor in body.initializer:
            if marks and _must_be_copied(tensor):
                tensor = TensorProto.FromString(tensor.SerializeToString())
                names[tensor.name] = tensor.name + marks
                tensor.name += marks
            self.weights[tensor.name] = tensor
        self._add((renamed(node, names) for node in body.node), marks)
        return [names.get(value.name, value.name) for value in body.output]

    def _stack(self, loop: NodeProto, slot: int, turns: list[str]) -> None:
        rows = [f"{loop.name}{_ROW}{slot}@{turn}" for turn in range(len(turns))]
        axes = [self._store("__first_axis", [0], np.int64)] if self._opset >= 13 else []
        for name, row in zip(turns, rows, strict=True):
            self.nodes.append(helper.make_node("Unsqueeze", [name, *axes], [row], row, axes=None if axes else [0]))
        self._hand_on(loop, slot, "Concat", rows, axis=0)

    def _unroll(self, loop: NodeProto, turns: int, marks: str) -> None:
        body = body_of(loop, "body")
        counter, condition, *carried = body.input
        ones = [[1] * len(value.type.tensor_type.shape.dim) for value in (counter, condition)]
        state, stacked = list(loop.input[2:]), list[list[str]]()
        for turn in range(turns):
            own = f"{marks}@{turn}"
            given = {value.name: name for value, name in zip(carried, state, strict=True)}
            given[counter.name] = self._store(counter.name + own, np.full(ones[0], turn), np.int64)
            given[condition.name] = self._store(condition.name + own, np.ones(ones[1]), np.bool_)
            _, *results = self._run_body(body, given, own)
            state = results[: len(carried)]
            stacked.append(results[len(carried) :])
        for slot, name in enumerate(state):
            self._hand_on(loop, slot, "Identity", [name])
        for slot, names in enumerate(zip(*stacked, strict=True), len(state)):
            self._stack(loop, slot, list(names))

    def _add(self, nodes: Iterable[NodeProto], marks: str) -> None:
        for node in nodes:
            if node.op_type == "Constant":
                if node.output[0] not in self._constants:
                    self._constants.add(node.output[0])
                    self.nodes.append(node)
                continue
            node.name += marks
            can_open = node.op_type in ("If", "Loop") and _can_hand_on(node, self._opset)
            choice = self._decide(node) if can_open else None
            if node.op_type == "If" and choice is not None:
                results = self._run_body(body_of(node, "then_branch" if choice else "else_branch"), {}, marks)
                for slot, name in enumerate(results):
                    self._hand_on(node, slot, "Identity", [name])
            elif choice and (size := choice * _size_of(body_of(node, "body"))) <= self._room:
                self._room -= size
                self._unroll(node, choice, marks)
            else:
                self.nodes.append(node)

    def walk(self) -> None:
        """Fills `nodes` and `weights`. When it asks for a decision, they hold all that comes before that node."""
        self._add(self._model.graph.node, "")

    def unfolded(self) -> onnx.ModelProto:
        self.walk()
        source = self._model.graph
        weights = [*source.initializer, *self.weights.values()]
        graph = helper.make_graph(self.nodes, source.name, source.input, source.output, weights)
        graph.sparse_initializer.extend(source.sparse_initializer)
        return helper.make_model(
            graph,
            opset_imports=self._model.opset_import,
            ir_version=max(self._model.ir_version, 7),
            producer_name=self._model.producer_name,
        )


def unfold(model: onnx.ModelProto, route: Mapping[str, int]) -> onnx.ModelProto:
    """The `route` has a decision for each If and Loop that is to be opened, by its name in the unfolded model."""
    return Unfolder(model, lambda node: route.get(node.name)).unfolded()


def write_unfolded(source: Path, recipe: Recipe, route: Mapping[str, int], folder: Path) -> None:
    """Writes an export's unfolded form, with a recipe that has each turn's tensors. It shares the weight files."""
    shutil.copytree(
        source.parent, folder, copy_function=os.link, ignore=shutil.ignore_patterns(source.name, RECIPE_FILE)
    )
    open_up(model := onnx.load(source, format="protobuf", load_external_data=False))
    model, standing_for = unfold(model, route), defaultdict[str, list[str]](list)
    for name, point in recipe.points.items():
        standing_for[point.tensor].append(name)
    points = {name: recipe.points[name] for name in recipe.outputs}
    for tensor in (name for node in model.graph.node for name in node.output):
        stem, marks = (tensor, "") if tensor in standing_for else split_turns(tensor)
        points |= {name + marks: replace(recipe.points[name], tensor=tensor) for name in standing_for.get(stem, ())}
        if _ROW in tensor:
            points[tensor] = DumpPoint(tensor)
    (folder / source.name).write_bytes(model.SerializeToString())
    replace(recipe, points=points).write(folder)
