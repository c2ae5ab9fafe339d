"""Generates a MEX function on the host, and runs it in the device's MATLAB."""

import math
import shutil
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from goldrun.runtimes.base import ExecutingByKind, program_capabilities
from goldrun.runtimes.checkup import CUDA, Checkup, tiny_program
from goldrun.runtimes.matlab.scripts import CLASSES, Argument, build_script, run_script, signature
from goldrun.runtimes.native.report import read_timing
from goldrun.runtimes.native.sources import copy_sources, identity_of, list_sources
from goldrun.runtimes.program_files import collect, named_inputs, results_reader, sizes_of
from goldrun.schemas.config.apps import MatlabAppConfig
from goldrun.schemas.config.root import Config, ProfileConfig
from goldrun.schemas.errors import BuildError, ConfigError, DeviceError, suggest
from goldrun.schemas.executions import Exported
from goldrun.schemas.interfaces import Model, Site
from goldrun.schemas.records import Batch, Build, InputSet, ModelFacts, RawDumps, Timing
from goldrun.schemas.tensors import TensorKey
from goldrun.store.cache import Cache
from goldrun.system.process import run_process
from goldrun.tensors.manifest import TensorFolder

_HELPERS = sorted(Path(__file__).parent.glob("*.m"))


class MatlabRuntime(ExecutingByKind):
    def __init__(self, config: Config, cache: Cache, model: Model | None) -> None:
        assert isinstance(config.app, MatlabAppConfig)
        self._config = config
        self._app = config.app
        self._cache = cache
        self._reference: Callable[[], ModelFacts | None] = model.describe if model else lambda: None
        self.capabilities = program_capabilities(config)

    @cached_property
    def _sources(self) -> dict[str, Path]:
        """Lists the sources, without a MEX function that the user built, which must not pass for this build's."""
        found = list_sources(self._app.sources, ("app", "sources"), self._cache.root.parent)
        return {name: path for name, path in found.items() if not path.name.startswith(f"{self._app.function}_mex.")}

    @cached_property
    def _signature(self) -> tuple[list[str], list[str]]:
        name, key = self._app.function, ("app", "function")
        by_depth = sorted(self._sources.items(), key=lambda item: -item[0].count("/"))  # The topmost wins.
        files = {path.stem: path for _, path in by_depth if path.suffix == ".m"}
        if name not in files:
            raise ConfigError(f"the sources have no {name}.m. {suggest(name, files)}", key=key)
        found = signature(files[name].read_text("utf-8-sig", "replace"), name)
        if not found or not found[1] or {"varargin", "varargout"} & {*found[0], *found[1]}:
            raise ConfigError(f"{files[name]} must define `function [y, ...] = {name}(x, ...)` by name.", key=key)
        return found

    def checkup(self) -> Checkup:
        return Checkup(
            "CUDA from MATLAB app" if self._app.target == "cuda" else "C from MATLAB app",
            self._app.model_dump_json(exclude={"fma", "precision"}),
            tiny_program("twice.m", "function y = twice(x)\ny = 2 * x;\nend\n", {"function": "twice"}),
            needs=frozenset([CUDA] if self.capabilities.accelerator else ()),
        )

    def describe(self) -> None:
        arguments, reference = self._signature[0], self._reference()
        given = [*self._config.inputs, *(spec.name for spec in (reference.inputs if reference else ()))]
        for name in given:
            if name not in arguments:
                raise ConfigError(
                    f"{self._app.function} has no such argument. {suggest(name, arguments)}", key=("inputs", name)
                )
        if missing := [name for name in arguments if name not in given]:
            raise ConfigError(
                f"lacks {missing[0]!r}, which {self._app.function} takes. Give its dtype and shape.", key=("inputs",)
            )

    def _arguments(self, inputs: InputSet) -> list[Argument]:
        stored, arguments = TensorFolder.read(inputs.folder).tensors, []
        for name in self._signature[0]:
            first, given = stored[TensorKey(name, 0)], self._config.inputs.get(name)
            argument = Argument(name, first.dtype, first.shape, on_gpu=bool(given and given.location == "gpu"))
            if first.dtype not in CLASSES:
                raise ConfigError(f"The input {name!r} is {first.dtype}, which a MEX function cannot take.")
            if any(stored[TensorKey(name, sample)].shape != first.shape for sample in range(inputs.samples)):
                raise ConfigError(f"The input {name!r} changes shape between samples, but the MEX function has one.")
            if argument.on_gpu and math.prod(first.shape) == 1:
                raise ConfigError(f"The input {name!r} is a scalar, which GPU Coder takes only from the host.")
            arguments.append(argument)
        return arguments

    def build(self, model: Exported | None, inputs: InputSet) -> Build:
        app, script = self._app, build_script(self._app, self._arguments(inputs))
        program = shutil.which(app.matlab)
        if program is None:
            raise BuildError(f"{app.matlab} was not found. Put MATLAB on the path, or set app.matlab.")

        def make(folder: Path) -> None:
            copy_sources(self._sources, folder)
            (folder / "goldrun_build.m").write_text(script, "utf-8")
            result = run_process([program, "-batch", "goldrun_build"], cwd=folder, timeout_s=app.build_timeout_s)
            if result.exit_code or not any(folder.glob(f"{app.function}_mex.*")):
                outcome = "" if result.exit_code else " made no MEX function and"
                raise BuildError(f"MATLAB's codegen{outcome} {result.complaint(lines=25)}")

        # Asking MATLAB for its version takes many seconds. Each release has its own folder.
        installation = Path(program).resolve()
        entry = self._cache.get(
            "build", (identity_of(self._sources), script, installation, installation.stat().st_mtime), make
        )
        staged = named_inputs(inputs, self._cache, "bin")
        return Build(entry.folder, entry.digest, entry.cached, app.precision, app.precision, inputs_folder=staged)

    def time(self, site: Site, build: Build, inputs: InputSet, profile: ProfileConfig) -> tuple[Timing, RawDumps]:
        app, folders = self._app, (site.build_folder, site.inputs_folder)
        script = run_script(
            app, self._arguments(inputs), self._signature[1], folders, inputs.samples, profile.warmup + profile.runs
        )
        files = {path.name: path.read_bytes() for path in _HELPERS} | {"goldrun_run.m": script.encode()}
        folder = site.execute("timing", lambda _: [app.matlab, "-batch", "goldrun_run"], files=files, timed=True)
        if not (folder / "report").exists():
            raise DeviceError(f"The timing execution left no result. Is {app.matlab!r} MATLAB?")
        runtime = {"runtime": "matlab", "coder": "GPU Coder" if app.target == "cuda" else "MATLAB Coder"}
        sizes = sizes_of(self._config, inputs)
        reader = results_reader(app.tensors, "app.tensors", sizes, self._reference(), self._cache, app.names)
        return read_timing(folder, profile.warmup, runtime), collect(reader, folder, ["outputs"], range(inputs.samples))

    def profile_operators(self, site: Site, build: Build, inputs: InputSet, profile: ProfileConfig) -> None:
        """Returns nothing, since a MEX function has no operators that could be timed."""

    def dump(self, site: Site, build: Build, inputs: InputSet, batch: Batch) -> RawDumps:
        """Dumps nothing, since a MEX function shows only its results."""
        return RawDumps(())
