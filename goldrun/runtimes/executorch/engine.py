"""The runner's engine for ExecuTorch."""

from __future__ import annotations

import contextlib
import importlib
import json
import re
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
from executorch.extension.pybindings import portable_lib
from executorch.runtime import Runtime

from goldrun.runner import Refusal

MODEL_FILE = "model.pte"
#: The first file lists the program's results by name. The second has the scale and zero point of the quantised ones.
OUTPUTS_FILE, SCALES_FILE = ".goldrun/outputs.json", ".goldrun/scales.json"
_ETDUMP_FILE, _UNUSED_FILE = "profile.etdump", "profile.bin"
_OWN_KERNEL = re.compile(r"native_call_(\w+)")


def load_quantised_kernels() -> None:
    """They run the quantising that XNNPACK does not take. Not every wheel has them."""
    with contextlib.suppress(ImportError):
        importlib.import_module("executorch.kernels.quantized")


def _run_of(block: Any) -> dict[str, Any] | None:
    """Reads one inference from a block of an ETDump, whose times are in nanoseconds."""
    seconds, kernels = None, []
    for event in filter(None, (each.profile_event for each in block.events or ())):
        length = (event.end_time - event.start_time) / 1e9
        if event.name == "Method::execute":
            seconds = length
        elif event.delegate_debug_id_str:
            kernels.append((event.delegate_debug_id_str.partition(" #")[0], length, True))
        elif own := _OWN_KERNEL.match(event.name or ""):
            kernels.append((own[1].lstrip("_"), length, False))
    return None if seconds is None else {"seconds": seconds, "kernels": kernels}


class Engine:
    def __init__(self, request: dict[str, Any]) -> None:
        self.request, self.folder = request, Path(request["folder"])
        self.outputs = json.loads((self.folder / OUTPUTS_FILE).read_bytes())
        self.scales = json.loads((self.folder / SCALES_FILE).read_bytes())
        if request["precision"] == "int8":
            load_quantised_kernels()
        self.runtime = Runtime.get()

    def load(self, extra: list[str]) -> None:
        if (threads := self.request["threads"]) and threads != portable_lib._threadpool_get_thread_count():
            portable_lib._unsafe_reset_threadpool(threads)
        profiles = self.request["mode"] == "operators"
        self.program = self.runtime.load_program(self.folder / MODEL_FILE, enable_etdump=profiles)
        self.method = self.program.load_method("forward")

    def feed(self, arrays: dict[str, Any]) -> list[Any]:
        tensors = [torch.from_numpy(np.array(arrays[name], order="C")) for name in self.request["input_names"]]
        is_half = self.request["precision"] == "fp16"
        return [each.half() if is_half and each.dtype == torch.float32 else each for each in tensors]

    def infer(self, feed: list[Any]) -> Any:
        return self.method.execute(feed)

    def unreadable(self, name: str) -> str | None:
        return None if name in self.outputs else "the quantised build fused it away"

    def fetch(self, feed: list[Any], names: list[str]) -> list[tuple[Any, None]]:
        """A quantised result leaves the program dequantised, and gets its integers back here."""
        results, found = dict(zip(self.outputs, self.infer(feed))), []
        for name in names:
            values = results[name].contiguous().numpy()
            if name in self.scales:
                scale, zero_point = self.scales[name]
                values = (np.rint(values / np.float32(scale)) + zero_point).astype(np.int8)
            found.append((values, None))
        return found

    def save_profile(self) -> None:
        from executorch.devtools.etdump.serialize import deserialize_from_etdump_flatcc

        self.program.write_etdump_result_to_file(_ETDUMP_FILE, _UNUSED_FILE)
        if not Path(_ETDUMP_FILE).exists():
            problem = f"ExecuTorch {version('executorch')} writes no ETDump."
            raise Refusal(f"{problem} Use 1.5 or later, or set profile.operator_runs to 0.")
        blocks = deserialize_from_etdump_flatcc(Path(_ETDUMP_FILE).read_bytes()).run_data
        Path("profile.json").write_text(json.dumps(list(filter(None, map(_run_of, blocks)))))

    def facts(self) -> dict[str, str]:
        return {"runtime": "executorch", "version": version("executorch"), "provider": "XNNPACK"}
