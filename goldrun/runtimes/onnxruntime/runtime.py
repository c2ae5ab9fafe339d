"""ONNX Runtime: what each execution provider needs of a build and of its options. The engine knows the rest."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from goldrun.runtimes.checkup import CUDA, CUDA_LIBRARIES, Checkup
from goldrun.runtimes.engines import EngineRuntime
from goldrun.runtimes.environments import Toolchain
from goldrun.runtimes.onnxruntime.profile import read_trace
from goldrun.runtimes.runners.sdk import CEngine
from goldrun.schemas.config.root import ProfileConfig
from goldrun.schemas.dtypes import Precision
from goldrun.schemas.executions import Calibration, Capabilities, Exported
from goldrun.schemas.interfaces import Site
from goldrun.schemas.profiles import OperatorProfile
from goldrun.schemas.records import Build, InputSet

_LEVELS = ("all", "extended", "basic", "none")
_ON_THE_CPU = ("cpu", "xnnpack", "dnnl", "acl")
#: On x86 without VNNI, the runtime's uint8 x int8 products saturate at 16 bits unless this is set.
_EXACT_PRODUCTS = {"session.x64quantprecision": "1"}
#: The runtime would quantise the float weights of an operator whose neighbours are quantised, with one scale for all.
_FLOAT_STAYS = {"optimization.disable_specified_optimizers": "WeightBiasQuantization"}
_TENSORRT = ("tensorrt", "nvtensorrtrtx")
#: TensorRT uses a narrow type only with its switch, whatever the graph says.
_TENSORRT_SWITCHES = {"fp16": "trt_fp16_enable", "int8": "trt_int8_enable"}
_COPIES = "The latency includes copying the inputs to the GPU and the outputs back."
_FLOAT_INT8 = (
    "int8 was emulated: the CUDA provider dequantises and computes in float32, so the latency does not predict "
    "int8's. Use the tensorrt provider for that."
)


class OnnxRuntime(EngineRuntime):
    modules = ("goldrun.runtimes.onnxruntime.engine", "goldrun.models.onnx.engine")
    toolchain = Toolchain(on_device=("onnxruntime",))
    c_engine = CEngine(
        Path(__file__).parent,
        "libonnxruntime.so",
        companions=("libonnxruntime_providers_*.so", "libQnn*.so"),
        header="onnxruntime_c_api.h",
    )

    @property
    def _provider(self) -> str:
        return self.app.provider.lower().removesuffix("executionprovider")

    @property
    def capabilities(self) -> Capabilities:
        own = Capabilities(
            forms={
                "fp32": "fp32",
                # The CPU provider would run a float16 graph in float32, and drop the rounding.
                "fp16": "rounded-fp16" if self._provider == "cpu" else "fp16",
                "bf16": "rounded-bf16",
                "int8": "symmetric-int8" if self._provider in _TENSORRT else "int8",
                "int4": "int4",
            },
            recipes=("static", "weights") if self._provider in _TENSORRT else ("static", "dynamic", "weights"),
            activation_bits=(8,) if self._provider in _TENSORRT else (8, 16),
            emulates_wide_activations=True,
            own_dumps=True,
            operator_times=True,
            accelerator=None if self._provider in _ON_THE_CPU else self.app.provider,
            plainer_settings=[{"optimization": level} for level in _LEVELS[_LEVELS.index(self.app.optimization) + 1 :]],
        )
        return self.in_its_runner(own)

    def build(self, model: Exported | None, inputs: InputSet) -> Build:
        assert model
        build, operators = super().build(model, inputs), model.facts.tensors.values()
        if build.scheme and build.scheme.recipe != "weights":
            build = replace(build, load_options=_EXACT_PRODUCTS | (_FLOAT_STAYS if self.app.keep_float else {}))
        is_qdq = build.weight_bits or any(operator.op_type == "DequantizeLinear" for operator in operators)
        if self._provider == "cuda" and is_qdq:
            return replace(build, emulated=True, notes=(*build.notes, _FLOAT_INT8))
        return replace(build, notes=(*build.notes, _COPIES)) if self._provider in ("cuda", *_TENSORRT) else build

    def own_settings(self, build: Build) -> dict[str, Any]:
        """Adds the provider options that the precision needs, and spells booleans as the provider does."""
        options = self.app.provider_options
        if self._provider == "tensorrt" and build.effective_precision in _TENSORRT_SWITCHES:
            options = {_TENSORRT_SWITCHES[build.effective_precision]: True, **options}
        words = ("False", "True") if self._provider in ("tensorrt", "acl") else ("0", "1")
        return {
            "provider_options": {key: words[x] if isinstance(x, bool) else x for key, x in options.items()},
            "emulated": build.emulated,
            "session_config": build.load_options,
        }

    def profile_operators(
        self, site: Site, build: Build, inputs: InputSet, profile: ProfileConfig
    ) -> OperatorProfile | None:
        # Only a profile tells whether another provider really ran the nodes.
        if not (runs := profile.operator_runs or int(self._provider != "cpu")):
            return None
        trace, warmup, facts = self.record_profile(site, build, profile.warmup, runs)
        return read_trace(trace, warmup, facts["provider"])

    def calibration(self, site: Site, build: Build, precision: Precision) -> Calibration:
        return replace(super().calibration(site, build, precision), symmetric=self._provider in _TENSORRT)

    def checkup(self) -> Checkup:
        on_nvidia = self._provider in ("cuda", *_TENSORRT)
        return replace(super().checkup(), needs=frozenset((CUDA, *CUDA_LIBRARIES) if on_nvidia else ()))
