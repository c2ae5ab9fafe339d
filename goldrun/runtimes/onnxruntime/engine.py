"""The runner's engine for ONNX Runtime."""

from __future__ import annotations

import hashlib
import json
import os
import sys
from pathlib import Path
from typing import Any

import onnxruntime

from goldrun.models.onnx import engine as plain
from goldrun.runner import Refusal

_LEVELS = {"all": "ENABLE_ALL", "extended": "ENABLE_EXTENDED", "basic": "ENABLE_BASIC", "none": "DISABLE_ALL"}
_CUDA, _TENSORRT = "CUDAExecutionProvider", "TensorrtExecutionProvider"
#: These compile nodes, so an attempt to save the graph fails, and only after all that work.
_COMPILING = ("tensorrt", "nvtensorrtrtx", "migraphx", "openvino", "qnn", "coreml", "nnapi", "vitisai", "dnnl")
_TF32 = "NVIDIA_TF32_OVERRIDE"


def _prepare_nvidia(options: dict[str, str]) -> None:
    """Turns TF32 off unless the user chose, and loads the CUDA libraries that pip installed."""
    # TensorRT has no option for it, nor has CUDA in older runtimes. The libraries read this when they start.
    if "use_tf32" not in options:
        os.environ.setdefault(_TF32, "0")
    if hasattr(onnxruntime, "preload_dlls"):  # It came with 1.21.
        onnxruntime.preload_dlls()


class Engine(plain.Engine):
    def __init__(self, request: dict[str, Any]) -> None:
        super().__init__(request)
        available = onnxruntime.get_available_providers()
        wanted = request["provider"].lower().replace("executionprovider", "")
        matches = [name for name in available if name.lower() == f"{wanted}executionprovider"]
        if not matches:
            raise Refusal(
                f"The provider {request['provider']!r} is not in this device's onnxruntime "
                f"{onnxruntime.__version__}, which has {', '.join(available)}. "
                "Install a build that has it, or change app.provider."
            )
        self.provider = matches[0]
        self.compiles = wanted in _COMPILING
        if self.provider in (_CUDA, _TENSORRT):
            _prepare_nvidia(request["provider_options"])

    def load(self, extra: list[str]) -> None:
        saves_graph = self.request["mode"] == "operators" and not self.compiles
        if not (saves_graph and self._open_and_save(Path(self.request["model"]))):
            super().load(extra)

    def _open_and_save(self, model: Path) -> bool:
        """Leaves the optimised graph, which tells what was fused. A provider that compiles nodes cannot save it."""
        options, graph, weights = onnxruntime.SessionOptions(), Path("optimised.onnx"), Path("optimised.weights")
        options.optimized_model_filepath = str(graph)
        options.add_session_config_entry("session.optimized_model_external_initializers_file_name", weights.name)
        try:
            self.use(self.open_session(model, options))
        except Exception:  # If saving was not the cause, it is raised again without.
            graph.unlink(missing_ok=True)
        weights.unlink(missing_ok=True)
        return graph.exists()

    def _providers(self, model: Path) -> list[tuple[str, dict[str, str]]]:
        options = self.request["provider_options"]
        if self.provider != _TENSORRT:
            return [(self.provider, options)]
        providers = [(_TENSORRT, {**options, **self._engine_cache(model)})]
        # What TensorRT cannot take stays on the same GPU, as it would in an application.
        if _CUDA in onnxruntime.get_available_providers():
            providers.append((_CUDA, {"device_id": options.get("device_id", "0")}))
        return providers

    def _engine_cache(self, model: Path) -> dict[str, str]:
        """Returns the options with which a build's executions share one TensorRT engine.

        The runtime tells engines apart by the names in a graph and not by its weights, so each build gets a folder.
        """
        request, options = self.request, self.request["provider_options"]
        is_wanted = options.get("trt_engine_cache_enable", "true").lower() != "false"
        if not (is_wanted and "build" in request and model == Path(request["model"])):
            return {"trt_engine_cache_enable": "False"}
        key = json.dumps([request["build"], request["optimization"], options, os.environ.get(_TF32)])
        folder = Path(options.get("trt_engine_cache_path", model.parent), hashlib.sha256(key.encode()).hexdigest()[:16])
        folder.mkdir(parents=True, exist_ok=True)
        return {"trt_engine_cache_enable": "True", "trt_engine_cache_path": str(folder)}

    def open_session(self, model: Path, options: Any = None) -> Any:
        request, options = self.request, options or onnxruntime.SessionOptions()
        level = f"ORT_{_LEVELS[request['optimization']]}"
        options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
        options.intra_op_num_threads = request["threads"] or 0
        options.log_severity_level = 3
        # The planner shares buffers by the names of their sizes, which exporters give to unequal ones too. The casts
        # that emulate a precision would bring inputs and outputs into that sharing.
        options.enable_mem_reuse = not request.get("emulated")
        options.enable_profiling = request["mode"] == "operators"
        # Idle threads would otherwise spin while the other model is timed, or while the dumps are written.
        if request["mode"] in ("turns", "dump"):
            options.add_session_config_entry("session.force_spinning_stop", "1")
        for key, value in request["session_config"].items():
            options.add_session_config_entry(key, value)
        session = onnxruntime.InferenceSession(str(model), options, self._providers(model), enable_fallback=False)
        session.disable_fallback()
        if self.provider not in session.get_providers():
            sys.stdout.flush()  # Older runtimes ignore enable_fallback, and print the reason there.
            raise Refusal(f"{self.provider} is installed but did not start; the lines above say why.")
        return session

    def save_profile(self) -> None:
        Path(self.session.end_profiling()).rename("profile.json")

    def facts(self) -> dict[str, str]:
        return {"runtime": "onnxruntime", "version": onnxruntime.__version__, "provider": self.provider}
