"""Hashes a loaded model: its weights, its modules' settings and its code."""

import ast
import hashlib
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import torch

from goldrun.models.torch.calls import as_array
from goldrun.system.hashing import digest_of, file_digest

_PLAIN = (bool, int, float, complex, str, bytes, type(None), torch.dtype, np.generic)
#: Settings are followed through so many objects.
_DEPTH = 5
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_LIBRARIES = ("torch", "goldrun")
#: Transformers keeps Python's own hash of its generation settings here, which differs in every process.
_SALTED = "_original_object_hash"


def _content(value: Any, depth: int = _DEPTH) -> Any:
    if isinstance(value, torch.Tensor | np.ndarray):
        array = np.ascontiguousarray(as_array(value) if isinstance(value, torch.Tensor) else value)
        return array.dtype.name, array.shape, hashlib.sha256(array.data).hexdigest()
    if isinstance(value, _PLAIN):
        return repr(value)
    if not depth or isinstance(value, torch.nn.Module | ModuleType | type):
        return getattr(value, "__qualname__", type(value).__qualname__)
    if isinstance(value, Mapping):
        return [(_content(key, 0), _content(each, depth - 1)) for key, each in value.items() if key != _SALTED]
    if isinstance(value, list | tuple):
        return [_content(each, depth - 1) for each in value]
    if isinstance(value, set | frozenset):
        return sorted(repr(_content(each, depth - 1)) for each in value)
    if isinstance(value, FunctionType):
        cells = [cell.cell_contents for cell in value.__closure__ or () if "empty" not in repr(cell)]
        return value.__qualname__, _content((cells, value.__defaults__), depth - 1)
    return type(value).__qualname__, _content(getattr(value, "__dict__", None), depth - 1)


def _imported_later(file: Path, folder: Path) -> Iterator[Path]:
    """Lists the user's files that a file imports anywhere, since a `forward` may do so only when it runs."""
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            package, level = getattr(node, "module", None) or "", getattr(node, "level", 0)
            base = file.parents[level - 1] if level else folder
            for name in (package, *(f"{package}.{each.name}" for each in node.names)):
                stem = base.joinpath(*name.split("."))
                yield from filter(Path.is_file, (stem.with_suffix(".py"), stem / "__init__.py"))


def _own_modules() -> dict[str, ModuleType]:
    """Finds the imported modules that are no installed package's."""
    found = {}
    for name, module in list(sys.modules.items()):
        file = vars(module).get("__file__") if isinstance(module, ModuleType) else None
        is_library = name.partition(".")[0] in _LIBRARIES or name.startswith("__")
        if (
            file
            and not is_library
            and file.endswith(".py")
            and Path(file).is_absolute()
            and not file.startswith(_INSTALLED)
        ):
            found[name] = module
    return found


def fingerprint(model: torch.nn.Module, folder: Path | None) -> str:
    """`folder` holds the user's code, if the model comes from a function."""
    own = _own_modules() if folder else {}
    files = {Path(str(module.__file__)) for module in own.values()}
    pending = list(files)
    while folder and pending:
        pending += (more := set(_imported_later(pending.pop(), folder)) - files)
        files |= more
    homes = {kind.__module__ for module in model.modules() for kind in type(module).__mro__}
    named = (getattr(sys.modules.get(name), "__file__", None) for name in homes if not name.startswith("torch."))
    files |= {Path(file) for file in named if file}
    settings = {
        name: {key: repr(each) for key, each in vars(module).items() if isinstance(each, _PLAIN) and key[:2] != "__"}
        for name, module in own.items()
    }
    modules = [(path, type(module).__qualname__, _content(vars(module))) for path, module in model.named_modules()]
    return digest_of(sorted(map(file_digest, files)), settings, modules)
