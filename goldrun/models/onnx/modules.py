"""Reads which PyTorch module each operator came from, out of what PyTorch's two exporters leave in an ONNX file.

The dynamo exporter writes metadata on every node. The older one only names nodes after the modules that were running.
Both are text that anybody may have written, so whatever does not have the expected form tells nothing.
"""

import re
from dataclasses import dataclass

import onnx
from onnx import NodeProto

from goldrun.models.onnx.scopes import Scope, Scopes, has_scoped_names, is_name, metadata, scope_of
from goldrun.models.onnx.walking import all_nodes, split_turns

_PREFIX = "pkg.torch.onnx."
_LIST = re.compile(r"\['[^'\\]*'(, '[^'\\]*')*\]")
_FRAME = re.compile(r'^ *File "([^"\n]*)", line (\d{1,9})\b', re.MULTILINE)
_TORCH_ITSELF = re.compile(r"-packages/torch/|(^|/)torch/(nn/|fx/|export/|onnx/|utils/|amp/|_|functional\.py)")


@dataclass(frozen=True)
class Origin:
    """Where in a PyTorch source an operator comes from. The fields mean what those of a Node do."""

    module: str | None = None
    module_type: str | None = None
    line: str | None = None


def _listed(node: NodeProto, key: str) -> list[str]:
    """Returns an entry for each module that was running, outermost first. The last entry is the operator's own."""
    text = metadata(node, _PREFIX + key)
    names = text[2:-2].split("', '")[:-1] if _LIST.fullmatch(text) else []
    return names if all(map(is_name, names)) else []


def _stack(node: NodeProto) -> list[tuple[str, str | None]]:
    """Returns the path and the class of each module that was running, outermost first."""
    paths = [split_turns(path)[0] for path in _listed(node, "name_scopes")]
    classes = [name.rpartition(".")[2] for name in _listed(node, "class_hierarchy")]
    if len(classes) != len(paths):
        classes = [""] * len(paths)
    stack = [(path, name if name.isidentifier() else None) for path, name in zip(paths, classes, strict=True)]
    # The exporter's tracer writes this where it lost track of the modules.
    return [] if any(path.startswith("_empty_nn_module_stack") for path in paths) else stack


def _line(node: NodeProto) -> str | None:
    for path, number in reversed(_FRAME.findall(metadata(node, _PREFIX + "stack_trace").replace("\\", "/"))):
        name = path.rpartition("/")[2]
        if name and is_name(name) and not name.startswith("<") and not _TORCH_ITSELF.search(path):
            return f"{name}:{number}"
    return None


class Origins:
    """It tells the origin of any node of a model that `open_up` has named."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._model = model
        self._scopes = Scopes(model) if has_scoped_names(model) else None
        self._modules: dict[Scope, str] = {}

    def of(self, node: NodeProto) -> Origin:
        if stack := _stack(node):
            return Origin(*stack[-1], _line(node))
        if self._scopes is None or (scope := scope_of(node)) is None:
            return Origin()
        if scope not in self._modules:
            self._modules[scope] = self._scopes.module(scope)
        return Origin(self._modules[scope])

    def module_types(self) -> dict[str, str]:
        """Returns the class of every module that has a known one, including those with no operator of their own."""
        return {path: name for node in all_nodes(self._model.graph) for path, name in _stack(node) if name}
