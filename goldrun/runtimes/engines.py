"""Bases for runtimes that run through an engine of goldrun's runner."""

import json
from abc import abstractmethod
from pathlib import Path
from typing import Any, ClassVar

from goldrun.models.copies import MODEL_FOLDER
from goldrun.models.onnx import MODEL_FILE
from goldrun.models.onnx.facts import has_external_weights
from goldrun.models.onnx.walking import output_suffixes
from goldrun.models.recipe import recipe_of
from goldrun.runner.host import read_result, runner_command, runner_files, tensors_in
from goldrun.runtimes.base import ExecutingByKind
from goldrun.runtimes.checkup import Checkup, tiny_model
from goldrun.runtimes.environments import Environment, Toolchain
from goldrun.schemas.config.apps import ModelAppConfig
from goldrun.schemas.config.root import Config, ProfileConfig
from goldrun.schemas.dtypes import Precision
from goldrun.schemas.errors import DeviceError
from goldrun.schemas.executions import Calibration, Exported, Round, Turns
from goldrun.schemas.interfaces import Model, Site
from goldrun.schemas.profiles import OperatorProfile
from goldrun.schemas.quantisation import QUANTISED
from goldrun.schemas.records import Batch, Build, InputSet, RawDumps, Timing
from goldrun.store.cache import Cache

_PROFILER_WARMUP = 2


class RunnerRuntime(ExecutingByKind):
    #: The engine's module comes first, and then those of goldrun's that it imports.
    modules: ClassVar[tuple[str, ...]]
    toolchain: ClassVar[Toolchain]

    def __init__(self, config: Config, cache: Cache, model: Model | None) -> None:
        assert isinstance(config.app, ModelAppConfig)
        self.app = config.app
        self.environment = Environment(self.toolchain, self.app.packages, self.app.build_timeout_s)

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

    def _loading(self, site: Site, build: Build) -> dict[str, Any]:
        own = {"build": build.digest, "outputs": recipe_of(build).outputs}
        return self.engine_settings(site, build) | self.build_settings(site, build) | own

    def command(self, site: Site, program: str = "main") -> list[str]:
        """Returns the command that starts one of the runner's programs in the runtime's environment."""
        return self.environment.enclosing(runner_command(self.environment.python(site.python), program), site.python)

    def _run(self, site: Site, build: Build, mode: str, request: dict[str, Any]) -> tuple[Path, dict[str, Any]]:
        common = {"mode": mode, "inputs": str(site.inputs_folder), "output_samples": []}
        files = runner_files(common | self._loading(site, build) | request, self.modules)
        folder = site.execute(mode, lambda _: self.command(site), files=files, timed=mode != "dump")
        try:
            return folder, read_result(folder)
        except (OSError, ValueError) as error:
            raise DeviceError(f"The {mode} execution left no result. Is {site.python!r} a Python?") from error

    def time(self, site: Site, build: Build, inputs: InputSet, profile: ProfileConfig) -> tuple[Timing, RawDumps]:
        request = {"iterations": profile.warmup + profile.runs, "output_samples": list(range(inputs.samples))}
        folder, result = self._run(site, build, "timing", request)
        latencies = tuple(result["latency_ms"])
        timing = Timing(
            warmup_ms=latencies[: profile.warmup],
            latency_ms=latencies[profile.warmup :],
            load_ms=result["load_ms"],
            peak_memory_mb=result["peak_memory_mb"],
            runtime=result["runtime"] | {"optimization": self.app.optimization},
            precision=None if build.effective_precision in QUANTISED else result["runtime"].get("precision"),
            emulated="emulator" in result["runtime"],
        )
        return timing, recipe_of(build).as_source(tensors_in(folder, result))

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
        sides = [self._loading(*side) for side in (old, new)]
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

    def build(self, model: Exported | None, inputs: InputSet) -> Build:
        assert model
        _ = self.environment.host_python  # An install belongs to the build's time limit, and not to an execution's.
        return model.build

    def build_settings(self, site: Site, build: Build) -> dict[str, Any]:
        return {
            "model": str(site.build_folder / MODEL_FOLDER / MODEL_FILE),
            "has_weight_files": has_external_weights(build.folder / MODEL_FOLDER / MODEL_FILE),
        }

    def calibration(self, site: Site, build: Build, precision: Precision) -> Calibration:
        settings = self.engine_settings(site, build) | {"precision": precision, "optimization": "all"}
        return Calibration(self.modules, settings, precision, command=tuple(self.command(site, "calibrate")))

    def checkup(self) -> Checkup:
        app = self.app
        identity = json.dumps([app.runtime, app.provider, app.provider_options, app.packages])
        return Checkup(
            f"{app.runtime} ({app.provider})", identity, tiny_model({"precision": "fp32"}), shows_build=False
        )
