"""Loads a program that `torch.export.save` wrote."""

import importlib
import inspect
import re
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_unflatten

from goldrun.models.torch.loaded import Loaded
from goldrun.models.torch.places import Scope, Whereabouts
from goldrun.schemas.errors import InputError
from goldrun.schemas.tensors import TensorSpec

_FRAME = re.compile(r'File "([^"]+)", line (\d+)')
_SAVE = "Save it with torch.export.save, or name a module:function that builds the model and loads its weights."

#: It is shown the name and the result of each node.
NodeWatch = Callable[[str, Any], None]


def line_of(node: torch.fx.Node) -> str | None:
    frames = reversed(_FRAME.findall(node.meta.get("stack_trace") or ""))
    return next((f"{Path(file).name}:{number}" for file, number in frames if "/torch/" not in file), None)


def modules_of(node: torch.fx.Node) -> dict[str, tuple[str, str]]:
    """Gives the path and class of each call of a module that a node lies in, from the model itself inwards."""
    stack = node.meta.get("nn_module_stack") or {}
    return {call: (path, str(kind).rpartition(".")[2]) for call, (path, kind) in stack.items()}


class _Follower(torch.fx.Interpreter):
    """A program is flat, and each node says which modules it came from."""

    def __init__(self, module: torch.fx.GraphModule, where: Whereabouts, watches: Sequence[NodeWatch]) -> None:
        super().__init__(module)
        self._watches = watches
        self._where, self._scopes, self.extra_traceback = where, dict[str, Scope](), False

    def run_node(self, node: torch.fx.Node) -> Any:
        calls = {call: each for call, each in modules_of(node).items() if each[0]}
        self._where.scopes[1:] = [self._scopes.setdefault(call, Scope(*each)) for call, each in calls.items()]
        self._where.given_line = line_of(node)
        returned = super().run_node(node)
        if "dropout" in str(node.target):
            self._where.on_return(returned)
        for watch in self._watches:
            watch(node.name, returned)
        return returned


def _spec(name: str, example: torch.Tensor, symbols: dict[str, str]) -> TensorSpec:
    shape = tuple(
        size if isinstance(size, int) else symbols.setdefault(str(size), f"{name}_axis{axis}")
        for axis, size in enumerate(example.shape)
    )
    sizes: Sequence[Any] = example.shape
    usual = tuple(size if isinstance(size, int) else size.node.hint or 2 for size in sizes)
    return TensorSpec(name, str(example.dtype).removeprefix("torch."), shape, usual_shape=usual)


class SavedProgram(Loaded):
    def __init__(self, program: torch.export.ExportedProgram) -> None:
        self._program, self._watches, symbols = program, list[NodeWatch](), dict[str, str]()
        self._given = [each.arg for each in program.graph_signature.input_specs if each.kind.name == "USER_INPUT"]
        examples = {node.name: node.meta.get("val") for node in program.graph.nodes}
        tensors = {x.name: each for x in self._given if isinstance(each := examples[x.name], torch.Tensor)}
        super().__init__(program.module(check_guards=False), [_spec(*each, symbols) for each in tensors.items()])
        roots = (kind for node in program.graph.nodes for path, kind in modules_of(node).values() if not path)
        self.root_type = next(roots, "Module")
        for module in self.module.modules():
            module.training = False  # The flag means nothing here, since the mode is part of the operators.

    @property
    def parameters(self) -> list[inspect.Parameter]:
        return [inspect.Parameter(each.name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for each in self.known]

    def _flat(self, feed: Mapping[str, torch.Tensor]) -> list[Any]:
        return [feed[each.name] if each.name in feed else getattr(each, "value", None) for each in self._given]

    def arguments(self, feed: Mapping[str, torch.Tensor]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        args, kwargs = tree_unflatten(self._flat(feed), self._program.call_spec.in_spec)
        return args, kwargs

    @contextmanager
    def watching(self, watch: NodeWatch) -> Iterator[None]:
        """Inside it, `run_followed` shows each node to the watch."""
        self._watches.append(watch)
        try:
            yield
        finally:
            self._watches.remove(watch)

    def run_followed(self, feed: Mapping[str, torch.Tensor], where: Whereabouts) -> Any:
        assert isinstance(self.module, torch.fx.GraphModule)
        flat = _Follower(self.module, where, self._watches).run(*self._flat(feed), enable_io_processing=False)
        return tree_unflatten(list(flat), self._program.call_spec.out_spec)

    def exported(self, feed: Mapping[str, torch.Tensor], varying: Mapping[str, Sequence[int]]) -> Any:
        return self._program


def load_program(path: Path) -> SavedProgram:
    try:
        with zipfile.ZipFile(path) as archive:
            graphs = [name for name in archive.namelist() if re.search(r"(^|/)models/[^/]+\.json$", name)]
            uses_transformers = any(b"transformers.modeling_outputs" in archive.read(name) for name in graphs)
    except zipfile.BadZipFile:
        graphs = []
    if not graphs:
        raise InputError(f"{path} is not an exported program, or is cut short. {_SAVE}")
    if uses_transformers:  # Importing it registers the classes that the program returns.
        importlib.import_module("transformers.modeling_outputs")
    with path.open("rb") as file:
        return SavedProgram(torch.export.load(file))
