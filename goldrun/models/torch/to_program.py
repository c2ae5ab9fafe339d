"""Writes exported programs in the form that converters take: tensors in and tensors out, both by position."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.export.graph_signature import OutputKind, OutputSpec, TensorArgument
from torch.utils._pytree import tree_structure


def _return(program: Any, nodes: Sequence[torch.fx.Node]) -> None:
    """Makes these nodes the program's results. What it writes back into its buffers stays."""
    output, signature = program.graph.output_node(), program.graph_signature
    pairs = zip(signature.output_specs, output.args[0], strict=True)
    kept = [(spec, node) for spec, node in pairs if spec.kind is not OutputKind.USER_OUTPUT]
    kept += [(OutputSpec(OutputKind.USER_OUTPUT, TensorArgument(node.name), None), node) for node in nodes]
    signature.output_specs[:] = [spec for spec, _ in kept]
    output.args = (tuple(node for _, node in kept),)
    output.meta.pop("val", None)
    program.module_call_graph[0].signature.out_spec = tree_structure(tuple(range(len(nodes))))
    program.graph_module.recompile()


def _results(program: Any) -> list[torch.fx.Node]:
    pairs = zip(program.graph_signature.output_specs, program.graph.output_node().args[0], strict=True)
    return [x for spec, x in pairs if spec.kind is OutputKind.USER_OUTPUT and isinstance(spec.arg, TensorArgument)]


def write_flat(program: Any, given: Sequence[Any], path: Path) -> list[str]:
    """Returns the names of the tensors that it takes. `given` are its arguments, flattened.

    The program is changed. An argument that is no tensor is dropped, since the export has built its value in.
    """
    signature, nodes = program.graph_signature, {node.name: node for node in program.graph.nodes}
    taken = [spec for spec in signature.input_specs if spec.kind.name == "USER_INPUT"]
    for spec in (spec for spec in taken if not isinstance(spec.arg, TensorArgument)):
        signature.input_specs.remove(spec)
        program.graph.erase_node(nodes[spec.arg.name])
    names, call = [x.arg.name for x in taken if isinstance(x.arg, TensorArgument)], program.module_call_graph[0]
    call.signature.in_spec, call.signature.forward_arg_names = tree_structure((tuple(names), {})), names
    program._example_inputs = tuple(each for each in given if isinstance(each, torch.Tensor)), {}
    program._guards_code = []  # These name the arguments as they were nested.
    _return(program, _results(program))
    torch.export.save(program, path)
    return names


def _memory_of(node: torch.fx.Node) -> torch.fx.Node:
    """Follows views and writes in place back to the node that first held the memory."""
    while node.args and isinstance(node.args[0], torch.fx.Node):
        schema = getattr(node.target, "_schema", None)
        if schema and "dropout" not in schema.name and not any(each.alias_info for each in schema.returns):
            break
        node = node.args[0]
    return node


def _last_writes(places: Mapping[torch.fx.Node, int]) -> dict[torch.fx.Node, int]:
    writing = (node for node in places if getattr(getattr(node.target, "_schema", None), "is_mutable", False))
    return {_memory_of(node): places[node] for node in writing}


def write_tapped(source: Path, tapped: Sequence[str], path: Path) -> None:
    """Makes the nodes of these names further results. One that a later operator overwrites is copied first."""
    program: Any = torch.export.load(source)
    places = {node: place for place, node in enumerate(program.graph.nodes)}
    nodes, last_writes, taps = {node.name: node for node in places}, _last_writes(places), []
    for node in map(nodes.__getitem__, tapped):
        taps.append(node)
        if last_writes.get(_memory_of(node), 0) > places[node]:
            with program.graph.inserting_after(node):
                taps[-1] = program.graph.call_function(torch.ops.aten.clone.default, (node,))
            taps[-1].meta = dict(node.meta)
    _return(program, [*_results(program), *taps])
    torch.export.save(program, path)
