"""Reads module paths from the names that PyTorch's older exporter gives to nodes, such as `/layer1/layer1.0/Conv`."""

import re
from collections import defaultdict

import onnx
from onnx import NodeProto

from goldrun.models.onnx.inlining import CALL_KEY
from goldrun.models.onnx.walking import all_graphs, all_nodes

_LONGEST_NAME = 500
#: PyTorch wrote such a file, or one of the tools that quantise, optimise or merge its exports saved it again.
_PRODUCERS = ("pytorch", "onnx", "optimum")
_QUANTISERS = ("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear")
_FURTHER_CALL = re.compile(r"(.+)_([1-9]\d{0,8})")
#: `open_up` names a node of a branch or a loop after its owner, where its own name is missing or taken.
_OWNER_OF_A_NAMED_NODE = re.compile(r"^.*/(then_branch|else_branch|body)/(?=/)")
_IN_A_BODY = re.compile(r"(/(If|Loop|Scan)(_\d+)?)/(then_branch|else_branch|body)/.*")

#: These are the parts of a node's name between its slashes, without the last.
Scope = tuple[str, ...]


def is_name(text: str) -> bool:
    """A name is shown in terminals, so it must be short and free of control characters."""
    return len(text) <= _LONGEST_NAME and text.isprintable()


def metadata(node: NodeProto, key: str) -> str:
    # Protobuf hands over bytes where a field is not valid UTF-8.
    return next((each.value for each in node.metadata_props if each.key == key and isinstance(each.value, str)), "")


def scope_of(node: NodeProto) -> Scope | None:
    name = metadata(node, CALL_KEY) or node.name
    if not (isinstance(name, str) and is_name(name)):
        return None
    if not (name := _OWNER_OF_A_NAMED_NODE.sub("", name)).startswith("/"):
        return None
    parts = tuple(_IN_A_BODY.sub(r"\1", name).split("/")[1:-1])
    return parts if all(atom for part in parts for atom in part.split(".")) else None


def _path(scope: Scope) -> str:
    """A numbered child repeats its parent's name, so `/layer1/layer1.0/conv1` is `layer1.0.conv1`."""
    atoms: list[str] = []
    for parent, part in zip(("", *scope), scope, strict=False):
        added = part.removeprefix(f"{parent}.")
        atoms.append(added if added.replace(".", "").isdecimal() else part)
    return ".".join(atoms)


def has_scoped_names(model: onnx.ModelProto) -> bool:
    """Only the older exporter names a node's result after the node in this way."""
    if model.producer_name == "pytorch":
        return True
    is_resaved = not model.producer_name or str(model.producer_name).startswith(_PRODUCERS)
    return is_resaved and any(
        scope_of(node) is not None and any(str(name).startswith(f"{node.name}_output_") for name in node.output)
        for node in all_nodes(model.graph)
    )


class Scopes:
    """Turns the scopes in the older exporter's names into module paths.

    The names lose two things, which the weights' names often restore. They leave out a container that is never
    called, such as a ModuleDict. And `relu_1` may be a module of that name, or the second call of `relu`.
    """

    def __init__(self, model: onnx.ModelProto) -> None:
        stored = {str(tensor.name) for graph in all_graphs(model.graph) for tensor in graph.initializer}
        self._types = defaultdict[Scope, set[str]](set)
        self._weights = defaultdict[Scope, set[str]](set)
        # The exporter stores equal weights once, and a quantiser puts a node between a weight and its reader.
        weights = {name: name for name in stored}
        for node in all_nodes(model.graph):
            if node.op_type in ("Identity", "DequantizeLinear") and node.input and node.input[0] in weights:
                weights |= {
                    name: name if node.op_type == "Identity" else weights[node.input[0]] for name in node.output
                }
            elif (scope := scope_of(node)) is not None and node.op_type not in _QUANTISERS:
                self._types[scope].add(node.op_type)
                self._weights[scope].update(str(weights[name]) for name in node.input if name in weights)
        self._parents = {scope[:end] for scope in self._types for end in range(len(scope))}
        self._full = defaultdict[Scope, set[str]](set)
        for scope in self._types:
            self._learn_from_weights(scope)

    def _owner(self, scope: Scope, read_in: Scope) -> str | None:
        """Returns the module that a weight is named after, if `scope` can be a shortened form of its path."""
        atoms = _path(scope).split(".")
        for owner in sorted({name.rpartition(".")[0] for name in self._weights[read_in]}):
            remaining = iter(full := owner.split("."))
            if owner and full[-1] == atoms[-1] and all(atom in remaining for atom in atoms):
                return owner
        return None

    def _learn_from_weights(self, scope: Scope) -> None:
        owner = self._owner(scope, scope)
        while scope and owner:
            self._full[scope].add(owner)
            scope, atoms = scope[:-1], owner.split(".")[:-1]
            while atoms and scope and not f".{'.'.join(atoms)}".endswith(f".{scope[-1]}"):
                atoms.pop()
            owner = ".".join(atoms)

    def _first_call(self, scope: Scope) -> Scope:
        """Only the last part of a scope is numbered, and a further call does what the first did."""
        if not (numbered := _FURTHER_CALL.fullmatch(scope[-1])) or scope in self._parents or scope in self._full:
            return scope
        first = (*scope[:-1], numbered[1])
        is_numbered_in_turn = (
            numbered[2] == "1" or (*scope[:-1], f"{numbered[1]}_{int(numbered[2]) - 1}") in self._types
        )
        is_alike = self._types.get(first, set()) - {"Constant"} == self._types.get(scope, set()) - {"Constant"}
        # A module's own name is never a number with a suffix, and one with children cannot be mistaken for a leaf.
        is_certain = numbered[1].rpartition(".")[2].isdecimal() or first in self._parents
        return first if is_certain or (is_numbered_in_turn and is_alike) or self._owner(first, scope) else scope

    def module(self, scope: Scope) -> str:
        if not scope:
            return ""
        first = self._first_call(scope)
        if owner := self._owner(first, scope):
            return owner
        for end in range(len(first), 0, -1):
            if len(known := self._full.get(first[:end], set())) == 1:
                return next(iter(known)) + _path(first).removeprefix(_path(first[:end]))
        return _path(first)
