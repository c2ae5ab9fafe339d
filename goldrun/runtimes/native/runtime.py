"""Builds the user's program, and drives it on a device through driver.sh."""

import json
import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

from goldrun.devices.kinds import compilers_for
from goldrun.runtimes.base import OWN_FOLDER, ExecutingByKind, program_capabilities
from goldrun.runtimes.checkup import Checkup
from goldrun.runtimes.compiler_versions import compiler_version, require_compiler
from goldrun.runtimes.native.compilers import PROGRAM, compile_commands, units_of
from goldrun.runtimes.native.doctor import native_checkup
from goldrun.runtimes.native.report import read_regions, read_timing
from goldrun.runtimes.native.sources import copy_sources, identity_of, list_sources, tree_of, was_compiled_before
from goldrun.runtimes.program_files import collect, named_inputs, results_reader, size_variables, sizes_of
from goldrun.schemas.config.apps import NativeAppConfig, Toolchain
from goldrun.schemas.config.root import Config, ProfileConfig
from goldrun.schemas.errors import BuildError, ConfigError, suggest
from goldrun.schemas.executions import Exported
from goldrun.schemas.interfaces import Model, Site
from goldrun.schemas.profiles import OperatorProfile
from goldrun.schemas.records import Batch, Build, InputSet, ModelFacts, RawDumps, Timing
from goldrun.store.cache import Cache
from goldrun.store.sources import require_path
from goldrun.system.hashing import file_digest, path_digest
from goldrun.system.process import run_process
from goldrun.tensors.files import FolderReader

_HERE = Path(__file__).parent
HEADER = _HERE / "goldrun.h"

#: Builds commonly read these variables of goldrun's own environment.
_BUILD_VARIABLES = re.compile(r"CC|CXX|CUDACXX|LDLIBS|(C|CXX|CPP|LD|NVCC_\w+_)FLAGS|\w+(PATH|_HOME|_ROOT|_DIR)")
#: These reach a build too, but say nothing of what it makes. No others do: the cache could not tell what they changed.
_PASSED_ON = re.compile(r"PATH|HOME|USER|LANG|LC_\w+|TMPDIR|SSH_AUTH_SOCK|\w*(PROXY|proxy|LICENSE\w*)")


def driver_script(exports: str) -> bytes:
    """Returns driver.sh, after the lines that set its variables."""
    return exports.encode() + (_HERE / "driver.sh").read_bytes()


class NativeRuntime(ExecutingByKind):
    def __init__(self, config: Config, cache: Cache, model: Model | None, build_prefix: Sequence[str] = ()) -> None:
        """`build_prefix` goes before each of the build's commands."""
        assert isinstance(config.app, NativeAppConfig)
        self._config = config
        self._app = config.app
        self._cache = cache
        self._reference: Callable[[], ModelFacts | None] = model.describe if model else lambda: None
        self._build_prefix = build_prefix
        self.capabilities = program_capabilities(config, uses_launcher=True)

    @cached_property
    def _sources(self) -> dict[str, Path]:
        sources = list_sources(self._app.sources, ("app", "sources"), self._cache.root.parent)
        if executable := self._app.executable:
            if not require_path(executable, ("app", "executable")).is_file():
                raise ConfigError(f"{executable} is a folder. Name the program in it.", key=("app", "executable"))
            sources[executable.name] = executable
        return sources

    @property
    def _command(self) -> list[str]:
        return self._app.run or [f"./{self._app.executable.name if self._app.executable else PROGRAM}"]

    def checkup(self) -> Checkup:
        return native_checkup(self._app, on_gpu=bool(self.capabilities.accelerator))

    def describe(self) -> None:
        _ = self._units, self._dependencies
        reference = self._reference()
        for own, name in self._app.names.items() if reference else ():
            if reference and name not in reference.tensors:
                raise ConfigError(
                    f"the model has no tensor {name!r}. {suggest(name, reference.tensors, most=5)}",
                    key=("app", "names", own),
                )

    @cached_property
    def _units(self) -> dict[str, str]:
        sources = self._sources
        return units_of(self._app, sources) if self._app.target else {}

    @cached_property
    def _tools(self) -> Toolchain:
        """The device may be asked, so this waits for the build."""
        app = self._app
        is_open = app.toolchain == Toolchain() and (app.target == "c" or app.build)
        return compilers_for(self._config.device) if is_open else app.toolchain

    @cached_property
    def _steps(self) -> list[list[str]]:
        return compile_commands(self._app, self._tools, self._units) if self._app.target else self._app.build

    @cached_property
    def _dependencies(self) -> list[str]:
        return [path_digest(require_path(path, ("app", "depends_on"))) for path in self._app.depends_on]

    def _environment(self) -> dict[str, str]:
        tools = self._tools
        chosen = {"CC": tools.cc, "CXX": tools.cxx, "CUDACXX": tools.nvcc}
        inherited = {name: value for name, value in os.environ.items() if _BUILD_VARIABLES.fullmatch(name)}
        return inherited | {name: tool for name, tool in chosen.items() if tool} | self._app.build_env

    def _compilers(self, env: dict[str, str]) -> list[str]:
        if self._app.target:
            return [require_compiler(step[0], env.get("PATH")) for step in self._steps]
        names = (env.get("CC", "cc"), env.get("CXX", "c++"), env.get("CUDACXX", "nvcc")) if self._steps else ()
        return [compiler_version(name, env.get("PATH")) or "" for name in names]

    def build(self, model: Exported | None, inputs: InputSet, toolkit: object = None) -> Build:
        """`toolkit` stands for whatever `build_prefix` brings to the build."""
        macros = size_variables(sizes_of(self._config, inputs)) if self._steps else {}
        env = self._environment() | macros
        compilers = self._compilers(env)

        def make(entry: Path) -> None:
            # Away from the store: many makefiles fail in a folder with a space or $ in its path.
            with tempfile.TemporaryDirectory(prefix="goldrun-build-") as folder:
                build_in(Path(folder))
                copy_sources(tree_of(Path(folder), lambda _: False), entry)

        def build_in(folder: Path) -> None:
            copy_sources(self._sources, folder)
            (include := folder / OWN_FOLDER).mkdir()
            shutil.copyfile(HEADER, include / HEADER.name)
            (include / "goldrun_dims.h").write_text(
                "".join(f"#define {name} {size}\n" for name, size in macros.items())
            )
            (include / "facts.json").write_text(json.dumps({"compiler": compilers[-1]} if self._app.target else {}))
            headers = {
                "GOLDRUN_INCLUDE": str(include),
                "CPATH": ":".join(filter(None, (str(include), env.get("CPATH")))),
            }
            variables = (
                {name: value for name, value in os.environ.items() if _PASSED_ON.fullmatch(name)} | env | headers
            )
            for step in self._steps:
                result = run_process(
                    [*self._build_prefix, *step],
                    cwd=folder,
                    env=variables,
                    inherits=False,
                    timeout_s=self._app.build_timeout_s,
                )
                if result.exit_code:
                    raise BuildError(f"`{shlex.join(step)}` {result.complaint(lines=25)}")
            self._check_program(folder)
            # The folders of its shared libraries will be elsewhere. Those that this build made come first.
            libraries = sorted(
                filter(Path.is_file, folder.rglob("lib*.so*")), key=lambda path: (was_compiled_before(path), path)
            )
            homes = list(dict.fromkeys(path.parent.relative_to(folder).as_posix() for path in libraries))
            (include / "libraries.json").write_text(json.dumps(homes))

        key = (
            identity_of(self._sources),
            [self._build_prefix, toolkit, self._steps],
            self._command[0],
            env,
            compilers,
            self._dependencies,
            file_digest(HEADER),
        )
        entry, precision = self._cache.get("build", key, make), self._app.precision
        staged = named_inputs(inputs, self._cache, self._app.input_format)
        return Build(entry.folder, entry.digest, entry.cached, precision, precision, inputs_folder=staged)

    def _check_program(self, folder: Path) -> None:
        name = self._command[0]
        if "/" not in name or name.startswith("/"):
            return
        if not (folder / name).is_file():
            raise BuildError(f"The build has no {name}. Check app.run against what it makes.")
        if self._steps and was_compiled_before(folder / name):
            raise BuildError(f"{name} came with the sources, and the build did not make it again. Check app.run.")
        (folder / name).chmod(0o755)

    def run(self, site: Site, build: Build, inputs: InputSet, mode: str, samples: int, **settings: int) -> Path:
        variables = size_variables(sizes_of(self._config, inputs))
        variables |= {f"GOLDRUN_{name.upper()}": str(value) for name, value in settings.items()}
        if on_gpu := [name for name, each in self._config.inputs.items() if each.location == "gpu"]:
            variables["GOLDRUN_GPU_INPUTS"] = "\n".join(on_gpu)
        exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())
        if homes := json.loads((build.folder / OWN_FOLDER / "libraries.json").read_bytes()):
            own = shlex.quote(":".join(str(site.build_folder / home) for home in homes))
            exports += f'export LD_LIBRARY_PATH={own}"${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"\n'
        folders = str(site.build_folder), str(site.inputs_folder)
        return site.execute(
            mode,
            lambda _: ["sh", "driver.sh", mode, *folders, str(samples), *site.launcher, *self._command],
            files={"driver.sh": driver_script(exports)},
            timed=mode != "dump",
        )

    def _reader(self, inputs: InputSet) -> FolderReader:
        app, sizes = self._app, sizes_of(self._config, inputs)
        return results_reader(app.tensors, "app.tensors", sizes, self._reference(), self._cache, app.names)

    def time(self, site: Site, build: Build, inputs: InputSet, profile: ProfileConfig) -> tuple[Timing, RawDumps]:
        folder = self.run(site, build, inputs, "timing", inputs.samples, iterations=profile.warmup + profile.runs)
        runtime = {"runtime": "native", **json.loads((build.folder / OWN_FOLDER / "facts.json").read_bytes())}
        outputs = collect(self._reader(inputs), folder, ["outputs"], range(inputs.samples))
        return read_timing(folder, profile.warmup, runtime), outputs

    def profile_operators(
        self, site: Site, build: Build, inputs: InputSet, profile: ProfileConfig
    ) -> OperatorProfile | None:
        if not profile.operator_runs:
            return None
        iterations = profile.warmup + profile.operator_runs
        folder = self.run(site, build, inputs, "operators", 1, iterations=iterations, warmup=profile.warmup, regions=1)
        return read_regions(folder, profile.warmup)

    def dump(self, site: Site, build: Build, inputs: InputSet, batch: Batch) -> RawDumps:
        """The app dumps what it likes, whichever tensors the batch names."""
        folder = self.run(site, build, inputs, "dump", max(batch.samples) + 1, first_sample=min(batch.samples))
        return collect(self._reader(inputs), folder, ["dumps", "outputs"], batch.samples)
