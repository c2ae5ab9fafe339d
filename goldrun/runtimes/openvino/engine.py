"""The runner's engine for OpenVINO."""

from __future__ import annotations

import importlib
import json
import math
import sys
import time
from pathlib import Path
from typing import Any

from goldrun.runner import Refusal

# Importing openvino sends an event if it can import this.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
openvino = importlib.import_module("openvino")

_TYPES = {"fp32": "f32", "fp16": "f16", "bf16": "bf16"}
_UNREADABLE = {"bf16", "dynamic", "u1", "u2", "u4", "i4", "nf4", "f8e4m3", "f8e5m2", "f8e8m0", "f4e2m1"}


def _describe(node: Any) -> dict[str, Any]:
    """Describes a node of the compiled graph."""
    facts, sides = node.get_rt_info(), (node.inputs(), node.outputs())
    tensors = [[(port.get_element_type(), port.get_partial_shape()) for port in side] for side in sides]
    every = [*tensors[0], *tensors[1]]
    is_fixed = all(shape.is_static for _, shape in every)
    return {
        "type": facts["layerType"].astype(str),
        "names": facts["originalLayersNames"].astype(str).split(",") if "originalLayersNames" in facts else [],
        "precision": facts["runtimePrecision"].astype(str) if "runtimePrecision" in facts else None,
        "shapes": " -> ".join(", ".join(f"{kind.get_type_name()}{shape}" for kind, shape in side) for side in tensors),
        "bytes": sum(kind.bitwidth / 8 * math.prod(shape.to_shape()) for kind, shape in every) if is_fixed else None,
    }


class Engine:
    def __init__(self, request: dict[str, Any]) -> None:
        self.request = request
        self.core = openvino.Core()
        self.device = request["provider"].upper()
        self.runs: list[dict[str, Any]] = []
        present = self.core.available_devices
        kind = self.device.partition(":")[0]
        if kind not in ("AUTO", "HETERO", "MULTI") and not any(name.startswith(kind) for name in present):
            raise Refusal(f"OpenVINO finds no {self.device} here, only {', '.join(present)}. Change app.provider.")

    def load(self, extra: list[str]) -> None:
        """`extra` are tensors to have as further outputs."""
        request = self.request
        model = self.core.read_model(request["model"])
        # As an application would ship it: fixed sizes let it choose faster kernels.
        model.reshape({name: openvino.PartialShape(shape) for name, shape in request["fixed_shapes"].items()})
        ports = {name: port for op in model.get_ordered_ops() for port in op.outputs() for name in port.get_names()}
        self.types = {name: ports[name].get_element_type().get_type_name() for name in ports}
        model.add_outputs([ports[name] for name in extra if not self.unreadable(name)])
        settings = {"PERFORMANCE_HINT": "LATENCY"}
        if "NPU" not in self.device:  # It refuses f32 and bf16, also behind AUTO or HETERO.
            settings["INFERENCE_PRECISION_HINT"] = _TYPES.get(request["precision"], "f32")
        if request["threads"] and self.device == "CPU":
            settings["INFERENCE_NUM_THREADS"] = request["threads"]
        if request["mode"] == "operators":
            settings["PERF_COUNT"] = "YES"
        self.compiled = self.core.compile_model(model, self.device, {**settings, **request["provider_options"]})
        self.inference = self.compiled.create_infer_request()

    def feed(self, arrays: dict[str, Any]) -> dict[str, Any]:
        types = {name: port.get_element_type().to_dtype() for port in self.compiled.inputs for name in port.get_names()}
        return {name: array.astype(types[name], copy=False) for name, array in arrays.items() if name in types}

    def infer(self, feed: dict[str, Any]) -> None:
        started = time.perf_counter()
        self.inference.infer(feed, share_inputs=True, share_outputs=True)
        if self.request["mode"] == "operators":
            seconds = time.perf_counter() - started
            ran = (node for node in self.inference.profiling_info if node.status.name == "EXECUTED")
            nodes = [(node.node_name, node.node_type, node.real_time.total_seconds()) for node in ran]
            self.runs.append({"seconds": seconds, "nodes": nodes})

    def unreadable(self, name: str) -> str | None:
        if name not in self.types:
            return "OpenVINO removed it when it read the model"
        return f"its type, {self.types[name]}, cannot be dumped" if self.types[name] in _UNREADABLE else None

    def fetch(self, feed: dict[str, Any], names: list[str]) -> list[tuple[Any, str]]:
        """Returns each tensor and its type's name. They are valid until the next inference."""
        self.infer(feed)
        ports = {name: port for port in self.compiled.outputs for name in port.get_names()}
        tensors = [self.inference.get_tensor(ports[name]) for name in names]
        arrays = [each.str_data if self.types[name] == "string" else each.data for name, each in zip(names, tensors)]
        return [(array, array.dtype.name) for array in arrays]

    def save_profile(self) -> None:
        nodes = self.compiled.get_runtime_model().get_ordered_ops()
        kernels = {node.get_friendly_name(): _describe(node) for node in nodes if "layerType" in node.get_rt_info()}
        Path("profile.json").write_text(json.dumps({"runs": self.runs, "kernels": kernels}))

    def facts(self) -> dict[str, str]:
        used = self.compiled.get_property("EXECUTION_DEVICES")
        used = [used] if isinstance(used, str) else [name.strip("()") for name in used]
        facts = {"runtime": "openvino", "version": openvino.__version__, "provider": ",".join(used)}
        facts["processor"] = self.core.get_property(used[0], "FULL_DEVICE_NAME").strip()
        # The hint is only a wish. The compiled graph says what its nodes compute in.
        nodes = self.compiled.get_runtime_model().get_ordered_ops()
        found = {
            node.get_rt_info()["runtimePrecision"].astype(str)
            for node in nodes
            if "runtimePrecision" in node.get_rt_info()
        }
        kinds = {node.get_rt_info()["layerType"].astype(str) for node in nodes if "layerType" in node.get_rt_info()}
        if used == ["CPU"] and kinds & {"If", "Loop", "TensorIterator"}:  # It does not show their bodies.
            found.add(self.compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name())
        if any(name.startswith("NPU") for name in used):  # Its compiled graph shows only inputs and outputs.
            found.add("f16")
        if found:
            facts["precision"] = "bf16" if "bf16" in found else "fp16" if "f16" in found else "fp32"
        return facts
