"""OpenVINO takes a float32 model, and lowers a float precision by itself."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from goldrun.runtimes.engines import EngineRuntime, ProfilingRuntime
from goldrun.runtimes.environments import Toolchain
from goldrun.runtimes.openvino.profile import read_counters
from goldrun.schemas.dtypes import Precision
from goldrun.schemas.errors import ConfigError
from goldrun.schemas.executions import Calibration, Capabilities
from goldrun.schemas.interfaces import Site
from goldrun.schemas.profiles import OperatorProfile
from goldrun.schemas.records import Build, InputSet


class OpenVino(EngineRuntime, ProfilingRuntime):
    modules = ("goldrun.runtimes.openvino.engine",)
    toolchain = Toolchain("openvino", on_device=("openvino",))

    @property
    def capabilities(self) -> Capabilities:
        return Capabilities(
            # Without VNNI, its products of full eight-bit weights saturate.
            forms={"fp32": "fp32", "fp16": "fp32", "bf16": "fp32", "int8": "narrow-int8", "int4": "int4"},
            recipes=("static", "dynamic", "weights"),
            own_dumps=True,
            operator_times=True,
            accelerator=None if self.app.provider.lower() == "cpu" else self.app.provider,
            counts_in_process=True,
        )

    def describe(self) -> None:
        if self.app.optimization != "all":
            raise ConfigError("OpenVINO always optimises. Leave this out.", key=("app", "optimization"))
        if self.app.keep_float and self.app.precision in ("fp16", "bf16"):
            raise ConfigError("OpenVINO chooses by itself what stays in float32.", key=("app", "keep_float"))

    def own_settings(self, build: Build) -> dict[str, Any]:
        options = self.app.provider_options.items()
        return {"provider_options": {key: ("NO", "YES")[x] if isinstance(x, bool) else x for key, x in options}}

    def read_profile(self, path: Path, warmup: int, inputs: InputSet) -> OperatorProfile:
        return read_counters(path, warmup)

    def calibration(self, site: Site, build: Build, precision: Precision) -> Calibration:
        return replace(super().calibration(site, build, precision), precision="int8" if precision == "int8" else "fp32")
