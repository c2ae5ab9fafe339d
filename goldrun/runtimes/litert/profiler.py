"""Runs a model under LiteRT's profiler, which only its C API offers. The declarations follow `litert/c/*.h`."""

from __future__ import annotations

import ctypes
import re
import time
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from importlib.metadata import version
from pathlib import Path
from typing import Any

import ai_edge_litert

from goldrun.runner import Refusal

_CPU, _FOR_WRITING = 1, 1
#: These are the types of event for an operator of the interpreter's, and for a kernel inside a delegate.
_OPERATOR, _IN_DELEGATE = 2, (4, 8)
#: A LiteRtLayout is only handed on. It has a rank, and eight sizes and strides.
_Layout = c_int * 17
_KEEP_PAYLOAD = ctypes.CFUNCTYPE(None, c_void_p)(lambda _: None)


class _TensorType(ctypes.Structure):
    _fields_ = (("element_type", c_int), ("layout", _Layout))


class _Event(ctypes.Structure):
    _fields_ = (
        ("tag", c_char_p),
        ("type", c_int),
        ("start_us", c_uint64),
        ("elapsed_us", c_uint64),
        ("memory", c_size_t * 6),
        ("metadata", c_uint64 * 2),
        ("source", c_int),
    )


class Profiled:
    """It keeps each run's kernels. Nothing is freed, since the process ends after the last run."""

    def __init__(self, path: Path, threads: int, xnnpack_flags: int | None) -> None:
        found = version("ai-edge-litert")
        if [int(part) for part in re.findall(r"\d+", found)[:2]] < [2, 2]:
            raise Refusal(f"Operator times need ai-edge-litert 2.2, not {found}. Set profile.operator_runs to 0.")
        self.library = ctypes.CDLL(str(Path(ai_edge_litert.__file__).with_name("libLiteRt.so")))
        self.runs: list[dict[str, Any]] = []
        self.environment = self._made("CreateEnvironment", 0, None)
        model = self._made("CreateModelFromFile", self.environment, bytes(path))
        options = self._made("CreateOptions")
        self._call("SetOptionsHardwareAccelerators", options, _CPU)
        cpu = f"num_threads = {threads}\n" + (f"flags = {xnnpack_flags}\n" if xnnpack_flags else "")
        self.payloads = {b"runtime_options_string": b"enable_profiling = true\n", b"xnnpack": cpu.encode()}
        for name, payload in self.payloads.items():
            self._call("AddOpaqueOptions", options, self._made("CreateOpaqueOptions", name, payload, _KEEP_PAYLOAD))
        self.compiled = self._made("CreateCompiledModel", self.environment, model, options)
        self.profiler = self._made("CompiledModelGetProfiler", self.compiled)
        self.signature = self._made("GetModelSignature", model, c_size_t(0))
        self.inputs: dict[str, c_void_p] = {}

    def _call(self, function: str, *arguments: Any) -> None:
        if status := getattr(self.library, f"LiteRt{function}")(*arguments):
            raise Refusal(f"LiteRt{function} fails with status {status}.")

    def _made(self, function: str, *arguments: Any, kind: Any = c_void_p) -> Any:
        """Returns what a function writes to its last argument."""
        self._call(function, *arguments, byref(result := kind()))
        return result

    def _names(self, side: str) -> list[str]:
        count = self._made(f"GetNumSignature{side}s", self.signature, kind=c_size_t).value
        names = (
            self._made(f"GetSignature{side}Name", self.signature, c_size_t(x), kind=c_char_p) for x in range(count)
        )
        return [name.value.decode() for name in names]

    def _buffer(self, side: str, index: int, layout: Any) -> Any:
        """The signature's own layout may have open sizes."""
        tensor = self._made(f"GetSignature{side}TensorByIndex", self.signature, c_size_t(index))
        kind = _TensorType(self._made("GetRankedTensorType", tensor, kind=_TensorType).element_type, layout)
        needs = self._made(f"GetCompiledModel{side}BufferRequirements", self.compiled, c_size_t(0), c_size_t(index))
        return self._made("CreateManagedTensorBufferFromRequirements", self.environment, byref(kind), needs)

    def _prepare(self, feed: list[tuple[dict[str, Any], Any]]) -> None:
        arrays, names, first = {port["key"]: array for port, array in feed}, self._names("Input"), c_size_t(0)
        for port, array in (pair for pair in feed if pair[0]["open_axes"]):
            place, sizes = c_size_t(names.index(port["key"])), (c_int * array.ndim)(*array.shape)
            self._call("CompiledModelResizeInputTensor", self.compiled, first, place, sizes, c_size_t(array.ndim))
        layouts = (_Layout * len(self._names("Output")))()
        self._call("GetCompiledModelOutputTensorLayouts", self.compiled, first, c_size_t(len(layouts)), layouts, True)
        for index, name in enumerate(names):
            layout = self._made(
                "GetCompiledModelInputTensorLayout", self.compiled, first, c_size_t(index), kind=_Layout
            )
            self.inputs[name] = buffer = self._buffer("Input", index, layout)
            if self._made("GetTensorBufferPackedSize", buffer, kind=c_size_t).value != arrays[name].nbytes:
                raise Refusal(f"It expects another size of {name!r}.")
            self._call("LockTensorBuffer", buffer, byref(memory := c_void_p()), _FOR_WRITING)
            ctypes.memmove(memory, arrays[name].tobytes(), arrays[name].nbytes)
            self._call("UnlockTensorBuffer", buffer)
        outputs = [self._buffer("Output", index, layout) for index, layout in enumerate(layouts)]
        self.arguments: list[Any] = []
        for buffers in (list(self.inputs.values()), outputs):
            self.arguments += [c_size_t(len(buffers)), (c_void_p * len(buffers))(*buffers)]

    def run(self, feed: list[tuple[dict[str, Any], Any]]) -> None:
        """All runs are on the first one's inputs."""
        if not self.runs:
            self._prepare(feed)
        self._call("StartProfiler", self.profiler)  # It drops the last run's events.
        started = time.perf_counter()
        self._call("RunCompiledModel", self.compiled, c_size_t(0), *self.arguments)
        seconds = time.perf_counter() - started
        self._call("StopProfiler", self.profiler)
        count = self._made("GetNumProfilerEvents", self.profiler, kind=c_int).value
        self._call("GetProfilerEvents", self.profiler, count, events := (_Event * count)())
        kernels = [
            (each.tag.decode(), each.elapsed_us / 1e6, each.type != _OPERATOR)
            for each in events
            if each.type in _IN_DELEGATE or (each.type == _OPERATOR and b"Delegate" not in each.tag)
        ]
        self.runs.append({"seconds": seconds, "kernels": kernels})
