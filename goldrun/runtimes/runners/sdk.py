"""Finds a runtime's headers and libraries in the user's SDK."""

import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from goldrun.schemas.errors import ConfigError
from goldrun.store.cache import Cache
from goldrun.store.sources import require_path
from goldrun.system.elf import Binary, read_binary
from goldrun.system.hashing import file_digest

KEY = ("app", "sdk")
#: An SDK may be a whole sysroot. These must match the device's loader, so they are never taken from it.
_OF_THE_SYSTEM = re.compile(r"ld-|lib(c|m|dl|pthread|rt|log|android|EGL|GLESv\d)\.so")


@dataclass(frozen=True)
class CEngine:
    """What a runtime brings to the C runner."""

    #: Every C file in this folder is compiled with the runner.
    sources: Path
    #: This is the name of the runtime's library, without a version.
    library: str
    #: The runtime loads libraries that match these patterns while it runs.
    companions: tuple[str, ...] = ()
    #: The SDK must have this header, unless the engine can do without any.
    header: str | None = None


class Sdk:
    def __init__(self, path: Path, engine: CEngine, cache: Cache) -> None:
        self._path, self._engine, self._cache = path, engine, cache

    @cached_property
    def _root(self) -> Path:
        if require_path(self._path, KEY).is_dir():
            return self._path

        def unpack(folder: Path) -> None:
            try:
                with zipfile.ZipFile(self._path) as archive:
                    archive.extractall(folder)
            except zipfile.BadZipFile as error:
                problem = f"{self._path.name} is neither a folder nor an .aar. Unpack it, and name the folder."
                raise ConfigError(problem, key=KEY) from error

        return self._cache.get("sdk", file_digest(self._path), unpack).folder

    @cached_property
    def includes(self) -> list[Path]:
        tops, header = [self._root / name for name in ("include", "headers")], self._engine.header
        if not header:
            return [top for top in tops if top.is_dir()]
        if not (found := sorted(path for top in tops for path in top.rglob(header))):
            advice = "Use the runtime's C release or its .aar, since its Python package has no headers."
            raise ConfigError(f"{self._path} has no {header} in include/ or headers/. {advice}", key=KEY)
        return [found[0].parent]

    @cached_property
    def libraries(self) -> dict[Path, Binary]:
        """Lists the runtime's library for each processor that the SDK has it for."""
        name = self._engine.library
        paths = (path for depth in range(3) for path in sorted(self._root.glob(f"{'*/' * depth}{name}*")))
        if not (found := {path: binary for path in paths if path.is_file() and (binary := read_binary(path))}):
            raise ConfigError(f"{self._path} has no {name} in lib/ or jni/.", key=KEY)
        return found

    @property
    def identity(self) -> object:
        """It changes when a header does, or any library beside the runtime's."""
        files = [path for folder in self.includes for path in folder.rglob("*.h")]
        files += [path for library in self.libraries for path in library.parent.glob("*.so*") if path.is_file()]
        return [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in sorted(set(files))]

    def files_for(self, machine: str, compiler: str) -> dict[str, Path]:
        """Returns the libraries to deploy, by the names that they are loaded by. The runtime's own comes first."""
        main = next((path for path, binary in self.libraries.items() if binary.machine == machine), None)
        if not main:
            has = " and ".join(sorted({binary.machine for binary in self.libraries.values()}))
            problem = f"is for {has}, but {Path(compiler).name} builds for {machine}."
            raise ConfigError(f"{problem} Use an SDK and an app.toolchain.cc for the device's processor.", key=KEY)
        found: dict[str, Path] = {}

        def take(name: str, path: Path) -> None:
            if name not in found and not _OF_THE_SYSTEM.match(name) and path.is_file():
                found[name], binary = path, read_binary(path)
                for needed in binary.needs if binary else ():
                    take(needed, main.parent / needed)

        take(self.libraries[main].soname or main.name, main)
        for path in self._companions(main):
            take(path.name, path)
        return found

    def _companions(self, main: Path) -> Iterator[Path]:
        for pattern in self._engine.companions:
            yield from (path for path in sorted(main.parent.glob(pattern)) if path.resolve() != main.resolve())
