"""Compiles the C runner against the user's SDK, and starts it on a device."""

import json
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from goldrun.devices.kinds import compilers_for
from goldrun.runner.host import C_SOURCES, REQUEST_FILE
from goldrun.runtimes.compiler_versions import require_compiler
from goldrun.runtimes.runners.sdk import CEngine, Sdk
from goldrun.schemas.config.apps import ModelAppConfig
from goldrun.schemas.config.devices import DeviceConfig
from goldrun.schemas.errors import BuildError
from goldrun.schemas.interfaces import Site
from goldrun.store.cache import Cache
from goldrun.system.elf import read_binary
from goldrun.system.hashing import file_digest
from goldrun.system.locks import host_work
from goldrun.system.process import run_process
from goldrun.system.progress import log

PROGRAM, _FACTS_FILE = "goldrun-runner", "facts.json"
_FLAGS = ("-std=gnu11", "-O2", "-D_GNU_SOURCE", "-pthread")
#: The library's own needs are the device's to meet, and the toolchain may not have them.
_LINKING = ("-Wl,-rpath,$ORIGIN/lib", "-Wl,--allow-shlib-undefined", "-lm", "-ldl")
#: A runtime looks for its accelerators' libraries by name, which the program's own search path does not cover.
_WITH_LIBRARIES = 'export GOLDRUN_LIBRARIES="$0" LD_LIBRARY_PATH="$0${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"; exec "$@"'


class CRunner:
    is_compiled = True

    def __init__(self, engine: CEngine, app: ModelAppConfig, device: DeviceConfig, cache: Cache) -> None:
        assert app.sdk
        self._engine, self._app, self._device, self._cache = engine, app, device, cache
        self._sdk = Sdk(app.sdk, engine, cache)

    def check(self) -> None:
        _ = self._sdk.libraries, self._sdk.includes

    def _compile(self, cc: str, arguments: Sequence[object], folder: Path) -> None:
        command = [cc, *_FLAGS, *self._app.toolchain.flags, *map(str, arguments)]
        result = run_process(command, cwd=folder, timeout_s=self._app.build_timeout_s)
        if result.exit_code:
            problem = f"Compiling the C runner with {Path(cc).name} {result.complaint()}"
            advice = "app.toolchain and app.sdk must both be for the device's processor and system."
            raise BuildError(f"{problem}\n{advice}").with_log("runner", result.output)

    def _machine_of(self, cc: str) -> str:
        with tempfile.TemporaryDirectory(prefix="goldrun-build-") as scratch:
            Path(scratch, "empty.c").write_text("int main(void) { return 0; }\n")
            self._compile(cc, ["-c", "empty.c", "-fno-lto"], Path(scratch))
            binary = read_binary(Path(scratch, "empty.o"))
        if not binary:
            raise BuildError(f"{cc} does not build for Linux or Android. Set app.toolchain.cc.")
        return binary.machine

    @cached_property
    def folder(self) -> Path:
        """It holds the program, and in lib/ the runtime's libraries."""
        cc = self._app.toolchain.cc or compilers_for(self._device).cc or "cc"
        version, folders = require_compiler(cc, None), (C_SOURCES, self._engine.sources)
        sources = [path for folder in folders for path in sorted(folder.glob("*.[ch]"))]

        def make(folder: Path) -> None:
            log.info("compiling the C runner")
            libraries = self._sdk.files_for(self._machine_of(cc), cc)
            (folder / "lib").mkdir()
            for name, path in libraries.items():
                shutil.copyfile(path, folder / "lib" / name)
            main = next(iter(libraries))
            includes = [f"-I{each}" for each in (C_SOURCES, *self._sdk.includes)]
            units = [path for path in sources if path.suffix == ".c"]
            self._compile(cc, [*includes, *units, "-o", PROGRAM, "-Llib", f"-l:{main}", *_LINKING], folder)
            facts = {"runner": "C", "compiler": version, "library": f"{main} {file_digest(libraries[main])[:12]}"}
            (folder / _FACTS_FILE).write_text(json.dumps(facts))

        key = (cc, version, _FLAGS, self._app.toolchain.flags, list(map(file_digest, sources)), self._sdk.identity)
        with host_work():
            return self._cache.get("runner", key, make).folder

    def prepare(self) -> None:
        _ = self.folder

    def facts(self) -> dict[str, str]:
        facts: dict[str, str] = json.loads((self.folder / _FACTS_FILE).read_bytes())
        return facts

    def files(self, request: Mapping[str, Any]) -> dict[str, bytes]:
        return {REQUEST_FILE: json.dumps(request).encode()}

    def command(self, site: Site, program: str = "main") -> list[str]:
        there = site.provide(self.folder)
        return ["sh", "-c", _WITH_LIBRARIES, str(there / "lib"), *site.launcher, str(there / PROGRAM), program]
