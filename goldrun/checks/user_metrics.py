"""Loads and calls the user's own task metrics."""

import importlib
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from numpy.typing import NDArray

from goldrun.schemas.config.root import TaskConfig
from goldrun.schemas.errors import ConfigError, InputError, suggest
from goldrun.schemas.records import Score

#: A metric takes any of these, by name.
ARGUMENTS = ("outputs", "goldens", "inputs", "labels")

Samples = Sequence[Mapping[str, NDArray[Any]]]
_KEY = ("task", "metrics")


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))


def _import(name: str, folder: Path) -> ModuleType:
    """A file beside the config is read afresh: two configs may each have their own metrics.py."""
    path = folder / f"{name.replace('.', '/')}.py"
    with _importing_from(folder):
        if not path.is_file():
            return importlib.import_module(name)
        module = ModuleType(f"goldrun_metrics_{name}")
        module.__file__ = str(path)
        sys.modules[module.__name__] = module
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
        return module


def load_metric(target: str, task: TaskConfig) -> Callable[..., Any]:
    module_name, function_name = target.split(":")
    try:
        module = _import(module_name, task.folder)
    except Exception as error:  # It is the user's code.
        raise ConfigError(
            f"{module_name} cannot be imported from {task.folder}: {type(error).__name__}: {error}", key=_KEY
        ) from error
    functions = {name: value for name, value in vars(module).items() if callable(value)}
    if function_name not in functions:
        raise ConfigError(f"{module_name} has no {function_name!r}. {suggest(function_name, functions)}", key=_KEY)
    parameters = inspect.signature(functions[function_name]).parameters
    for name, parameter in parameters.items():
        required = parameter.default is parameter.empty and "VAR" not in parameter.kind.name
        if required and name not in ARGUMENTS:
            raise ConfigError(f"{target} takes {name!r}, which goldrun has not. {suggest(name, ARGUMENTS)}", key=_KEY)
        if required and name == "labels" and task.labels is None:
            raise ConfigError(f"{target} takes labels. Set task.labels.", key=_KEY)
    if "outputs" not in parameters:
        raise ConfigError(f"{target} must take an argument named `outputs`.", key=_KEY)
    return functions[function_name]  # type: ignore[no-any-return]


def evaluate(
    task: TaskConfig, outputs: Samples, goldens: Samples, inputs: Samples, labels: NDArray[Any] | None
) -> dict[str, Score]:
    """Each metric for the device's outputs, and again with the goldens in their place."""
    scores = {}
    for name, target in task.metrics.items():
        function = load_metric(target, task)
        wanted = inspect.signature(function).parameters
        values = []
        for side in (outputs, goldens):
            offered = dict(zip(ARGUMENTS, (side, goldens, inputs, labels), strict=True))
            try:
                with _importing_from(task.folder):
                    values.append(float(function(**{key: offered[key] for key in ARGUMENTS if key in wanted})))
            except Exception as error:  # It is the user's code.
                raise InputError(
                    f"The metric {target} did not give a number: {type(error).__name__}: {error}"
                ) from error
        scores[name] = Score(*values)
    return scores
