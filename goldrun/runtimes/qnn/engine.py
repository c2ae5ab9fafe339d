"""The runner's engine for Qualcomm's HTP: ONNX Runtime with the QNN plug-in, on a model that is already compiled."""

from __future__ import annotations

import platform
from pathlib import Path
from typing import Any

import onnxruntime
import onnxruntime_qnn

from goldrun.models.onnx import engine as plain
from goldrun.runner import Refusal

CONTEXT_FILE, CYCLES_FILE = "context.onnx", "cycles.csv"
_LEVELS = {"all": "ENABLE_ALL", "extended": "ENABLE_EXTENDED", "basic": "ENABLE_BASIC", "none": "DISABLE_ALL"}


def _devices() -> list[Any]:
    def listed() -> list[Any]:
        return [each for each in onnxruntime.get_ep_devices() if each.ep_name == onnxruntime_qnn.EP_NAME]

    onnxruntime.set_default_logger_severity(3)
    if not listed():
        onnxruntime.register_execution_provider_library(onnxruntime_qnn.EP_NAME, onnxruntime_qnn.get_library_path())
    if not (found := listed()):
        raise Refusal("The QNN plug-in finds no HTP on this machine.")
    return [each for each in found if each.device.type == onnxruntime.OrtHardwareDeviceType.NPU] or found


def open_on_htp(model: Path, request: dict[str, Any], options: Any, more: dict[str, str]) -> Any:
    """`more` are provider options besides the config's."""
    options.log_severity_level = 3
    options.graph_optimization_level = getattr(
        onnxruntime.GraphOptimizationLevel, f"ORT_{_LEVELS[request['optimization']]}"
    )
    settings = {"backend_path": onnxruntime_qnn.get_qnn_htp_path(), **request["provider_options"], **more}
    options.add_provider_for_devices(_devices(), settings)
    session = onnxruntime.InferenceSession(str(model), options, enable_fallback=False)
    session.disable_fallback()
    return session


class Engine(plain.Engine):
    def load(self, extra: list[str]) -> None:
        request, options = self.request, onnxruntime.SessionOptions()
        options.intra_op_num_threads = request["threads"] or 0
        options.enable_profiling = request["mode"] == "operators"
        cycles = {"profiling_level": "detailed", "profiling_file_path": CYCLES_FILE} if options.enable_profiling else {}
        self.use(open_on_htp(Path(request["folder"], CONTEXT_FILE), request, options, cycles))

    def save_profile(self) -> None:
        Path(self.session.end_profiling()).rename("profile.json")

    def facts(self) -> dict[str, str]:
        facts = {"runtime": "qnn", "version": onnxruntime_qnn.__version__, "onnxruntime": onnxruntime.__version__}
        facts.update(provider=onnxruntime_qnn.EP_NAME, soc_model=self.request["provider_options"]["soc_model"])
        if platform.machine().lower() in ("x86_64", "amd64"):
            facts["emulator"] = "HTP"
        return facts
