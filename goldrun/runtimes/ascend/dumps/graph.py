"""Reads the compiler's graph JSON, which says which of the framework's tensors each device tensor equals."""

import gzip
import json
import re
import zlib
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from goldrun.schemas.errors import InputError
from goldrun.schemas.tensors import RawTensor, Shape

MAX_GRAPH_BYTES = 1 << 30
#: This is the compiler's number for the mode `enable_hi_float_32_execution`.
_HF32_MODE = 0x40

#: A port is an operator's name, and the index of one of its outputs.
Port = tuple[str, int]


class GraphError(InputError):
    """A file is not a compiled graph."""


@dataclass(frozen=True)
class Output:
    dtype: str
    origin: Port | None
    #: These are the logical shape and the order of its axes.
    shape: Shape | None
    order: str | None
    #: The framework holds `origin` in this order of axes.
    origin_order: str | None


@dataclass(frozen=True)
class GraphOperator:
    id: int
    name: str
    type: str
    inputs: tuple[Port, ...]
    outputs: tuple[Output, ...]
    #: These were fused into it, with repeats. It is None if the compiler left it alone, and empty if it added it.
    fused: tuple[str, ...] | None
    #: It is one of several operators that together stand for the fused operators.
    is_part: bool
    l1_group: str | None
    #: It rounds float32 operands to HF32, which its tensors' types do not show.
    uses_hf32: bool = False

    @property
    def originals(self) -> tuple[str, ...]:
        return (self.name,) if self.fused is None else self.fused

    @property
    def is_adapter(self) -> bool:
        """Tells whether the compiler added it to change a tensor's type or layout. A model's own Cast is not one."""
        added = self.fused == () or (self.fused is None and self.name.startswith("trans_"))
        return self.type == "TransData" or (self.type == "Cast" and added)


@dataclass(frozen=True)
class Graph:
    #: These are the model's and its graphs' names.
    names: tuple[str, ...]
    operators: dict[str, GraphOperator]
    #: The NetOutput operators take these, apart from those in a control operator's branches.
    net_outputs: tuple[Port, ...]
    #: These are the framework's names for the model's outputs, in the compiled order, if it records them.
    output_names: tuple[str, ...] = ()
    compiler_version: str | None = None

    @cached_property
    def _uses(self) -> Counter[str]:
        return Counter(name for operator in self.operators.values() for name in set(operator.originals))

    def describe(self, port: Port) -> Output | None:
        outputs = self.operators[port[0]].outputs if port[0] in self.operators else ()
        return outputs[port[1]] if port[1] < len(outputs) else None

    def with_layout(self, raw: RawTensor, port: Port) -> RawTensor:
        """Returns the dumped tensor, with what the graph adds to its header."""
        output, packing = self.describe(port), raw.packing
        if output is None or packing is None:
            return raw
        return replace(
            raw, packing=replace(packing, shape=packing.shape or output.shape, order=output.order or packing.order)
        )

    def origin(self, port: Port) -> Port | None:
        """Returns the framework's operator and output that this device tensor equals."""
        inherited = None
        for _ in self.operators:  # A bound, in case the file has a cycle.
            operator, output = self.operators.get(port[0]), self.describe(port)
            if operator is None:
                break
            if not operator.is_adapter or port[1] >= len(operator.inputs):
                return (output and output.origin) or self._by_name(operator, port[1]) or inherited
            inherited = (output and output.origin) or inherited
            port = operator.inputs[port[1]]
        return inherited

    def _by_name(self, operator: GraphOperator, index: int) -> Port | None:
        if operator.fused is None:
            return operator.name, index
        alone = len(set(operator.fused)) == 1 and self._uses[operator.fused[0]] == 1
        return (operator.fused[0], index) if alone else None

    @cached_property
    def results(self) -> list[Port]:
        """Returns the model's outputs. Without a NetOutput, they are whatever no other operator takes."""
        if self.net_outputs:
            return list(self.net_outputs)
        operators = self.operators.values()
        taken = {name for operator in operators for name, _ in operator.inputs}
        ends = (operator for operator in operators if operator.name not in taken and operator.inputs)
        return [(operator.name, index) for operator in ends for index in range(len(operator.outputs))]


def _attributes(node: dict[str, Any]) -> dict[str, Any]:
    return {entry["key"]: entry.get("value", {}) for entry in node.get("attr", ())}


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{value!r:.40} is not text")
    return value


def _output(description: dict[str, Any], index: int) -> Output:
    attributes = _attributes(description)

    def value(key: str, kind: str) -> Any:
        return attributes.get(key, {}).get(kind)

    name, position = value("_datadump_origin_name", "s"), value("_datadump_origin_output_index", "i")
    shape = tuple(map(int, (value("origin_shape", "list") or {}).get("i", ())))
    order = _text(value("origin_format", "s") or "") or None
    return Output(
        description.get("dtype", ""),
        (_text(name), index if position is None else int(position)) if name else None,
        shape if shape and min(shape) >= 0 else None,
        order,
        _text(value("_datadump_origin_format", "s") or "") or order,
    )


def _port(text: str) -> Port:
    # On the last colon: names such as onnx::Gather_1 hold some of their own.
    name, colon, index = text.rpartition(":")
    return (name, int(index)) if colon else (text, 0)


def _operator(node: dict[str, Any]) -> GraphOperator:
    attributes = _attributes(node)
    fused = attributes.get("_datadump_original_op_names")
    ports = [_port(text) for text in node.get("input", ()) if text]
    return GraphOperator(
        id=int(node.get("id", 0)),
        name=_text(node["name"]),
        type=_text(node["type"]),
        inputs=tuple(port for port in ports if port[1] >= 0),
        outputs=tuple(_output(each, index) for index, each in enumerate(node.get("output_desc", ()))),
        fused=None if fused is None else tuple(filter(_text, fused.get("list", {}).get("s", ()))),
        is_part=bool(attributes.get("_datadump_is_multiop", {}).get("b")),
        l1_group=_text(attributes.get("_L1_fusion_sub_graph_no", {}).get("s", "")) or None,
        uses_hf32=int(attributes.get("_op_impl_mode_enum", {}).get("i", 0)) == _HF32_MODE,
    )


def read_graph(path: Path) -> Graph:
    """Reads the JSON of `atc --mode=1`, or AMCT's quantisation file, which has the same form. It may be gzipped."""
    advice = "Make it with `atc --mode=1 --om=model.om --json=model.json`."
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            content = b"" if path.stat().st_size > MAX_GRAPH_BYTES else file.read(MAX_GRAPH_BYTES)
        model = json.loads(content)
        graphs = model["graph"]
        names = [_text(each["name"]) for each in (model, *graphs) if "name" in each]
        operators = [_operator(node) for graph in graphs for node in graph.get("op", ())]
        branches = {name for graph in graphs for node in graph.get("op", ()) for name in node.get("subgraph_name", ())}
        outer = (node for graph in graphs if graph.get("name") not in branches for node in graph.get("op", ()))
        results = [port for node in outer if node["type"] == "NetOutput" for port in _operator(node).inputs]
        facts = _attributes(model)
        # Each is operator:index:tensor.
        listed = map(_text, facts.get("attr_model_out_nodes_name", {}).get("list", {}).get("s", ()))
        outputs = tuple(re.split(r":\d+:", text, maxsplit=1)[-1] for text in listed)
        version = _text(facts.get("atc_version", {}).get("s", "")) or None
    except (json.JSONDecodeError, UnicodeDecodeError, gzip.BadGzipFile, EOFError, zlib.error, RecursionError) as error:
        raise GraphError(f"{path}: not JSON of at most {MAX_GRAPH_BYTES >> 30} GB ({error}). {advice}") from error
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        problem = f"it lacks the key {error}" if isinstance(error, KeyError) else str(error)
        raise GraphError(f"{path}: not a compiled graph ({problem}). {advice}") from error
    if not operators:
        raise GraphError(f"{path}: lists no operators. {advice}")
    return Graph(tuple(names), {operator.name: operator for operator in operators}, tuple(results), outputs, version)
