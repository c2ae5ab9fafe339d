"""Compiles an ONNX file to a QNN context binary for one Snapdragon, which needs no such chip."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import onnxruntime

from goldrun.runner import Refusal
from goldrun.runtimes.qnn.engine import CONTEXT_FILE, open_on_htp


def convert(request: dict[str, Any]) -> None:
    options, context = onnxruntime.SessionOptions(), Path(request["output"], CONTEXT_FILE)
    options.add_session_config_entry("ep.context_enable", "1")
    options.add_session_config_entry("ep.context_file_path", str(context))
    options.add_session_config_entry("ep.context_embed_mode", "0")
    open_on_htp(Path(request["model"]), request, options, {})
    if not any(context.parent.glob("*.bin")):
        raise Refusal("QNN took none of the model's nodes, so all would run on the CPU. Use another runtime.")
