"""Reads a user's Python modules at the start of a run, and imports that version of them in another process."""

import ast
import importlib
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec, resolve_name, spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from goldrun.schemas.errors import InputError, suggest
from goldrun.schemas.plans import SourceFile


def _imported_by(source: SourceFile) -> Iterator[str]:
    """Yields every name that may be a module, those that a function imports when it runs too."""
    package = source.module if source.path.stem == "__init__" else source.module.rpartition(".")[0]
    with suppress(SyntaxError, ValueError, ImportError):  # Importing it will say what is wrong.
        for node in ast.walk(ast.parse(source.content)):
            if isinstance(node, ast.Import):
                yield from (each.name for each in node.names)
            elif isinstance(node, ast.ImportFrom):
                base = resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{base}.{each.name}" for each in node.names)


def read_modules(folder: Path, names: Iterable[str]) -> tuple[SourceFile, ...]:
    """Reads the named modules in a folder, and the modules there that those import."""
    found: dict[str, SourceFile | None] = {}
    pending = list(names)
    while pending:
        if not (module := pending.pop()) or module in found:
            continue
        stem = folder / module.replace(".", "/")
        path = next(filter(Path.is_file, (stem / "__init__.py", Path(f"{stem}.py"))), None)
        source = found[module] = SourceFile(module, path, path.read_bytes()) if path else None
        pending += [module.rpartition(".")[0], *(_imported_by(source) if source else ())]
    return tuple(filter(None, found.values()))


def in_words(error: BaseException) -> str:
    """Words an error that the user's code raised."""
    if isinstance(error, SystemExit):
        return f"it called sys.exit({error.code!r}). Put a script's last lines under `if __name__ == '__main__':`"
    return f"{type(error).__name__}: {error}"


class _FixedLoader(SourceFileLoader):
    """Runs a module's text from the start of the run, under the file's real name."""

    def __init__(self, name: str, source: SourceFile) -> None:
        super().__init__(name, str(source.path))
        self._content = source.content

    def get_code(self, fullname: str) -> CodeType:
        return compile(self._content, self.path, "exec")


class FixedModules(MetaPathFinder):
    """Making one changes how this process imports, so it belongs in a process that runs only the user's code."""

    def __init__(self, code: Sequence[SourceFile], search_path: Sequence[str]) -> None:
        """The first folder of `search_path` is the user's own."""
        self._sources, self._folder = {each.module: each for each in code}, search_path[0]
        sys.path[:] = search_path
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        source = self._sources.get(name)
        return spec_from_file_location(name, source.path, loader=_FixedLoader(name, source)) if source else None

    def _load(self, name: str) -> ModuleType:
        """The user's file wins over a module of the same name that is already imported, such as `statistics`."""
        known = getattr(sys.modules.get(name), "__loader__", None)
        if name not in self._sources or known is None or isinstance(known, _FixedLoader):
            return importlib.import_module(name)
        loader = _FixedLoader(alias := f"goldrun_metrics_{name}", self._sources[name])
        module = sys.modules[alias] = module_from_spec(ModuleSpec(alias, loader))
        module.__file__ = loader.path
        loader.exec_module(module)
        return module

    def function(self, module_name: str, name: str) -> Callable[..., Any]:
        try:
            module = self._load(module_name)
        except BaseException as error:  # It is the user's code.
            raise InputError(f"{module_name} cannot be imported from {self._folder}: {in_words(error)}") from error
        functions: dict[str, Callable[..., Any]] = {key: each for key, each in vars(module).items() if callable(each)}
        if name not in functions:
            raise InputError(f"{module_name} has no {name!r}. {suggest(name, functions)}")
        return functions[name]
