"""Qualcomm's HTP computes a float model in fp16, and takes an int8 one in QDQ form."""

from dataclasses import replace
from typing import Any

from goldrun.runtimes.environments import Toolchain
from goldrun.runtimes.onnxruntime.profile import read_trace
from goldrun.runtimes.qnn.profile import with_cycles
from goldrun.runtimes.toolchains import ToolchainRuntime
from goldrun.schemas.config.root import ProfileConfig
from goldrun.schemas.errors import ConfigError
from goldrun.schemas.executions import Capabilities, Exported
from goldrun.schemas.interfaces import Site
from goldrun.schemas.profiles import OperatorProfile
from goldrun.schemas.records import Build, InputSet

#: Without a `soc_model` the emulator computes in float32, which no HTP does. 57 is the Snapdragon 8 Gen 3.
#: The other option keeps the quantising of inputs and outputs on the HTP, so that it does not read as a fallback.
_DEFAULTS = {"soc_model": "57", "offload_graph_io_quantization": "0"}
#: Each is about twice the largest error of that operator alone on the emulator, in fp16, over inputs of three sizes.
_APPROXIMATED = {"Softmax": 3e-3, "Sin": 3e-3, "Cos": 3e-3, "Gelu": 2e-3, "HardSwish": 2e-3, "Elu": 1.5e-3}
_APPROXIMATED |= dict.fromkeys(("Sigmoid", "Div", "Reciprocal", "Tanh"), 1e-3)


class Qnn(ToolchainRuntime):
    toolchain = Toolchain("qnn", on_device=("onnxruntime-qnn", "onnxruntime"))
    converter = "goldrun.runtimes.qnn.converter"
    modules = ("goldrun.runtimes.qnn.engine", "goldrun.models.onnx.engine")

    @property
    def capabilities(self) -> Capabilities:
        return Capabilities(
            forms={"fp16": "fp32", "int8": "wide-int8" if self.app.activation_bits == 16 else "int8"},
            operator_times=True,
            accelerator="the HTP",
            counts_in_process=True,
            activation_bits=(8, 16),
        )

    @property
    def _options(self) -> dict[str, str]:
        given = self.app.provider_options.items()
        return _DEFAULTS | {name: str(int(x)) if isinstance(x, bool) else x for name, x in given}

    def describe(self) -> None:
        super().describe()
        if "provider" in self.app.model_dump(exclude_defaults=True) and self.app.provider.lower() != "htp":
            raise ConfigError("qnn runs on the HTP. Leave this out.", key=("app", "provider"))
        if not (soc := self._options["soc_model"]).isdecimal() or not int(soc):
            problem = "expected QNN's number for the chip, such as 57 for the Snapdragon 8 Gen 3."
            raise ConfigError(problem, key=("app", "provider_options", "soc_model"))

    def build(self, model: Exported | None, inputs: InputSet) -> Build:
        return replace(super().build(model, inputs), approximated=_APPROXIMATED)

    def converter_settings(self) -> dict[str, Any]:
        return {"provider_options": self._options, "optimization": self.app.optimization}

    def own_settings(self, build: Build) -> dict[str, Any]:
        return {"provider_options": self._options}

    def profile_operators(
        self, site: Site, build: Build, inputs: InputSet, profile: ProfileConfig
    ) -> OperatorProfile | None:
        runs = profile.operator_runs or 1  # Only a profile tells which operators fell back to the CPU.
        trace, warmup, facts = self.record_profile(site, build, profile.warmup, runs)
        types = {each.name: each.op_type for each in self.model.describe().operators.values()}
        return with_cycles(read_trace(trace, warmup, facts["provider"]), trace.with_name("cycles.csv"), runs, types)
