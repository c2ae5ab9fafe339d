"""The runner's engine for LiteRT, with XNNPACK on in every execution."""

from __future__ import annotations

import json
import os
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from goldrun.runner import Refusal

MODEL_FILE = "model.tflite"
#: This file gives the file's port for each input and output, under the name that it has in the case.
PORTS_FILE = ".goldrun/ports.json"
#: This is TFLITE_XNNPACK_DELEGATE_FLAG_FORCE_FP16.
FORCE_FP16 = 4


def ports_of(path: Path) -> dict[str, Any]:
    """Describes the inputs, the outputs and the other computed tensors of a file's first subgraph."""
    interpreter = Interpreter(str(path))
    details = {each["index"]: each for each in interpreter.get_tensor_details()}

    def port(index: int, key: str | None = None) -> dict[str, Any]:
        each = details[index]
        scale, zero_point = each["quantization"]
        return {
            "key": key or each["name"] or f"tensor_{index}",
            "index": int(index),
            "dtype": np.dtype(each["dtype"]).name,
            "shape": each["shape"].tolist(),
            "open_axes": np.flatnonzero(each["shape_signature"] < 0).tolist(),
            "scale": float(scale),
            "zero_point": int(zero_point),
        }

    found: dict[str, Any] = {"signature": None}
    listed = {"inputs": interpreter.get_input_details(), "outputs": interpreter.get_output_details()}
    order = {side: [each["index"] for each in ports] for side, ports in listed.items()}
    found.update({side: [port(index) for index in indices] for side, indices in order.items()})
    for key, signature in interpreter._get_full_signature_list().items():
        if interpreter._interpreter.GetSubgraphIndexFromSignature(key) == 0:
            found["signature"] = key
            for side, indices in order.items():
                named = sorted(signature[side].items(), key=lambda pair: indices.index(pair[1]))
                found[side] = [port(index, name) for name, index in named]
    varying, found["tensors"] = set(order["inputs"]), []
    for operator in interpreter._get_ops_details():
        if not varying.isdisjoint(operator["inputs"]):
            varying.update(operator["outputs"])
            found["tensors"] += [dict(port(index), operator=operator["op_name"]) for index in operator["outputs"]]
    found["has_halves"] = any(each["dtype"] == np.float16 for each in details.values())
    found["has_scales"] = any(len(each["quantization_parameters"]["scales"]) for each in details.values())
    return found


class _Interpreted:
    """LiteRT's Interpreter takes every type of tensor, and can keep the intermediate ones."""

    def __init__(self, path: Path, threads: int, *, keeps_tensors: bool) -> None:
        self.interpreter = Interpreter(str(path), num_threads=threads, experimental_preserve_all_tensors=keeps_tensors)
        self.shapes: list[tuple[int, ...]] | None = None

    def run(self, feed: list[tuple[dict[str, Any], Any]]) -> None:
        if self.shapes != (shapes := [array.shape for _, array in feed]):
            for port, array in feed:
                if port["open_axes"]:
                    self.interpreter.resize_tensor_input(port["index"], array.shape)
            self.interpreter.allocate_tensors()
            self.shapes = shapes
        for port, array in feed:
            self.interpreter.set_tensor(port["index"], array)
        self.interpreter.invoke()

    def read(self, port: dict[str, Any]) -> Any:
        return self.interpreter.get_tensor(port["index"])


class _TimedWhole(_Interpreted):
    """Stands in for the profiler, which cannot run a model whose outputs get their sizes only as it runs."""

    def __init__(self, path: Path, threads: int, problem: str) -> None:
        super().__init__(path, threads, keeps_tensors=False)
        self.note = f"The operators have no times, since LiteRT's profiler cannot run this model: {problem}"
        self.runs: list[dict[str, Any]] = []

    def run(self, feed: list[tuple[dict[str, Any], Any]]) -> None:
        started = time.perf_counter()
        super().run(feed)
        seconds = time.perf_counter() - started
        self.runs.append({"seconds": seconds, "kernels": [("WholeModel", seconds, True)], "notes": [self.note]})


class _InHalves:
    """Only LiteRT's CompiledModel can make XNNPACK compute in float16."""

    def __init__(self, path: Path, threads: int) -> None:
        from ai_edge_litert import compiled_model as api

        if not hasattr(api, "CpuOptions"):
            raise Refusal(f"ai-edge-litert {version('ai-edge-litert')} cannot compute in float16. Use 2.3 or later.")
        cpu = api.CpuOptions(num_threads=threads, xnnpack_flags=FORCE_FP16)
        options = api.Options(hardware_accelerators=api.HardwareAccelerator.CPU, cpu_options=cpu)
        self.model = api.CompiledModel.from_file(str(path), options=options)
        names = self.model.get_signature_by_index(0)
        self.inputs = dict(zip(names["inputs"], self.model.create_input_buffers(0)))
        self.outputs = dict(zip(names["outputs"], self.model.create_output_buffers(0)))

    def run(self, feed: list[tuple[dict[str, Any], Any]]) -> None:
        for port, array in feed:
            if list(array.shape) != port["shape"]:
                raise Refusal(f"At fp16, {port['key']!r} must have the shape that the file stores: {port['shape']}.")
            self.inputs[port["key"]].write(array)
        try:
            self.model.run_by_index(0, list(self.inputs.values()), list(self.outputs.values()))
        except RuntimeError as error:
            advice = "It needs outputs whose sizes are known beforehand. Use fp32, or a file with fixed shapes."
            raise Refusal(f"LiteRT cannot run this model at fp16. {advice}") from error

    def read(self, port: dict[str, Any]) -> Any:
        return self.outputs[port["key"]].read(int(np.prod(port["shape"])), port["dtype"]).reshape(port["shape"])


def _as_taken(array: Any, port: dict[str, Any]) -> Any:
    if port.get("channels_last"):
        array = np.moveaxis(array, 1, -1)
    if np.dtype(port["dtype"]).kind in "iu":
        limits = np.iinfo(port["dtype"])
        if array.dtype.kind == "f" and port["scale"]:
            array = np.clip(np.rint(array / np.float32(port["scale"])) + port["zero_point"], limits.min, limits.max)
        elif array.size and not limits.min <= array.min() <= array.max() <= limits.max:
            raise Refusal(f"The values of {port['key']!r} do not fit the {port['dtype']} that the file takes.")
    return array.astype(port["dtype"], order="C").reshape(array.shape if port["open_axes"] else port["shape"])


class Engine:
    def __init__(self, request: dict[str, Any]) -> None:
        self.request, folder = request, Path(request["folder"])
        self.path, self.ports = folder / MODEL_FILE, json.loads((folder / PORTS_FILE).read_bytes())
        self.is_half = request["precision"] == "fp16" and request.get("forces_fp16", True)
        # Left alone, LiteRT takes one thread, where the other runtimes take all.
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        self.threads = request["threads"] or cores or 1
        self.session: Any = None

    def load(self, extra: list[str]) -> None:
        if self.request["mode"] == "operators":
            from goldrun.runtimes.litert.profiler import Profiled

            self.session = Profiled(self.path, self.threads, FORCE_FP16 if self.is_half else None)
        elif self.is_half:
            self.session = _InHalves(self.path, self.threads)
        else:
            self.session = _Interpreted(self.path, self.threads, keeps_tensors=bool(extra))
            self.session.interpreter.allocate_tensors()

    def feed(self, arrays: dict[str, Any]) -> list[tuple[dict[str, Any], Any]]:
        return [(port, _as_taken(arrays[name], port)) for name, port in self.ports["inputs"].items()]

    def infer(self, feed: list[tuple[dict[str, Any], Any]]) -> None:
        try:
            self.session.run(feed)
        except Refusal as refusal:
            if self.request["mode"] != "operators":
                raise
            self.session = _TimedWhole(self.path, self.threads, str(refusal))
            self.session.run(feed)

    def _port(self, name: str) -> Any:
        return self.ports["outputs"].get(name) or self.ports["tensors"].get(name)

    def unreadable(self, name: str) -> str | None:
        if name in self.ports["outputs"]:
            return None
        if name not in self.ports["tensors"]:
            return "the file has no such tensor"
        return "LiteRT shows no intermediate tensors while it computes in float16" if self.is_half else None

    def fetch(self, feed: list[tuple[dict[str, Any], Any]], names: list[str]) -> list[tuple[Any, None]]:
        self.session.run(feed)
        return [(self.session.read(self._port(name)), None) for name in names]

    def save_profile(self) -> None:
        Path("profile.json").write_text(json.dumps(self.session.runs))

    def facts(self) -> dict[str, str]:
        return {"runtime": "litert", "version": version("ai-edge-litert"), "provider": "XNNPACK"}
