"""The runner's engine for ncnn."""

from __future__ import annotations

import json
import time
from pathlib import Path
from typing import Any

import ncnn

from goldrun.runner import Refusal

PARAM_FILE, WEIGHTS_FILE = "model.ncnn.param", "model.ncnn.bin"
#: This file says where the batch axis is in each input and output, which pnnx alone knows.
BLOBS_FILE = ".goldrun/blobs.json"


class Engine:
    def __init__(self, request: dict[str, Any]) -> None:
        self.request, self.folder = request, Path(request["folder"])
        blobs = json.loads((self.folder / BLOBS_FILE).read_bytes())
        self.inputs, self.outputs = blobs["inputs"], blobs["outputs"]
        self.runs: list[dict[str, Any]] = []

    def _set_options(self, options: Any) -> None:
        request = self.request
        # Left alone, ncnn takes float16 wherever the processor has it.
        options.use_fp16_packed = options.use_fp16_storage = request["precision"] == "fp16"
        options.use_bf16_packed = options.use_bf16_storage = request["precision"] == "bf16"
        options.use_fp16_arithmetic = options.use_vulkan_compute = False
        options.lightmode = request["mode"] != "operators"
        if request["threads"]:
            options.num_threads = request["threads"]
        for name, value in request["provider_options"].items():
            if name.startswith("_") or not isinstance(getattr(options, name, None), int):
                known = (x for x in dir(options) if x[0] != "_" and isinstance(getattr(options, x), int))
                raise Refusal(f"ncnn has no option {name!r}. Use one of: {', '.join(known)}.")
            setattr(options, name, value)

    def load(self, extra: list[str]) -> None:
        self.net = ncnn.Net()
        self._set_options(self.net.opt)
        if self.net.load_param(str(self.folder / PARAM_FILE)) or self.net.load_model(str(self.folder / WEIGHTS_FILE)):
            raise Refusal(f"ncnn {ncnn.__version__} cannot load what pnnx wrote. The lines above say why.")
        self.wanted = [name for name in self.request["outputs"] if not self.unreadable(name)]

    def feed(self, arrays: dict[str, Any]) -> dict[str, Any]:
        """ncnn has only float32 and int32."""
        mats = {}
        for name, each in self.inputs.items():
            array = arrays[name].astype(each["dtype"], order="C")
            array = array.reshape(array.shape or (1,))
            mats[each["blob"]] = ncnn.Mat(array, batch_index=each["batch_index"]).clone()
        return mats

    def _extract(self, extractor: Any, blob: Any, *, raw: bool = False) -> Any:
        status, mat = extractor.extract(blob, int(raw))
        if status:
            raise Refusal(f"ncnn fails with status {status} on the way to its blob {blob}.")
        return mat

    def _started(self, feed: dict[str, Any]) -> Any:
        extractor = self.net.create_extractor()
        for blob, mat in feed.items():
            extractor.input(blob, mat)
        return extractor

    def _time_layers(self, feed: dict[str, Any]) -> None:
        """A blob is computed when it is first asked for, so asking for each in turn times the layers."""
        layers = [(each.name, each.type, each.tops[0]) for each in self.net.layers() if each.type != "Input"]
        stamps, extractor = [time.perf_counter()], self._started(feed)
        for _, _, blob in layers:
            self._extract(extractor, blob, raw=True)
            stamps.append(time.perf_counter())
        times = [(name, kind, end - start) for (name, kind, _), start, end in zip(layers, stamps, stamps[1:])]
        self.runs.append({"seconds": stamps[-1] - stamps[0], "layers": times})

    def infer(self, feed: dict[str, Any]) -> None:
        if self.request["mode"] == "operators":
            self._time_layers(feed)
            return
        extractor = self._started(feed)
        for name in self.wanted:
            self._extract(extractor, self.outputs[name]["blob"])

    def unreadable(self, name: str) -> str | None:
        return None if name in self.outputs else "pnnx merged it with another tensor"

    def fetch(self, feed: dict[str, Any], names: list[str]) -> list[tuple[Any, None]]:
        extractor, found = self._started(feed), []
        for each in (self.outputs[name] for name in names):
            mat = self._extract(extractor, each["blob"])
            if mat.empty():
                raise Refusal(f"ncnn leaves its blob {each['blob']} empty.")
            found.append((mat.numpy(batch_index=each["batch_index"]).copy(), None))
        return found

    def save_profile(self) -> None:
        Path("profile.json").write_text(json.dumps(self.runs))

    def facts(self) -> dict[str, str]:
        return {"runtime": "ncnn", "version": ncnn.__version__}
