"""Gathers an app's source files into a build folder."""

import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from goldrun.schemas.config.document import Key
from goldrun.schemas.errors import ConfigError
from goldrun.store.sources import require_path
from goldrun.system.hashing import file_digest
from goldrun.system.walking import files_below

#: These hold the absolute paths of another build.
_LEFT_OUT = ("__pycache__", "CMakeCache.txt", "CMakeFiles")
_COMPILED = (b"\x7fELF", b"!<ar")
_LONG_AGO_NS = 10**9


def list_sources(sources: Sequence[Path], key: Key, store: Path) -> dict[str, Path]:
    """Lists the source files by their paths in the build folder. Hidden folders and the store are left out."""

    def is_left_out(path: Path) -> bool:
        return path.name in _LEFT_OUT or (
            path.is_dir() and (path.name.startswith(".") or path.resolve() == store.resolve())
        )

    found: dict[str, Path] = {}
    for source in sources:
        is_folder = require_path(source, key).is_dir()
        for name, path in (tree_of(source, is_left_out) if is_folder else {source.name: source}).items():
            if found.setdefault(name, path) != path and path.is_file():
                raise ConfigError(f"{found[name]} and {path} would both be {name}. Rename one.", key=key)
    return dict(sorted(found.items()))


def identity_of(sources: dict[str, Path]) -> object:
    return [
        (name, path.is_file() and file_digest(path), bool(path.stat().st_mode & 0o100))
        for name, path in sources.items()
    ]


def copy_sources(sources: dict[str, Path], folder: Path) -> None:
    """Copies files with their times, but makes compiled ones look old so that they are built again."""
    for name, path in sources.items():
        target = folder / name
        (target if path.is_dir() else target.parent).mkdir(parents=True, exist_ok=True)
        if path.is_file():
            shutil.copyfile(path, target)
            target.chmod(0o755 if path.stat().st_mode & 0o100 else 0o644)
            with target.open("rb") as file:
                modified_ns = _LONG_AGO_NS if file.read(4) in _COMPILED else path.stat().st_mtime_ns
            os.utime(target, ns=(modified_ns, modified_ns))


def was_compiled_before(path: Path) -> bool:
    """Tells whether a compiled file came with the sources, and the build left it alone."""
    return path.stat().st_mtime_ns == _LONG_AGO_NS


def tree_of(folder: Path, skip: Callable[[Path], bool]) -> dict[str, Path]:
    """Lists a folder's files and its empty folders, by their relative paths."""
    paths = files_below(folder, skip, with_empty_folders=True)
    return {path.relative_to(folder).as_posix(): path for path in paths}
