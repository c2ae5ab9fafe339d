"""Bases for runtimes that run through an engine of goldrun's runner."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, ClassVar

from goldrun.models.copies import MODEL_FOLDER
from goldrun.models.onnx import MODEL_FILE
from goldrun.models.onnx.facts import has_external_weights
from goldrun.models.onnx.walking import output_suffixes
from goldrun.models.recipe import recipe_of
from goldrun.runner.host import read_result, read_stepped, tensors_in
from goldrun.runtimes.base import ExecutingByKind
from goldrun.runtimes.checkup import Checkup, tiny_model
from goldrun.runtimes.environments import Environment, Toolchain
from goldrun.runtimes.runners.choice import choose_runner
from goldrun.runtimes.runners.sdk import CEngine
from goldrun.schemas.config.apps import ModelAppConfig
from goldrun.schemas.config.root import Config, ProfileConfig
from goldrun.schemas.dtypes import Precision
from goldrun.schemas.errors import ConfigError, DeviceError
from goldrun.schemas.executions import Calibration, Capabilities, Exported, Round, Stepped, Turns
from goldrun.schemas.interfaces import Model, Site
from goldrun.schemas.looping import Steps
from goldrun.schemas.profiles import OperatorProfile
from goldrun.schemas.quantisation import QUANTISED
from goldrun.schemas.records import Batch, Build, InputSet, RawDumps, Timing
from goldrun.store.cache import Cache

_PROFILER_WARMUP = 2
_SDK_UNUSED = "The device's Python ran the model, with its own runtime. To use app.sdk there, write `python: null`."


class RunnerRuntime(ExecutingByKind):
    #: The engine's module comes first, and then those of goldrun's that it imports.
    modules: ClassVar[tuple[str, ...]]
    toolchain: ClassVar[Toolchain]
    #: With this, it also runs on devices without Python.
    c_engine: ClassVar[CEngine | None] = None

    def __init__(self, config: Config, cache: Cache, model: Model | None) -> None:
        assert isinstance(config.app, ModelAppConfig)
        self.app = config.app
        self.environment = Environment(self.toolchain, self.app.packages, self.app.build_timeout_s)
        self.runner = choose_runner(self.app, config.device, cache, (self.environment, self.modules), self.c_engine)

    def in_its_runner(self, capabilities: Capabilities) -> Capabilities:
        is_compiled = self.runner.is_compiled
        return replace(capabilities, uses_launcher=is_compiled, counts_in_process=not is_compiled)

    @abstractmethod
    def build_settings(self, site: Site, build: Build) -> dict[str, Any]:
        """Tells the engine where the build's files are."""

    @abstractmethod
    def own_settings(self, build: Build) -> dict[str, Any]:
        """Returns what this runtime's engine needs besides the settings that all engines take."""

    def engine_settings(self, site: Site, build: Build) -> dict[str, Any]:
        """Says how the runner is to set up the runtime, whichever model it loads."""
        common = {"engine": self.modules[0], "precision": build.precision, "threads": site.threads}
        return (
            common | {"provider": self.app.provider, "optimization": self.app.optimization} | self.own_settings(build)
        )

    def loading(self, site: Site, build: Build) -> dict[str, Any]:
        own = {"build": build.digest, "outputs": recipe_of(build).outputs}
        return self.engine_settings(site, build) | self.build_settings(site, build) | own

    def _run(self, site: Site, build: Build, mode: str, request: dict[str, Any]) -> tuple[Path, dict[str, Any]]:
        common = {"mode": mode, "inputs": str(site.inputs_folder), "output_samples": []}
        files, command = self.runner.files(common | self.loading(site, build) | request), self.runner.command(site)
        folder = site.execute(mode, lambda _: command, files=files, timed=mode != "dump")
        try:
            return folder, read_result(folder)
        except (OSError, ValueError) as error:
            doubt = "Check the device's launcher." if self.runner.is_compiled else f"Is {site.python!r} a Python?"
            raise DeviceError(f"The {mode} execution left no result. {doubt}") from error

    def time(self, site: Site, build: Build, inputs: InputSet, profile: ProfileConfig) -> tuple[Timing, RawDumps]:
        request = {"iterations": profile.warmup + profile.runs, "output_samples": list(range(inputs.samples))}
        folder, result = self._run(site, build, "timing", request)
        latencies, measured = tuple(result["latency_ms"]), (result[x] for x in ("load_ms", "peak_memory_mb", "runtime"))
        timing = Timing(latencies[: profile.warmup], latencies[profile.warmup :], *measured)
        return self._with_settings(timing, build), recipe_of(build).as_source(tensors_in(folder, result))

    def _with_settings(self, timing: Timing, build: Build) -> Timing:
        chosen: Any = timing.runtime.get("precision")
        return replace(
            timing,
            runtime=timing.runtime | self.runner.facts() | {"optimization": self.app.optimization},
            notes=(*timing.notes, *([_SDK_UNUSED] if self.app.sdk and not self.runner.is_compiled else [])),
            precision=None if build.effective_precision in QUANTISED else chosen,
            emulated="emulator" in timing.runtime,
        )

    def run_steps(self, site: Site, build: Build, parts: Mapping[str, Mapping[str, Any]], request: Steps) -> Stepped:
        asked = {"mode": "steps", "parts": parts, "steps": asdict(request)}
        stepped = read_stepped(*self._run(site, build, "timing" if request.records else "dump", asked), request)
        return replace(stepped, timing=self._with_settings(stepped.timing, build))

    def record_profile(self, site: Site, build: Build, warmup: int, runs: int) -> tuple[Path, int, dict[str, str]]:
        """Returns the engine's profile, the number of warm-up runs in it, and the runtime's facts."""
        warmup = min(warmup, _PROFILER_WARMUP)
        folder, result = self._run(site, build, "operators", {"iterations": warmup + runs})
        return folder / "profile.json", warmup, result["runtime"]

    def dump(self, site: Site, build: Build, inputs: InputSet, batch: Batch) -> RawDumps:
        recipe, wanted = recipe_of(build), batch.tensors or ()
        tensors = list(dict.fromkeys(point.tensor for point in recipe.points_for(wanted).values()))
        request = {"tensors": tensors, "dump_samples": batch.samples, "suffixes": output_suffixes(tensors)}
        return recipe.as_source(tensors_in(*self._run(site, build, "dump", request)), wanted)

    def time_in_turns(self, old: tuple[Site, Build], new: tuple[Site, Build], request: Turns) -> list[Round]:
        sides = [self.loading(*side) for side in (old, new)]
        asked = {"sides": sides, "rounds": request.rounds, "seconds": request.seconds, "warmup": request.warmup}
        return [Round(**each) for each in self._run(*old, "turns", asked)[1]["rounds"]]


class ProfilingRuntime(RunnerRuntime):
    """Its engine times the operators, in an execution that is left out if the config asks for no such runs."""

    @abstractmethod
    def read_profile(self, path: Path, warmup: int, inputs: InputSet) -> OperatorProfile:
        """Returns the mean inference in the engine's profile, after the first `warmup`."""

    def profile_operators(
        self, site: Site, build: Build, inputs: InputSet, profile: ProfileConfig
    ) -> OperatorProfile | None:
        if not profile.operator_runs:
            return None
        path, warmup, _ = self.record_profile(site, build, profile.warmup, profile.operator_runs)
        return self.read_profile(path, warmup, inputs)


class EngineRuntime(RunnerRuntime):
    """Its engine loads an ONNX export as it is."""

    def describe(self) -> None:
        self.runner.check()
        if self.app.packages and self.runner.is_compiled:
            problem = "does nothing on a device without Python, whose runtime is app.sdk's."
            raise ConfigError(f"{problem} Give that device `set: {{app.packages: []}}`.", key=("app", "packages"))

    def build(self, model: Exported | None, inputs: InputSet) -> Build:
        assert model
        self.runner.prepare()
        return model.build

    def build_settings(self, site: Site, build: Build) -> dict[str, Any]:
        return {
            "model": str(site.build_folder / MODEL_FOLDER / MODEL_FILE),
            "has_weight_files": has_external_weights(build.folder / MODEL_FOLDER / MODEL_FILE),
        }

    def calibration(self, site: Site, build: Build, precision: Precision) -> Calibration:
        settings = self.engine_settings(site, build) | {"precision": precision, "optimization": "all"}
        settings["emulated"] = False  # An emulated precision then shares the calibration of float32.
        return Calibration(self.modules, settings, precision, command=tuple(self.runner.command(site, "calibrate")))

    def checkup(self) -> Checkup:
        app = self.app
        keys = {"runtime", "provider", "provider_options", "packages", "sdk", "toolchain"}
        identity = app.model_dump_json(include=keys)
        return Checkup(
            f"{app.runtime} ({app.provider})", identity, tiny_model({"precision": "fp32"}), shows_build=False
        )
