"""ONNX Runtime's CUDA and TensorRT providers, played by its CPU provider. They refuse what the real ones refuse."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, numpy_helper

CPU, CUDA, TENSORRT = "CPUExecutionProvider", "CUDAExecutionProvider", "TensorrtExecutionProvider"
_Session = onnxruntime.InferenceSession


def _check_options(provider, options):
    for key, value in options.items():
        if provider == TENSORRT and not (key.startswith("trt_") or key == "device_id"):
            raise RuntimeError(f"Invalid TensorRT EP option: {key}")
        if provider == TENSORRT and key.endswith("_enable") and value not in ("True", "true", "False", "false"):
            raise RuntimeError(f"The value for the key '{key}' should be 'True' or 'False'.")
        if provider == CUDA and key == "use_tf32" and value not in ("0", "1"):
            raise RuntimeError(f"Failed to parse provider option {key}")


def _check_network(graph, options):
    stored = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type in ("QuantizeLinear", "DequantizeLinear"):
            zero = stored[node.input[2]]
            if numpy_helper.to_array(zero).any():
                raise RuntimeError("Non-zero zero point is not supported")
            if zero.data_type != TensorProto.INT8 or (node.input[0] in stored and node.op_type[0] == "D"):
                raise RuntimeError("only activation types allowed as input to this layer")
            if options.get("trt_int8_enable", "").lower() != "true":
                raise RuntimeError("int8 is not configured in the builder")
    has_halves = any(tensor.data_type == TensorProto.FLOAT16 for tensor in stored.values())
    if has_halves and options.get("trt_fp16_enable", "").lower() != "true":
        raise RuntimeError("fp16 is not configured in the builder")


class Gpu:
    """A machine whose CUDA libraries came from pip, and whose runtime was built without CUDA profiling."""

    def __init__(self, patch=setattr):
        self.is_loaded, self.engines_built, self.sessions = False, 0, []
        patch(onnxruntime, "get_available_providers", lambda: [TENSORRT, CUDA, CPU])
        patch(onnxruntime, "preload_dlls", lambda: setattr(self, "is_loaded", True))
        patch(onnxruntime, "InferenceSession", lambda *args, **kwargs: Session(self, *args, **kwargs))

    def engine(self, model, options):
        """Returns the model that runs. As in the real cache, neither the weights nor the folder are in its key."""
        graph = onnx.load(model).graph
        _check_network(graph, options)
        name = "-".join([Path(model).name, *(node.op_type for node in graph.node[:8]), ".engine"])
        cached = Path(options.get("trt_engine_cache_path", "."), name)
        is_caching = options.get("trt_engine_cache_enable", "").lower() == "true"
        if is_caching and cached.exists():
            return cached
        self.engines_built += 1
        return shutil.copy(model, cached) if is_caching else model


class Session(_Session):
    def __init__(self, gpu, model, options, providers, **kwargs):
        asked = dict(providers)
        gpu.sessions.append(asked)
        for each in providers:
            _check_options(*each)
        self.used = [*asked, CPU] if gpu.is_loaded else [CPU]
        if TENSORRT in self.used:
            model = gpu.engine(model, asked[TENSORRT])
            if options.optimized_model_filepath:
                raise RuntimeError("Unable to serialize model as it contains compiled nodes.")
        self.is_tf32 = os.environ.get("NVIDIA_TF32_OVERRIDE") != "0" and asked.get(CUDA, {}).get("use_tf32") != "0"
        super().__init__(str(model), options, [CPU], **kwargs)

    def get_providers(self):
        return self.used

    def run(self, names, feed):
        if self.is_tf32:  # It keeps ten bits of the mantissa.
            feed = {name: ((x.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32) for name, x in feed.items()}
        return super().run(names, feed)

    def end_profiling(self):
        path = Path(super().end_profiling())
        events = json.loads(path.read_bytes())
        for event in events:
            if "provider" in event.get("args", {}):
                event["args"]["provider"] = self.used[0]
        path.write_text(json.dumps(events))
        return str(path)
