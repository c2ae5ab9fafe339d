"""The runner's engine for an ONNX model's goldens: ONNX Runtime on the CPU, with no optimisation."""

from __future__ import annotations

import ctypes
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

_FLOATS = {"tensor(float)": "float32", "tensor(float16)": "float16"}
_UNREADABLE = ("optional", "sparse", "seq(tensor(bfloat16", "float8", "float4", "int4", "int2", "complex")


class Engine:
    #: The arrays that it returns stay as they are in the next inference.
    outputs_last = True

    def __init__(self, request: dict[str, Any]) -> None:
        self.request = request

    def open_session(self, model: Path) -> Any:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 3
        if self.request.get("mode") == "dump":  # Idle threads would otherwise spin while the files are written.
            options.add_session_config_entry("session.force_spinning_stop", "1")
        if folder := self.request.get("weights_folder"):
            options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
        source = model.read_bytes() if folder else str(model)
        return onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])

    def use(self, session: Any) -> None:
        self.session, self.types = session, {output.name: output.type for output in session.get_outputs()}

    def load(self, extra: list[str]) -> None:
        """`extra` are tensors to have as further outputs."""
        model = Path(self.request["model"])
        if not extra:
            self.use(self.open_session(model))
            return
        # Protobuf merges messages that follow each other, so a suffix turns tensors into outputs. Weight files are
        # found relative to the model, so a model that has some is merged beside them.
        folder = model.parent if self.request["has_weight_files"] else Path()
        with tempfile.NamedTemporaryFile(dir=folder, suffix=".onnx") as merged, model.open("rb") as source:
            shutil.copyfileobj(source, merged)
            merged.write(b"".join(bytes.fromhex(self.request["suffixes"][name]) for name in extra))
            merged.flush()
            self.use(self.open_session(Path(merged.name)))

    def feed(self, arrays: dict[str, Any]) -> dict[str, Any]:
        """A build may take float32 where its source took float16, and the reverse."""
        types = {value.name: _FLOATS.get(value.type) for value in self.session.get_inputs()}
        return {name: arrays[name].astype(kind or arrays[name].dtype, copy=False) for name, kind in types.items()}

    def infer(self, feed: dict[str, Any]) -> None:
        self.session.run(None, feed)

    def unreadable(self, name: str) -> str | None:
        kind = self.types[name]
        return f"its type, {kind}, cannot be dumped" if any(word in kind for word in _UNREADABLE) else None

    def fetch(self, feed: dict[str, Any], names: list[str]) -> list[tuple[Any, str | None]]:
        """Returns each value, with its type's name where that is bfloat16, which comes as its bits."""
        halves = [name for name in names if self.types[name] == "tensor(bfloat16)"]
        others = [name for name in names if name not in halves]
        if halves and all(
            self.types[name].startswith("tensor(") and "string" not in self.types[name] for name in names
        ):
            return self._fetch_with_bits(feed, names)
        found: dict[str, tuple[Any, str | None]] = {}
        found.update(zip(others, ((value, None) for value in (self.session.run(others, feed) if others else ()))))
        found.update(zip(halves, self._fetch_with_bits(feed, halves) if halves else ()))
        return [found[name] for name in names]

    def _fetch_with_bits(self, feed: dict[str, Any], names: list[str]) -> list[tuple[Any, str | None]]:
        values = {name: onnxruntime.OrtValue.ortvalue_from_numpy(array) for name, array in feed.items()}
        fetched: list[tuple[Any, str | None]] = []
        for value in self.session.run_with_ort_values(names, values):
            if value.data_type() == "tensor(bfloat16)":
                bits = np.empty(value.shape(), np.uint16)
                ctypes.memmove(bits.ctypes.data, value.data_ptr() if bits.size else 0, bits.nbytes)
                fetched.append((bits, "bfloat16"))
            else:
                array = value.numpy().copy()
                fetched.append((array, array.dtype.name))
        return fetched
