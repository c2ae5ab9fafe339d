"""The runtimes that the contract suite runs against, and the small model that it gives them."""

import importlib.util
import os
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytest

from tests.project import ROOT

VENDOR = ROOT / "tests" / "stand_ins" / "vendor"
#: Every inner tensor has as many channels as rows and columns, so that no shape tells the order of its axes.
CNN = """cnn (float[N, 3, 8, 8] x) => (float[N, 5] y) {
    [conv1] a = Conv<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(x, w1)
    [relu] b = Relu(a)
    [conv2] c = Conv<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(b, w2)
    [add] d = Add(c, b)
    [pool] e = MaxPool<kernel_shape = [4, 4], strides = [4, 4]>(d)
    [flatten] f = Flatten(e)
    [dense] y = Gemm<transB = 1>(f, w3, b3)
}"""
_random = np.random.default_rng(0)
_SHAPES = {"w1": (8, 3, 3, 3), "w2": (8, 8, 3, 3), "w3": (5, 32), "b3": (5,)}
CNN_WEIGHTS = {name: _random.standard_normal(shape, np.float32) / 4 for name, shape in _SHAPES.items()}
IMAGES = _random.standard_normal((2, 1, 3, 8, 8), np.float32)


def vendor(*habits, run=(), **keys):
    """Returns the `runtime` of the stand-in for a vendor's toolchain."""
    convert = ["python", "convert.py", "{model}", "{output}", *habits]
    return {"convert": convert, "run": ["python", "run.py", *run], "cwd": str(VENDOR), **keys}


def write_onnx(project, name, factor=1):
    """Writes the model with conv2's weights scaled, and returns the keys that name it in `app` or `golden`."""
    project.model(CNN, CNN_WEIGHTS | {"w2": CNN_WEIGHTS["w2"] * np.float32(factor)}, name=f"{name}.onnx")
    return {"model": f"{name}.onnx"}


@dataclass(frozen=True)
class Subject:
    runtime: object
    #: The finest comes first.
    precisions: tuple[str, ...]
    #: These are the modules of its toolchain.
    needs: tuple[str, ...] = ()
    #: It writes a model as `write_onnx` does, in the form that the runtime starts from.
    write: Callable = write_onnx
    #: It has these precisions too, which tests of its own cover.
    others: tuple[str, ...] = ()

    def app(self, project, name="model", factor=1):
        """`.ci/run` installs every toolchain, and sets GOLDRUN_CI so that none is skipped."""
        if missing := [module for module in self.needs if not importlib.util.find_spec(module)]:
            (pytest.fail if "GOLDRUN_CI" in os.environ else pytest.skip)(f"needs {', '.join(missing)}")
        return {"runtime": self.runtime, "precision": self.precisions[0], **self.write(project, name, factor)}


#: A new runtime needs only a line here.
SUBJECTS = {
    "onnxruntime": Subject("onnxruntime", ("fp32",), others=("fp16", "bf16", "int8")),
    "openvino": Subject("openvino", ("fp32",), ("openvino",), others=("fp16", "bf16", "int8")),
    "qnn": Subject("qnn", ("fp16", "int8"), ("onnxruntime_qnn",)),
    "ncnn": Subject("ncnn", ("fp32", "fp16", "bf16"), ("ncnn", "pnnx")),
    "commands": Subject(vendor(precisions=["fp32"]), ("fp32",)),
}


def images(project):
    return {"x": {"file": project.save("x.npy", IMAGES)}}
