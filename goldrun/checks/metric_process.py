"""The program in which the user's metrics run, so that nothing they do can end, block or garble a run."""

import inspect
import json
import os
import pickle
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, overload

from numpy.typing import NDArray

from goldrun.schemas.errors import InputError, suggest
from goldrun.schemas.plans import SourceFile
from goldrun.system.user_code import FixedModules, in_words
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


def _load(target: str, modules: FixedModules, request: MetricRequest) -> Callable[..., Any]:
    function = modules.function(*target.split(":"))
    parameters = inspect.signature(function).parameters
    for name, parameter in parameters.items():
        required = parameter.default is parameter.empty and "VAR" not in parameter.kind.name
        if required and name not in ARGUMENTS:
            raise InputError(
                f"{target} takes {name!r}, which goldrun does not pass to a metric. {suggest(name, ARGUMENTS)}"
            )
        if required and name == "labels" and not request.has_labels:
            raise InputError(f"{target} takes labels. Set task.labels to each sample's class.")
    if "outputs" not in parameters:
        raise InputError(f"{target} must take an argument named `outputs`.")
    return function


def _score(target: str, function: Callable[..., Any], arguments: Mapping[str, Any]) -> list[float]:
    """Computes the metric for the device's outputs, and again with the goldens in their place."""
    wanted = {name: arguments[name] for name in ARGUMENTS if name in inspect.signature(function).parameters}
    try:
        return [float(function(**wanted | {"outputs": arguments[side]})) for side in ("outputs", "goldens")]
    except BaseException as error:  # It is the user's code.
        why = f"it called sys.exit({error.code!r})" if isinstance(error, SystemExit) else in_words(error)
        raise InputError(f"The metric {target} did not give a number: {why}") from error


def main() -> None:
    """Reads the file `request` in the folder that its argument names, and writes `answer` there."""
    folder = Path(sys.argv.pop())
    request: MetricRequest = pickle.loads((folder / "request").read_bytes())
    modules = FixedModules(request.code, request.search_path)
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
