"""Builds an ONNX model at a precision, and drives the runner on a device."""

import json
import shutil
import sys
import tempfile
from collections.abc import Sequence
from functools import cached_property
from importlib.metadata import version
from pathlib import Path, PurePosixPath
from typing import Any

import onnx

from goldrun.models.onnx.facts import MODEL_FILE, copy_model, load_model
from goldrun.models.onnx.quantised import dump_points
from goldrun.models.recipe import KEPT_FILE, DumpPoint, Recipe
from goldrun.runtimes.onnxruntime.profile import read_trace
from goldrun.runtimes.onnxruntime.providers import WEIGHT_BITS, emulates_int8, form_for, latency_notes, options_for
from goldrun.runtimes.openvino.profile import read_counters
from goldrun.schemas.config.apps import OnnxAppConfig
from goldrun.schemas.config.document import Key
from goldrun.schemas.config.root import ProfileConfig
from goldrun.schemas.dtypes import Precision
from goldrun.schemas.errors import BuildError, ConfigError, DeviceError, suggest
from goldrun.schemas.interfaces import Site
from goldrun.schemas.profiles import OperatorProfile
from goldrun.schemas.records import Batch, Build, InputSet, ModelFacts, RawDumps, Timing
from goldrun.schemas.tensors import RawTensor
from goldrun.store.cache import Cache
from goldrun.system.hashing import digest_of, file_digest
from goldrun.system.process import run_process
from goldrun.tensors.names import matches

_HERE = Path(__file__).parent
RUNNER = _HERE / "runner"
_START_RUNNER = "import sys; sys.path[0] = sys.argv[1]; from runner.main import main; main()"
_MODEL_FOLDER = "model"
_PROFILER_WARMUP = 2
_NOT_NUMERIC = ("string", "sequence", "map", "optional", "sparse", "float8", "float4", "int4", "int2")


def toolchain_digest() -> str:
    """Changes with the code and the libraries that shape a build."""
    sources = [file_digest(path) for path in sorted(_HERE.rglob("*.py"))]
    return digest_of(sources, version("onnx"), _runtime_version())


def _runtime_version() -> str:
    # Its distributions have many names (onnxruntime-gpu and so on), but one package.
    import onnxruntime

    return str(onnxruntime.__version__)


class OnnxApp:
    def __init__(self, config: OnnxAppConfig, cache: Cache, key: Key = ("app", "model")) -> None:
        self._config = config
        self._cache = cache
        self._key = key

    @cached_property
    def model(self) -> ModelFacts:
        return load_model(self._config.model, self._key, self._cache)

    def describe(self) -> ModelFacts:
        for role, specs in (("input", self.model.inputs), ("output", self.model.outputs)):
            for spec in specs:
                if any(word in spec.dtype for word in _NOT_NUMERIC) or spec.dtype == "bfloat16":
                    raise ConfigError(
                        f"the model's {role} {spec.name!r} has the type {spec.dtype}, which goldrun cannot "
                        f"{'feed' if role == 'input' else 'read'}. Export it as a plain numeric tensor.",
                        key=self._key,
                    )
        if self.model.precision == "int8" and self._config.precision in ("fp16", "bf16"):
            raise ConfigError(
                f"{self.model.path.name} is already quantised. Use int8, or start from the float model.",
                key=("app", "precision"),
            )
        operators = [operator.name for operator in self.model.tensors.values()]
        for pattern in self._config.keep_float:
            if not any(matches(pattern, name) for name in operators):
                raise ConfigError(
                    f"{pattern!r} matches no operator. {suggest(pattern, operators, most=5)}", key=("app", "keep_float")
                )
        if self._config.keep_float and self.model.precision != "fp32":
            raise ConfigError(
                f"needs a float32 model, and this one is {self.model.precision}.", key=("app", "keep_float")
            )
        return self.model

    @property
    def can_keep_float(self) -> bool:
        return self.model.precision == "fp32" and form_for(self._config, self._config.precision or "fp32") != "fp32"

    @property
    def _kept(self) -> list[str]:
        """The results of each operator that stays in float32. Unlike operators' names, those are unique."""
        patterns = self._config.keep_float if self.can_keep_float else ()
        return [name for name, op in self.model.tensors.items() if any(matches(each, op.name) for each in patterns)]

    def float_model(self, inputs: InputSet) -> Path:
        """The model with any float16 in it widened."""
        if self.model.precision in ("fp32", "int8"):
            return self.model.path
        config = OnnxAppConfig(kind="onnx", model=str(self.model.path), precision="fp32")
        return OnnxApp(config, self._cache, self._key).build(inputs).folder / _MODEL_FOLDER / MODEL_FILE

    def build(self, inputs: InputSet) -> Build:
        own = self.model.precision
        declared = self._config.precision or own
        effective: Precision = "int8" if own == "int8" else declared
        form = form_for(self._config, effective)
        unchanged = own == "int8" or (own, form) in (("fp32", "fp32"), ("fp16", "half"))
        calibration = inputs.digest if effective == "int8" and not unchanged else None

        def make(folder: Path) -> None:
            shutil.copytree(RUNNER, folder / RUNNER.name, ignore=shutil.ignore_patterns("__pycache__"))
            (folder / _MODEL_FOLDER).mkdir()
            if unchanged:
                self._copy(folder / _MODEL_FOLDER)
            else:
                self._convert(folder / _MODEL_FOLDER, form, inputs)

        entry = self._cache.get("build", (self.model.digest, form, self._kept, calibration, toolchain_digest()), make)
        notes = Recipe.read(entry.folder / _MODEL_FOLDER).notes + latency_notes(self._config, self.model)
        if declared != effective:
            notes.append(f"The model is already quantised, but is gated as the {declared} that the config declares.")
        return Build(
            entry.folder,
            entry.digest,
            entry.cached,
            precision=declared,
            effective_precision=effective,
            emulated=form in ("fp16", "bf16") or emulates_int8(self._config, self.model),
            model_digest=self.model.digest,
            notes=tuple(notes),
            weight_bits=None if unchanged else WEIGHT_BITS.get(form),
        )

    def _copy(self, folder: Path) -> None:
        path = copy_model(self.model, folder)
        plain = {name: DumpPoint(name) for name in self.model.tensors}
        Recipe(plain | dump_points(path) if self.model.precision == "int8" else plain).write(folder)

    def _convert(self, folder: Path, precision: str, inputs: InputSet) -> None:
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            copy_model(self.model, Path(scratch))
            Path(scratch, KEPT_FILE).write_text(json.dumps(self._kept))
            program = [sys.executable, "-P", "-m", "goldrun.models.onnx.lowering"]
            result = run_process(
                [*program, scratch, str(folder), precision, str(inputs.folder)],
                env={"TMPDIR": scratch},
                timeout_s=self._config.build_timeout_s,
            )
        if result.exit_code:
            raise BuildError(f"Building {self.model.path.name} at {precision} {result.complaint()}")

    def time(self, site: Site, build: Build, inputs: InputSet, profile: ProfileConfig) -> tuple[Timing, RawDumps]:
        request = {"iterations": profile.warmup + profile.runs, "output_samples": list(range(inputs.samples))}
        folder, result = self._execute(site, build, "timing", request)
        latencies = tuple(result["latency_ms"])
        timing = Timing(
            warmup_ms=latencies[: profile.warmup],
            latency_ms=latencies[profile.warmup :],
            load_ms=result["load_ms"],
            peak_memory_mb=result["peak_memory_mb"],
            runtime=result["runtime"] | {"optimization": self._config.optimization},
            precision=None if build.effective_precision == "int8" else result["runtime"].get("precision"),
        )
        return timing, _collect(folder, result, self._output_points(Recipe.read(build.folder / _MODEL_FOLDER)))

    def profile_operators(
        self, site: Site, build: Build, inputs: InputSet, profile: ProfileConfig
    ) -> OperatorProfile | None:
        config = self._config
        # Only a profile tells whether another provider really ran the nodes.
        runs = profile.operator_runs or int(config.runtime == "onnxruntime" and not config.on_cpu)
        if not runs:
            return None
        warmup = min(profile.warmup, _PROFILER_WARMUP)
        folder, result = self._execute(site, build, "operators", {"iterations": warmup + runs})
        if config.runtime == "openvino":
            return read_counters(folder / "profile.json", warmup)
        return read_trace(folder / "profile.json", warmup, result["runtime"]["provider"])

    def time_in_turns(
        self, site: Site, old: Build, new: tuple[Build, PurePosixPath], rounds: int, seconds: float, warmup: int
    ) -> list[dict[str, float]]:
        """Each round's `ratio` and `old_ms`. The site has the old build, and `new` says where the other lies."""
        sides = []
        for build, remote in ((old, site.build_folder), new):
            settings = self.engine_settings(site, build)
            # Or one model's idle threads would spin while the other is timed.
            settings["session_config"]["session.force_spinning_stop"] = "1"
            sides.append(settings | {"model": str(remote / _MODEL_FOLDER / MODEL_FILE), "build": build.digest})
        request = {"sides": sides, "rounds": rounds, "seconds": seconds, "warmup": warmup}
        found: list[dict[str, float]] = self._execute(site, old, "turns", request)[1]["rounds"]
        return found

    def dump(
        self, site: Site, build: Build, inputs: InputSet, batch: Batch, output_samples: Sequence[int] = ()
    ) -> RawDumps:
        """`output_samples` are further samples, of which only the outputs are wanted."""
        recipe = Recipe.read(build.folder / _MODEL_FOLDER)
        outputs = self._output_points(recipe)
        wanted = tuple(self.model.tensors) if batch.tensors is None else batch.tensors
        points = {name: recipe.points[name] for name in wanted if name in recipe.points} | outputs
        tensors = list(dict.fromkeys(point.tensor for point in points.values()))
        request = {"tensors": tensors, "dump_samples": batch.samples, "output_samples": list(output_samples)}
        suffixes = {name: as_further_output(name).hex() for name in tensors}
        dumps = _collect(*self._execute(site, build, "dump", request | {"suffixes": suffixes}), points)
        dumps.skipped.update({name: "the build fused it away" for name in wanted if name not in points})
        return dumps

    def _output_points(self, recipe: Recipe) -> dict[str, DumpPoint]:
        return {spec.name: recipe.points.get(spec.name, DumpPoint(spec.name)) for spec in self.model.outputs}

    def engine_settings(self, site: Site, build: Build) -> dict[str, Any]:
        """How the runner is to set up the runtime, whichever model it loads."""
        return {
            "runtime": self._config.runtime,
            "precision": build.precision,
            "provider": self._config.provider,
            "provider_options": options_for(self._config, build.effective_precision),
            "optimization": self._config.optimization,
            "session_config": Recipe.read(build.folder / _MODEL_FOLDER).session_config,
            "threads": site.threads,
        }

    def _execute(self, site: Site, build: Build, mode: str, request: dict[str, Any]) -> tuple[Path, dict[str, Any]]:
        request = {
            "mode": mode,
            "model": str(site.build_folder / _MODEL_FOLDER / MODEL_FILE),
            "build": build.digest,
            "inputs": str(site.inputs_folder),
            "outputs": [spec.name for spec in self.model.outputs],
            "output_samples": [],
            **self.engine_settings(site, build),
            **request,
        }
        folder = site.execute(
            mode,
            lambda _: [site.python, "-Bc", _START_RUNNER, str(site.build_folder)],
            files={"request.json": json.dumps(request).encode()},
            timed=mode != "dump",
        )
        try:
            return folder, json.loads((folder / "result.json").read_bytes())
        except (OSError, ValueError) as error:
            raise DeviceError(f"The {mode} execution left no result. Is {site.python!r} a Python?") from error


def as_further_output(tensor: str) -> bytes:
    """What, appended to a model's file, makes the tensor an output. The device has no ONNX package to do that."""
    return onnx.ModelProto(graph=onnx.GraphProto(output=[onnx.ValueInfoProto(name=tensor)])).SerializeToString()


def _collect(folder: Path, result: dict[str, Any], points: dict[str, DumpPoint]) -> RawDumps:
    """The runner's files, under the names of the tensors that they stand for."""
    originals: dict[str, list[str]] = {}
    for name, point in points.items():
        originals.setdefault(point.tensor, []).append(name)
    tensors = tuple(
        RawTensor(
            name,
            sample,
            folder / file,
            dtype,
            quantisation=points[name].quantisation,
            rounded_to=points[name].rounded_to,
        )
        for tensor, sample, file, dtype in result["tensors"]
        for name in originals[tensor]
    )
    return RawDumps(tensors, {name: why for tensor, why in result["skipped"].items() for name in originals[tensor]})
