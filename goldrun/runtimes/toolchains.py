"""A base for the toolchains that goldrun knows: a converter on the host, and an engine of the runner on the device."""

import json
from pathlib import Path
from typing import Any, ClassVar

from goldrun.models.recipe import recipe_of
from goldrun.runner.host import runner_command, runner_files
from goldrun.runtimes.checkup import Checkup, tiny_model
from goldrun.runtimes.converting import Conversion, ConvertingRuntime
from goldrun.runtimes.engines import RunnerRuntime
from goldrun.schemas.config.root import Config
from goldrun.schemas.errors import BuildError, ConfigError
from goldrun.schemas.interfaces import CommandResult, Model, Site
from goldrun.schemas.records import Build, InputSet
from goldrun.schemas.telemetry import ALL_SILENT
from goldrun.store.cache import Cache
from goldrun.system.hashing import file_digest
from goldrun.system.process import run_process
from goldrun.tensors.manifest import TensorFolder

_ROOT = Path(__file__).parents[2]


class ToolchainRuntime(ConvertingRuntime, RunnerRuntime):
    """A subclass names its `toolchain`, its `converter` and its engine's `modules`, and gives its capabilities.

    Both modules travel alone, as the runner does, so that they work in an environment that lacks goldrun. The
    converter's module has a function `convert(request)`, which fills the folder `request["output"]` and proves that
    the result loads. The engine finds that folder in `request["folder"]`, and its outputs are in the order of
    `request["outputs"]`.
    """

    converter: ClassVar[str]
    #: It is None for a toolchain that returns some tensors with the channels last.
    channels_last: ClassVar[bool | None] = False

    def __init__(self, config: Config, cache: Cache, model: Model | None) -> None:
        assert model
        RunnerRuntime.__init__(self, config, cache, model)
        ConvertingRuntime.__init__(self, cache, model, channels_last=self.channels_last)

    def describe(self) -> None:
        self.environment.require_toolchain()
        precision = self.app.precision or "fp32"
        if self.app.keep_float and precision != "fp32" and self.capabilities.forms[precision] == "fp32":
            raise ConfigError("the toolchain chooses by itself what stays in float32.", key=("app", "keep_float"))

    def converter_settings(self) -> dict[str, Any]:
        """Returns what this converter needs besides the settings that all converters take."""
        return {}

    @property
    def converter_title(self) -> str:
        return f"The conversion for {self.app.runtime_kind()}"

    def converter_identity(self, inputs: InputSet) -> object:
        toolchain = self.toolchain
        versions = [self.environment.versions.get(name) for name in (*toolchain.on_device, *toolchain.on_host)]
        code = [file_digest(_ROOT / f"{name.replace('.', '/')}.py") for name in (self.converter, *self.modules)]
        calibrates = self.app.precision == "int8" and self.capabilities.forms["int8"] in ("source", "fp32")
        return versions, self.app.packages, code, self.converter_settings(), inputs.digest if calibrates else None

    def convert(self, conversion: Conversion) -> CommandResult:
        exported, fed = conversion.exported, TensorFolder.read(conversion.inputs.folder)
        names = [spec.name for spec in exported.facts.inputs]
        for name in (name for name in names if name not in conversion.shapes):
            problem = f"{self.converter_title} needs fixed sizes, but the samples of {name!r} differ in shape."
            advice = "Pad them to one shape, or give each shape a case of its own."
            raise BuildError(f"{problem} {advice} Text and sound are padded to a length that `dims` sets.")
        samples: list[dict[str, str]] = [{} for _ in fed.samples]
        for each in fed.tensors.values():
            samples[each.sample][each.name] = str(fed.folder / each.file)
        request = {
            "converter": self.converter,
            "model": str(conversion.model),
            "output": str(conversion.output),
            "precision": exported.build.effective_precision,
            "input_names": names,
            "shapes": dict(conversion.shapes),
            "outputs": recipe_of(exported.build).outputs,
            "own_outputs": [spec.name for spec in exported.facts.outputs],
            # Each sample has the file of each input, for a converter that calibrates or that tries its result.
            "samples": samples,
        }
        scratch = conversion.output.parent
        for name, content in runner_files(request | self.converter_settings(), (self.converter, *self.modules)).items():
            (scratch / name).write_bytes(content)
        command = runner_command(self.environment.host_python, "convert")
        variables = ALL_SILENT | {"TMPDIR": str(scratch)} | ({"PYTHONPATH": ""} if self.app.packages else {})
        return run_process(command, cwd=scratch, env=variables, timeout_s=self.app.build_timeout_s)

    def build_settings(self, site: Site, build: Build) -> dict[str, Any]:
        names = [spec.name for spec in self.model.describe().inputs]
        return {"folder": str(site.build_folder), "input_names": names}

    def checkup(self) -> Checkup:
        app, precision = self.app, next(iter(self.capabilities.forms))
        identity = json.dumps([app.provider, app.provider_options, app.packages])
        tiny = tiny_model({"kind": "onnx", "precision": precision, "activation_bits": 8})
        return Checkup(app.runtime_kind(), identity, tiny if self.capabilities.format == "onnx" else None)
