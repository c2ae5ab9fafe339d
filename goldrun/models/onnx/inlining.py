"""Brings a model to the form in which its insides can be named: no local functions, and no name used twice."""

from collections.abc import Iterator, Mapping

import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, helper

from goldrun.models.onnx.walking import all_graphs, defined_in, operator_name, rename_in, renamed, subgraphs

Functions = Mapping[tuple[str, str, str], FunctionProto]
#: Under this key, an inlined node's metadata has the name of the outermost call that it came from.
CALL_KEY = "goldrun.call"


def has_inner_graphs(model: onnx.ModelProto) -> bool:
    return bool(model.functions) or any(any(subgraphs(node)) for node in model.graph.node)


def _bind_attributes(node: NodeProto, given: Mapping[str, AttributeProto]) -> None:
    """Replaces each reference to an attribute of the function by the caller's value, or drops it."""
    for attribute in list(node.attribute):
        if (wanted := attribute.ref_attr_name) in given:
            own_name = attribute.name
            attribute.CopyFrom(given[wanted])
            attribute.name = own_name
        elif wanted:
            node.attribute.remove(attribute)
    for inner in (inner for body in subgraphs(node) for inner in body.node):
        _bind_attributes(inner, given)


def _with_metadata_of(call: NodeProto, node: NodeProto) -> NodeProto:
    """The call knows where in the source it was made, and the function's nodes do not."""
    del node.metadata_props[:]
    node.metadata_props.extend(call.metadata_props)
    if all(entry.key != CALL_KEY for entry in call.metadata_props):
        node.metadata_props.add(key=CALL_KEY, value=call.name)
    return node


def _body_of(call: NodeProto, function: FunctionProto) -> Iterator[NodeProto]:
    """Yields the function's nodes as this call runs them. They and their tensors are named after the call."""
    made = [name for node in function.node for name in node.output if name]
    bodies = (graph for node in function.node for body in subgraphs(node) for graph in all_graphs(body))
    names = {name: f"{call.name}/{name}" for name in (*made, *(name for body in bodies for name in defined_in(body)))}
    results = [(own, name) for own, name in zip(function.output, call.output, strict=False) if name]
    names |= {own: name for own, name in results if own in made}
    names |= dict.fromkeys(function.input, "") | dict(zip(function.input, call.input, strict=False))
    given = {each.name: each for each in (*function.attribute_proto, *call.attribute)}
    for index, node in enumerate(function.node):
        copy = renamed(node, names)
        copy.name = f"{call.name}/{operator_name(node, index)}"
        _bind_attributes(copy, given)
        yield _with_metadata_of(call, copy)
    for own, name in results:
        if names[own] != name:  # It hands on an input, or gives one result twice.
            yield _with_metadata_of(call, helper.make_node("Identity", [names[own]], [name], f"{call.name}/{name}"))


def _inline(graph: GraphProto, functions: Functions) -> None:
    def expanded(node: NodeProto) -> Iterator[NodeProto]:
        if function := functions.get((node.domain, node.op_type, node.overload)):
            for inner in _body_of(node, function):
                yield from expanded(inner)
            return
        for body in subgraphs(node):
            _inline(body, functions)
        yield node

    for index, node in enumerate(graph.node):
        node.name = operator_name(node, index)
    nodes = [NodeProto.FromString(each.SerializeToString()) for node in graph.node for each in expanded(node)]
    del graph.node[:]
    graph.node.extend(nodes)


def _name_apart(graph: GraphProto, operators: set[str], tensors: set[str], owner: str = "") -> None:
    """A name that is taken gets that of the branch or the loop before it."""
    clashes = {name: f"{owner}{name}" for name in defined_in(graph) if name in tensors}
    if clashes:
        rename_in(graph, clashes)
    tensors.update(defined_in(graph))
    for index, node in enumerate(graph.node):
        if not node.name or node.name in operators:
            node.name = f"{owner}{operator_name(node, index)}"
        while node.name in operators:
            node.name += f"_{index}"
        operators.add(node.name)
    for node in graph.node:
        for attribute in (each for each in node.attribute if each.HasField("g")):
            _name_apart(attribute.g, operators, tensors, f"{node.name}/{attribute.name}/")


def open_up(model: onnx.ModelProto) -> None:
    """Inlines the local functions, and gives every operator and tensor a name of its own, at any depth."""
    if not has_inner_graphs(model):
        return
    if model.functions:
        _inline(model.graph, {(each.domain, each.name, each.overload): each for each in model.functions})
        for entry in (entry for function in model.functions for entry in function.opset_import):
            if all(entry.domain != known.domain for known in model.opset_import):
                model.opset_import.append(entry)
        del model.functions[:]
    _name_apart(model.graph, set(), set())
