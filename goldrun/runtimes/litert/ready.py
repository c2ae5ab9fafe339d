"""Runs a `.tflite` file that was made elsewhere."""

import json
import tempfile
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from goldrun.models.copies import copy_model
from goldrun.models.recipe import RECIPE_FILE, DumpPoint, Recipe
from goldrun.models.signatures import other_kind_of_file
from goldrun.models.workload import counted_nodes
from goldrun.runner.host import runner_command, runner_files
from goldrun.runtimes.base import OWN_FOLDER
from goldrun.runtimes.engines import ProfilingRuntime
from goldrun.runtimes.environments import Toolchain
from goldrun.runtimes.litert.ports import Port, paired, sized, spec_of, takes_channels_last
from goldrun.runtimes.litert.providers import C_ENGINE, check_provider, on_its_provider, provider_settings
from goldrun.runtimes.litert.runtime import ENGINE_MODULES
from goldrun.runtimes.orientation import Orienter
from goldrun.runtimes.xnnpack import read_kernel_times
from goldrun.schemas.config.apps import ModelAppConfig, TfliteAppConfig
from goldrun.schemas.config.root import Config
from goldrun.schemas.dtypes import Precision
from goldrun.schemas.errors import BuildError, ConfigError
from goldrun.schemas.executions import Capabilities, Dump, Execution, Exported, Request
from goldrun.schemas.interfaces import Model, Site, last_lines
from goldrun.schemas.profiles import OperatorProfile
from goldrun.schemas.records import Build, InputSet, ModelFacts, Operator
from goldrun.schemas.telemetry import ALL_SILENT
from goldrun.schemas.tensors import Quantisation, TensorSpec
from goldrun.store.cache import Cache
from goldrun.store.sources import fetch
from goldrun.system.hashing import file_digest
from goldrun.system.locks import host_work
from goldrun.system.process import run_process
from goldrun.tensors.manifest import TensorFolder

_KEY, _READER = ("app", "model"), "goldrun.runtimes.litert.reader"
#: The engine looks for these two. Importing it would need LiteRT beside goldrun.
_MODEL_FILE, _PORTS_FILE = "model.tflite", f"{OWN_FOLDER}/ports.json"
_UNPAIRED = "a ready file's tensors are not paired with another model's"


def _point(name: str, port: Port) -> DumpPoint:
    return DumpPoint(name, Quantisation((port["scale"],), (port["zero_point"],)) if port["scale"] else None)


class ReadyLiteRt(ProfilingRuntime):
    """With goldens from a model, its inputs and outputs take that model's names and order of axes."""

    toolchain = Toolchain("litert", ("ai-edge-litert",))
    modules, c_engine = ENGINE_MODULES, C_ENGINE

    def __init__(self, config: Config, cache: Cache, reference: Model | None) -> None:
        assert isinstance(config.app, TfliteAppConfig)
        self._config, self._cache, self._reference = config.app, cache, reference
        shared = {key: value for key, value in config.app if key not in ("precision", "channels_last")}
        super().__init__(config.model_copy(update={"app": ModelAppConfig.model_construct(**shared)}), cache, reference)
        own = self.in_its_runner(Capabilities(own_dumps=True, operator_times=True))
        self.capabilities = on_its_provider(own, self.app)

    @cached_property
    def _file(self) -> tuple[Path, str]:
        path = fetch(self._config.model, _KEY, self._cache, export_name=_MODEL_FILE)
        if path.is_dir():
            raise ConfigError(f"{path} is a folder. Name the .tflite file.", key=_KEY)
        with path.open("rb") as file:
            if file.read(8)[4:] != b"TFL3":
                what = other_kind_of_file(path, only_pointers=True) or "is not a LiteRT (.tflite) model."
                raise ConfigError(f"{path} {what}", key=_KEY)
        return path, file_digest(path)

    @cached_property
    def _ports(self) -> dict[str, Any]:
        self.environment.require_toolchain()
        path, digest = self._file

        def make(folder: Path) -> None:
            request = {"converter": _READER, "model": str(path.absolute()), "output": str(folder / "ports.json")}
            with tempfile.TemporaryDirectory(prefix="goldrun-convert-") as scratch:
                for name, content in runner_files(request, (_READER, *self.modules)).items():
                    Path(scratch, name).write_bytes(content)
                command = runner_command(self.environment.host_python, "convert")
                result = run_process(command, cwd=Path(scratch), env=ALL_SILENT, timeout_s=self.app.build_timeout_s)
            if result.exit_code:
                why = last_lines(result.output, 1).strip() or f"It {result.complaint()}"
                raise ConfigError(f"LiteRT cannot read {path}. {why}", key=_KEY)

        key = (
            digest,
            self.environment.versions.get("ai-edge-litert"),
            file_digest(Path(__file__).with_name("engine.py")),
        )
        ports: dict[str, Any] = json.loads((self._cache.get("ports", key, make).folder / "ports.json").read_bytes())
        return ports

    def _side(self, side: str) -> dict[str, Port]:
        specs = getattr(self._reference.describe(), side) if self._reference else ()
        return paired(self._ports[side], specs)

    @cached_property
    def _inner(self) -> dict[str, Port]:
        """These are the intermediate tensors, under the file's own names. No other model's goldens would fit them."""
        taken, found = {*self._side("inputs"), *self._side("outputs")}, dict[str, Port]()
        outputs = {port["index"] for port in self._ports["outputs"]}
        for port in (port for port in self._ports["tensors"] if port["index"] not in outputs and not self._reference):
            is_taken = port["key"] in taken or port["key"] in found
            found[f"{port['key']}#{port['index']}" if is_taken else port["key"]] = port
        return found

    @property
    def _own_precision(self) -> Precision:
        return "int8" if self._ports["has_scales"] else "fp16" if self._ports["has_halves"] else "fp32"

    def _specs(self, side: str) -> tuple[TensorSpec, ...]:
        known = {spec.name: spec for spec in getattr(self._reference.describe(), side)} if self._reference else {}
        ports = self._side(side).items()
        return tuple(sized(known[x], port) if x in known else replace(spec_of(port), name=x) for x, port in ports)

    def describe(self) -> ModelFacts:
        check_provider(self.app, is_compiled=self.runner.is_compiled)
        self.runner.check()
        asked, own = self._config.precision, self._own_precision
        if asked not in (None, own) and (asked, own) != ("fp16", "fp32"):
            problem = f"the file is {own}, and goldrun does not rewrite it. Leave this out."
            raise ConfigError(problem, key=("app", "precision"))
        types = {port["index"]: port["operator"] for port in self._ports["tensors"]}
        computed = self._inner | self._side("outputs")
        tensors = {name: Operator(name, types.get(port["index"], "")) for name, port in computed.items()}
        return ModelFacts(*self._file, (), self._specs("inputs"), self._specs("outputs"), tensors, own)

    def _fed(self, inputs: InputSet) -> dict[str, Port]:
        fed, found = TensorFolder.read(inputs.folder), dict[str, Port]()
        for name, port in self._side("inputs").items():
            if name not in fed.names:
                raise BuildError(f"The file takes {name!r}, for which the model of its goldens has no input.")
            shape = tuple(fed.open(name, 0).shape)
            if (is_moved := takes_channels_last(port, shape, self._config.channels_last)) is None:
                problem = f"The input {name!r} has the shape {list(shape)}, but the file takes {port['shape']}."
                raise BuildError(f"{problem} Give it that shape under `inputs`, or check app.channels_last.")
            found[name] = {**port, "channels_last": is_moved}
        return found

    def build(self, model: Exported | None, inputs: InputSet) -> Build:
        facts, outputs = self.describe(), self._side("outputs")
        self.runner.prepare()
        ports = {"inputs": self._fed(inputs), "outputs": outputs, "tensors": self._inner}

        def make(folder: Path) -> None:
            copy_model(facts, folder / _MODEL_FILE)
            (folder / OWN_FOLDER).mkdir()
            (folder / _PORTS_FILE).write_text(json.dumps(ports))
            points = {name: _point(name, port) for name, port in (self._inner | outputs).items()}
            Recipe(points, outputs=list(outputs)).write(folder / OWN_FOLDER)

        entry, precision = (
            self._cache.get("build", (facts.digest, ports), make),
            self._config.precision or facts.precision,
        )
        recipe = entry.folder / OWN_FOLDER / RECIPE_FILE
        return Build(
            entry.folder, entry.digest, entry.cached, precision, precision, model_digest=facts.digest, recipe=recipe
        )

    def build_settings(self, site: Site, build: Build) -> dict[str, Any]:
        return {"folder": str(site.build_folder)}

    def own_settings(self, build: Build) -> dict[str, Any]:
        return provider_settings(self.app) | {"forces_fp16": self._config.precision == "fp16"}

    def read_profile(self, path: Path, warmup: int, inputs: InputSet) -> OperatorProfile:
        return read_kernel_times(path, warmup, counted_nodes(self._reference, inputs, self._cache))

    def execute(self, site: Site, build: Build, request: Request) -> Execution:
        unpaired = dict[str, str]()
        if isinstance(request, Dump):
            asked = tuple(self._inner) if request.batch.tensors is None else request.batch.tensors
            unpaired = {name: _UNPAIRED for name in asked if name not in self._inner | self._side("outputs")}
            request = replace(request, batch=replace(request.batch, tensors=asked))
        execution = super().execute(site, build, request)
        tensors = replace(execution.tensors, skipped=execution.tensors.skipped | unpaired)
        if self._reference and tensors.tensors:
            with host_work():
                orienter = Orienter(self._reference, self._cache, self._config.channels_last)
                tensors, _ = orienter.restored(tensors, request.inputs)
        return replace(execution, tensors=tensors)
