"""A base for the toolchains that lower a float32 model by themselves, and run it on XNNPACK."""

from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from goldrun.models.recipe import RECIPE_FILE, recipe_of
from goldrun.models.workload import counted_nodes
from goldrun.runtimes.base import OWN_FOLDER
from goldrun.runtimes.checkup import Checkup, TinyApp
from goldrun.runtimes.engines import ProfilingRuntime
from goldrun.runtimes.scales import with_scales
from goldrun.runtimes.toolchains import ToolchainRuntime
from goldrun.runtimes.xnnpack import read_kernel_times
from goldrun.schemas.errors import ConfigError
from goldrun.schemas.executions import Capabilities, Exported
from goldrun.schemas.profiles import OperatorProfile
from goldrun.schemas.records import Build, InputSet

#: In float16, XNNPACK is off by up to a few roundings in these. The measured errors are under half of these limits.
_IN_HALVES = {"Softmax": 3e-3} | dict.fromkeys(("Sigmoid", "Swish", "HardSwish", "Gelu", "Conv", "Gemm"), 1.5e-3)
_TWICE = """import torch


class Twice(torch.nn.Module):
    def forward(self, x):
        return x + x
"""


def _write_tiny_model(folder: Path) -> dict[str, Any]:
    (folder / "twice.py").write_text(_TWICE)
    return {"kind": "torch", "model": f"{folder / 'twice.py'}:Twice", "precision": "fp32"}


class DelegatingRuntime(ToolchainRuntime, ProfilingRuntime):
    """Its converter gets a model that takes and returns tensors by position, by default as an exported program."""

    source_format: ClassVar[str] = "pt2"
    #: These keys of the app mean nothing to it.
    refused_keys: ClassVar[tuple[str, ...]] = ("provider", "provider_options", "optimization")

    @property
    def capabilities(self) -> Capabilities:
        forms: Any = dict.fromkeys(("fp32", "fp16", "int8"), "fp32")
        return self.in_its_runner(Capabilities(forms, self.source_format, operator_times=True))

    def describe(self) -> None:
        super().describe()
        given = self.app.model_dump(exclude_defaults=True)
        for key in (key for key in self.refused_keys if key in given):
            problem = f"{self.app.runtime_kind()} runs on the CPU through XNNPACK, as its converter leaves the model."
            raise ConfigError(f"{problem} Leave this out.", key=("app", key))

    def build(self, model: Exported | None, inputs: InputSet) -> Build:
        build = super().build(model, inputs)
        if build.precision == "fp16":
            return replace(build, approximated=_IN_HALVES)
        if build.precision != "int8":
            return build
        recipe = with_scales(recipe_of(build), build.folder / OWN_FOLDER)
        stored = self.cache.get("recipe", (build.digest, repr(recipe)), recipe.write)
        return replace(build, recipe=stored.folder / RECIPE_FILE)

    def own_settings(self, build: Build) -> dict[str, Any]:
        return {}

    def read_profile(self, path: Path, warmup: int, inputs: InputSet) -> OperatorProfile:
        return read_kernel_times(path, warmup, counted_nodes(self.model, inputs, self.cache))

    def checkup(self) -> Checkup:
        checkup = super().checkup()
        return replace(checkup, tiny=checkup.tiny or TinyApp("model", _write_tiny_model))
