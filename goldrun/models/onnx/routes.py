"""Finds the branches that samples take, and their loops' turns. It runs as a program, since a loop may never end."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx
from onnx import NodeProto, numpy_helper

from goldrun.models.onnx.calls import Call, Dialect
from goldrun.models.onnx.implementations import Implementations
from goldrun.models.onnx.inlining import open_up
from goldrun.models.onnx.unfolding import Unfolder, body_of
from goldrun.models.onnx.walking import fed_as_declared, read_by
from goldrun.schemas.graphs import ReplayError
from goldrun.tensors.manifest import TensorFolder
from goldrun.tensors.npy import load

_COUNTER = "__turns"


def _counting(loop: NodeProto) -> NodeProto:
    """Returns the loop with a further result, which has an element for each turn."""
    copy = NodeProto.FromString(loop.SerializeToString())
    body = body_of(copy, "body")
    body.node.append(onnx.helper.make_node("Identity", [body.input[0].name], [f"{_COUNTER}_each"]))
    body.output.append(onnx.helper.make_tensor_value_info(f"{_COUNTER}_each", onnx.TensorProto.INT64, None))
    copy.output.append(_COUNTER)
    return copy


class RouteFinder:
    """It takes a model that `open_up` has named, and computes only what the decisions depend on."""

    def __init__(self, model: onnx.ModelProto, folder: Path) -> None:
        self._model, self._dialect, self._implementations = model, Dialect.of(model, folder), Implementations()
        self._weights = {tensor.name: tensor for tensor in model.graph.initializer}

    def route_of(self, inputs: Mapping[str, Any]) -> dict[str, int]:
        values, route = fed_as_declared(self._model.graph, inputs), dict[str, int]()

        def value(name: str) -> Any:
            if name in values:
                return values[name]
            stored = self._weights[name] if name in self._weights else unfolder.weights[name]
            return numpy_helper.to_array(
                onnx.TensorProto.FromString(stored.SerializeToString()), str(self._dialect.folder)
            )

        def run(node: NodeProto) -> None:
            call = Call.of(node, {name: value(name) for name in read_by(node)}, self._dialect)
            values.update(zip(filter(None, node.output), self._implementations.right(call, None)[0], strict=False))

        def compute(names: tuple[str, ...]) -> None:
            needed, nodes = set(names) - values.keys(), []
            for node in reversed(unfolder.nodes) if needed else ():
                if not needed.isdisjoint(node.output):
                    nodes.append(node)
                    needed.update(name for name in read_by(node) if name not in values)
            for node in reversed(nodes):
                run(node)

        def decide(node: NodeProto) -> int | None:
            try:
                compute((node.input[0],) if node.op_type == "If" else read_by(node))
                if node.op_type == "Loop":
                    run(_counting(node))
            except (ReplayError, KeyError):
                return None
            route[node.name] = int(value(node.input[0]).item()) if node.op_type == "If" else len(values.pop(_COUNTER))
            return route[node.name]

        unfolder = Unfolder(self._model, decide)
        unfolder.walk()
        return route


def main(path: Path, inputs: Path, samples: list[int], answer: Path) -> None:
    """Writes the decisions on which all the samples agree."""
    open_up(model := onnx.load(path, format="protobuf", load_external_data=False))
    finder, tensors = RouteFinder(model, path.parent), TensorFolder.read(inputs)
    first, *others = (finder.route_of({name: load(tensors.open(name, n)) for name in tensors.names}) for n in samples)
    answer.write_text(json.dumps({key: x for key, x in first.items() if all(each.get(key) == x for each in others)}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), json.loads(sys.argv[3]), Path(sys.argv[4]))
