"""ncnn takes a float32 model through pnnx, and stores narrower floats by itself."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from goldrun.models.workload import counted_nodes
from goldrun.runtimes.engines import ProfilingRuntime
from goldrun.runtimes.environments import Toolchain
from goldrun.runtimes.ncnn.profile import read_layer_times
from goldrun.runtimes.toolchains import ToolchainRuntime
from goldrun.schemas.errors import ConfigError
from goldrun.schemas.executions import Capabilities, Exported
from goldrun.schemas.profiles import OperatorProfile
from goldrun.schemas.records import Build, InputSet

_HALF_WEIGHTS = (
    "ncnn's fp16 is storage: the weights are rounded everywhere, but the activations only on processors "
    "for which it has float16 kernels, such as Arm's."
)


class Ncnn(ToolchainRuntime, ProfilingRuntime):
    toolchain = Toolchain("ncnn", on_device=("ncnn",), on_host=("pnnx",), bare=("pnnx",))
    converter = "goldrun.runtimes.ncnn.converter"
    modules = ("goldrun.runtimes.ncnn.engine",)

    @property
    def capabilities(self) -> Capabilities:
        return Capabilities(
            forms={"fp32": "fp32", "fp16": "fp32", "bf16": "fp32"}, operator_times=True, counts_in_process=True
        )

    def describe(self) -> None:
        super().describe()
        if self.app.provider.lower() != "cpu":
            raise ConfigError("ncnn runs on the CPU here. Leave this out.", key=("app", "provider"))
        if self.app.optimization != "all":
            raise ConfigError("pnnx always optimises. Leave this out.", key=("app", "optimization"))
        for name, value in self.app.provider_options.items():
            if not (isinstance(value, bool) or value.isdecimal()):
                raise ConfigError("expected true, false or a whole number.", key=("app", "provider_options", name))

    def build(self, model: Exported | None, inputs: InputSet) -> Build:
        build = super().build(model, inputs)
        return replace(build, notes=(*build.notes, _HALF_WEIGHTS)) if build.precision == "fp16" else build

    def own_settings(self, build: Build) -> dict[str, Any]:
        options = self.app.provider_options.items()
        return {"provider_options": {name: x if isinstance(x, bool) else int(x) for name, x in options}}

    def read_profile(self, path: Path, warmup: int, inputs: InputSet) -> OperatorProfile:
        return read_layer_times(path, warmup, counted_nodes(self.model, inputs, self.cache))
