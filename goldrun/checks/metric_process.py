"""The program in which the user's metrics run, so that nothing they do can end, block or garble a run."""

import importlib
import inspect
import json
import os
import pickle
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, overload

from numpy.typing import NDArray

from goldrun.schemas.errors import InputError, suggest
from goldrun.schemas.plans import SourceFile
from goldrun.tensors.manifest import TensorFolder, operand

#: A metric takes any of these, by name.
ARGUMENTS = ("outputs", "goldens", "inputs", "labels")
_Sample = Mapping[str, NDArray[Any]]


class Samples(Sequence[_Sample]):
    """Reads a sample when it is asked for, so that a metric can stream over more than fits in memory."""

    def __init__(self, folder: TensorFolder, names: Sequence[str], count: int) -> None:
        self._folder, self._names, self._indices = folder, names, range(count)

    def __len__(self) -> int:
        return len(self._indices)

    @overload
    def __getitem__(self, index: int) -> _Sample: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[_Sample]: ...
    def __getitem__(self, index: int | slice) -> _Sample | Sequence[_Sample]:
        if isinstance(index, slice):
            return [self[each] for each in self._indices[index]]
        return {name: operand(self._folder, name, self._indices[index]).whole() for name in self._names}


@dataclass(frozen=True)
class MetricRequest:
    #: Each is `module:function`.
    targets: tuple[str, ...]
    code: tuple[SourceFile, ...]
    #: The first of these folders is the user's own.
    search_path: tuple[str, ...]
    has_labels: bool
    #: Without arguments, the functions are only loaded and checked.
    arguments: Mapping[str, Any] | None = None


class _FixedLoader(SourceFileLoader):
    """Runs a module's text from the start of the run, under the file's real name."""

    def __init__(self, name: str, source: SourceFile) -> None:
        super().__init__(name, str(source.path))
        self._content = source.content

    def get_code(self, fullname: str) -> CodeType:
        return compile(self._content, self.path, "exec")


class _FixedModules(MetaPathFinder):
    def __init__(self, code: Sequence[SourceFile]) -> None:
        self._sources = {each.module: each for each in code}

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        source = self._sources.get(name)
        return spec_from_file_location(name, source.path, loader=_FixedLoader(name, source)) if source else None

    def load(self, name: str) -> ModuleType:
        """The user's file wins over a module of the same name that is already imported, such as `statistics`."""
        known = getattr(sys.modules.get(name), "__loader__", None)
        if name not in self._sources or known is None or isinstance(known, _FixedLoader):
            return importlib.import_module(name)
        loader = _FixedLoader(alias := f"goldrun_metrics_{name}", self._sources[name])
        module = sys.modules[alias] = module_from_spec(ModuleSpec(alias, loader))
        module.__file__ = loader.path
        loader.exec_module(module)
        return module


def _in_words(error: BaseException) -> str:
    if isinstance(error, SystemExit):
        return f"it called sys.exit({error.code!r}). Put a script's last lines under `if __name__ == '__main__':`"
    return f"{type(error).__name__}: {error}"


def _load(target: str, modules: _FixedModules, request: MetricRequest) -> Callable[..., Any]:
    module_name, function_name = target.split(":")
    try:
        module = modules.load(module_name)
    except BaseException as error:  # It is the user's code.
        folder = request.search_path[0]
        raise InputError(f"{module_name} cannot be imported from {folder}: {_in_words(error)}") from error
    functions: dict[str, Callable[..., Any]] = {name: each for name, each in vars(module).items() if callable(each)}
    if function_name not in functions:
        raise InputError(f"{module_name} has no {function_name!r}. {suggest(function_name, functions)}")
    parameters = inspect.signature(functions[function_name]).parameters
    for name, parameter in parameters.items():
        required = parameter.default is parameter.empty and "VAR" not in parameter.kind.name
        if required and name not in ARGUMENTS:
            raise InputError(f"{target} takes {name!r}, which goldrun has not. {suggest(name, ARGUMENTS)}")
        if required and name == "labels" and not request.has_labels:
            raise InputError(f"{target} takes labels. Set task.labels.")
    if "outputs" not in parameters:
        raise InputError(f"{target} must take an argument named `outputs`.")
    return functions[function_name]


def _score(target: str, function: Callable[..., Any], arguments: Mapping[str, Any]) -> list[float]:
    """Computes the metric for the device's outputs, and again with the goldens in their place."""
    wanted = {name: arguments[name] for name in ARGUMENTS if name in inspect.signature(function).parameters}
    try:
        return [float(function(**wanted | {"outputs": arguments[side]})) for side in ("outputs", "goldens")]
    except BaseException as error:  # It is the user's code.
        why = f"it called sys.exit({error.code!r})" if isinstance(error, SystemExit) else _in_words(error)
        raise InputError(f"The metric {target} did not give a number: {why}") from error


def main() -> None:
    """Reads the file `request` in the folder that its argument names, and writes `answer` there."""
    folder = Path(sys.argv.pop())
    request: MetricRequest = pickle.loads((folder / "request").read_bytes())
    sys.path[:] = request.search_path
    sys.meta_path.insert(0, modules := _FixedModules(request.code))
    answer: dict[str, Any] = {"scores": {}}
    try:
        for target in request.targets:
            function = _load(target, modules, request)
            if request.arguments:
                answer["scores"][target] = _score(target, function, request.arguments)
    except InputError as error:
        answer = {"problem": str(error)}
    (folder / "answer").write_text(json.dumps(answer))
    print(end="", flush=True)
    os._exit(0)  # A thread that a metric left running would otherwise keep the process alive.
