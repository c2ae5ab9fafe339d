"""Loads a model from any of its sources, at full precision."""

import importlib
import pickle
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch

from goldrun.models.torch.loaded import Loaded
from goldrun.models.torch.saved import load_program
from goldrun.schemas.config.fields import HUB_PREFIX, function_in
from goldrun.schemas.errors import InputError, suggest


def _from_function(folder: Path, module_name: str, function_name: str) -> Loaded:
    sys.path.insert(0, str(folder))
    if (folder / f"{module_name}.py").is_file():
        sys.modules.pop(module_name, None)  # The user's file wins over a module of that name, such as `code`.
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise
        others = sorted(path.stem for path in folder.glob("*.py"))
        raise InputError(f"{folder} has no module {module_name!r}. {suggest(module_name, others)}") from error
    if not hasattr(module, function_name):
        own = [name for name, each in vars(module).items() if getattr(each, "__module__", None) == module_name]
        raise InputError(f"{module_name} has no {function_name!r}. {suggest(function_name, own)}")
    found = getattr(module, function_name)
    model = found if isinstance(found, torch.nn.Module) else found()
    target = f"{module_name}:{function_name}"
    if isinstance(model, torch.jit.ScriptModule):
        raise InputError(f"{target} gives TorchScript, which PyTorch no longer exports. Return the Python module.")
    if not isinstance(model, torch.nn.Module):
        raise InputError(f"{target} gives a {type(model).__name__}. It must return the torch.nn.Module alone.")
    return Loaded(getattr(model, "_orig_mod", model).cpu())  # The attribute is torch.compile's.


@contextmanager
def _without_unpickling(source: str) -> Iterator[None]:
    """Stops any pickle from naming a class or function. PyTorch reads plain weights without that."""
    refused, is_active = list[str](), True

    def guard(event: str, arguments: tuple[str, ...]) -> None:
        if is_active and event == "pickle.find_class":
            refused.append(".".join(arguments))
            raise pickle.UnpicklingError(refused[-1])

    sys.addaudithook(guard)
    try:
        yield
    except Exception as error:  # PyTorch may have put another error in its place.
        if not (refused or isinstance(error, pickle.UnpicklingError)):
            raise
        what = f" ({refused[0]})" if refused else ""
        advice = "Save it again with plain tensors only, or load it in a module:function of your own."
        raise InputError(f"{source} holds pickled code{what}, which goldrun does not run. {advice}") from error
    finally:
        is_active = False


def load(source: str, *, trust_remote_code: bool) -> Loaded:
    """Weights that are drawn at random come out the same each time."""
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)
    if function := function_in(source):
        loaded = _from_function(*function)
    elif source.startswith(HUB_PREFIX) or Path(source).is_dir():
        from goldrun.models.torch.hub import load_pretrained

        loaded = load_pretrained(source, trust_remote_code=trust_remote_code)
    else:
        with _without_unpickling(source):
            return load_program(Path(source))
    for tensor in (*loaded.module.parameters(), *loaded.module.buffers()):
        if tensor.dtype in (torch.float16, torch.bfloat16):
            tensor.data = tensor.data.float()
    return loaded
