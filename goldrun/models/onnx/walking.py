"""Ways to walk an ONNX graph that the onnx package lacks."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import onnx
from onnx import GraphProto, NodeProto, TensorProto
from onnx.helper import tensor_dtype_to_np_dtype

_RANDOM = {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Multinomial", "Bernoulli"}
_TURNS = re.compile(r"(@\d+)+$")
_SIZE_ARITHMETIC = {
    "Gather", "Slice", "Cast", "Unsqueeze", "Squeeze", "Concat", "Reshape", "Identity",
    "Add", "Sub", "Mul", "Div", "Floor", "Ceil", "Round", "Min", "Max",
}  # fmt: skip


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def all_graphs(graph: GraphProto) -> Iterator[GraphProto]:
    """The graph, then the bodies of its If, Loop and Scan nodes at any depth."""
    yield graph
    for node in graph.node:
        for body in subgraphs(node):
            yield from all_graphs(body)


def all_nodes(graph: GraphProto) -> Iterator[NodeProto]:
    for each in all_graphs(graph):
        yield from each.node


def _initializers(graph: GraphProto) -> list[TensorProto]:
    return [*graph.initializer, *(sparse.values for sparse in graph.sparse_initializer)]


def defined_in(graph: GraphProto) -> list[str]:
    """Lists the tensors that a graph takes, stores or computes, without those of its nodes' bodies."""
    given = [value.name for value in graph.input] + [tensor.name for tensor in _initializers(graph)]
    return [*given, *(name for node in graph.node for name in node.output if name)]


def read_by(node: NodeProto) -> tuple[str, ...]:
    """Lists each tensor that a node needs once, including those that its bodies take from outside."""
    names = list(node.input)
    for body in subgraphs(node):
        own = set(defined_in(body))
        inner = (*(name for each in body.node for name in read_by(each)), *(value.name for value in body.output))
        names += (name for name in inner if name not in own)
    return tuple(dict.fromkeys(filter(None, names)))


def renamed(node: NodeProto, names: Mapping[str, str]) -> NodeProto:
    """Returns a copy in which tensors have other names, in its bodies too."""
    copy = NodeProto.FromString(node.SerializeToString())
    copy.input[:], copy.output[:] = ([names.get(name, name) for name in side] for side in (node.input, node.output))
    for body in subgraphs(copy):
        rename_in(body, names)
    return copy


def rename_in(graph: GraphProto, names: Mapping[str, str]) -> None:
    for value in (*graph.input, *graph.output, *graph.value_info):
        value.name = names.get(value.name, value.name)
    for tensor in _initializers(graph):
        tensor.name = names.get(tensor.name, tensor.name)
    for node in graph.node:
        node.CopyFrom(renamed(node, names))


def is_random(node: NodeProto) -> bool:
    return any(each.op_type in _RANDOM for each in (node, *(n for body in subgraphs(node) for n in all_nodes(body))))


def stored_tensors(model: onnx.ModelProto) -> Iterator[TensorProto]:
    """Every tensor that the model stores: initializers and attributes, in functions too."""
    functions = GraphProto(node=[node for function in model.functions for node in function.node])
    for graph in (*all_graphs(model.graph), *all_graphs(functions)):
        yield from graph.initializer
        for sparse in graph.sparse_initializer:
            yield from (sparse.values, sparse.indices)
        for node in graph.node:
            for attribute in node.attribute:
                if attribute.HasField("t"):
                    yield attribute.t
                yield from attribute.tensors


def constants(graph: GraphProto) -> dict[str, TensorProto]:
    """Initializers and the values of Constant nodes, by tensor name, at any depth."""
    found = {tensor.name: tensor for each in all_graphs(graph) for tensor in each.initializer}
    for node in all_nodes(graph):
        if node.op_type == "Constant" and node.attribute and node.attribute[0].HasField("t"):
            found[node.output[0]] = node.attribute[0].t
    return found


def consumers(graph: GraphProto) -> dict[str, list[tuple[NodeProto, int]]]:
    """For each tensor, the nodes that read it and the slot that they read it in, at any depth."""
    found = defaultdict(list)
    for node in all_nodes(graph):
        for slot, name in enumerate(node.input):
            if name:
                found[name].append((node, slot))
    return dict(found)


def fed_as_declared(graph: GraphProto, inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the inputs that the graph takes, in its types. An export may take float32 where its source took less."""
    types = {value.name: value.type.tensor_type.elem_type for value in graph.input if value.name in inputs}
    return {name: inputs[name].astype(tensor_dtype_to_np_dtype(kind), copy=False) for name, kind in types.items()}


def int_attribute(node: NodeProto, name: str, default: int) -> int:
    return next((attribute.i for attribute in node.attribute if attribute.name == name), default)


def operator_name(node: NodeProto, index: int) -> str:
    return node.name or f"{node.op_type}_{index}"


def split_turns(name: str) -> tuple[str, str]:
    """Splits a name of an unfolded model into the source's, and the marks of the loops' turns, such as `@3`."""
    marks = _TURNS.search(name)
    return (name[: marks.start()], marks[0]) if marks else (name, "")


def output_suffixes(tensors: Iterable[str]) -> dict[str, str]:
    """For each tensor, gives in hex what makes it an output when appended to a model's file.

    A device has no ONNX package to do that, and a large model need not be parsed for it.
    """
    outputs = ((name, GraphProto(output=[onnx.ValueInfoProto(name=name)])) for name in tensors)
    return {name: onnx.ModelProto(graph=graph).SerializeToString().hex() for name, graph in outputs}


def size_tensors(graph: GraphProto) -> set[str]:
    """Tensors that work out shapes. Compilers fold them at full precision; rounded, 2049 would be 2048."""
    fixed = constants(graph).keys()
    sizes: set[str] = set()
    for node in all_nodes(graph):
        # A table that is looked up by position holds no sizes, although its indices come from some.
        inputs = set(filter(None, node.input[:1] if node.op_type in ("Gather", "Slice", "Reshape") else node.input))
        arithmetic = node.op_type in _SIZE_ARITHMETIC and inputs & sizes and not inputs - sizes - fixed
        if node.op_type in ("Shape", "Size") or arithmetic:
            sizes.update(node.output)
    for name, readers in consumers(graph).items():
        if any(
            (name in fixed and node.output[0] in sizes) or (node.op_type in ("Resize", "Upsample") and slot)
            for node, slot in readers
        ):
            sizes.add(name)
    return sizes
