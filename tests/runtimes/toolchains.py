"""The runtimes that the contract suite runs against, and the small model that it gives them."""

import importlib.util
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from goldrun.runtimes.environments import Environment
from goldrun.schemas.config.plugins import RUNTIMES, class_of
from tests.project import ROOT
from tests.runtimes.sdks import sdk_folder, sdk_of

VENDOR = ROOT / "tests" / "stand_ins" / "vendor"
#: `make toolchains` makes the subjects' environments here, by running this module.
ENVIRONMENTS = Path(os.environ.setdefault("GOLDRUN_ENVIRONMENTS", str(ROOT / ".venv" / "environments")))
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
CNN_IN_PYTORCH = """import numpy as np
import torch
from torch import nn


class Cnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.conv2 = (nn.Conv2d(channels, 8, 3, padding=1, bias=False) for channels in (3, 8))
        self.relu, self.pool, self.dense = nn.ReLU(inplace=True), nn.MaxPool2d(4), nn.Linear(32, 5)

    def forward(self, x):
        b = self.relu(self.conv1(x))
        return {"y": self.dense(self.pool(self.conv2(b) + b).flatten(1))}


def build():
    model, weights = Cnn(), np.load(__file__.removesuffix("py") + "npz")
    model.load_state_dict({key: torch.from_numpy(weights[name]) for key, name in zip(model.state_dict(), weights)})
    return model.eval()
"""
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


def write_pytorch(project, name, factor=1):
    np.savez(project.folder / f"{name}.npz", **CNN_WEIGHTS | {"w2": CNN_WEIGHTS["w2"] * np.float32(factor)})
    project.write(f"{name}.py", CNN_IN_PYTORCH)
    return {"kind": "torch", "model": f"{name}.py:build"}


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
    #: Its toolchain lives in an environment with these.
    packages: tuple[str, ...] = ()
    has_c_engine: bool = False

    @property
    def missing(self):
        made = [path.read_text() for path in ENVIRONMENTS.glob("*/goldrun-packages.json")]
        absent = [package for package in self.packages if not any(package in text for text in made)]
        return absent + [module for module in self.needs if not importlib.util.find_spec(module)]

    def require(self):
        """`.ci/run` installs every toolchain, and sets GOLDRUN_CI so that none is skipped."""
        if self.missing:
            reason = f"needs {', '.join(self.missing)}: make toolchains"
            (pytest.fail if "GOLDRUN_CI" in os.environ else pytest.skip)(reason)

    def app(self, project, name="model", factor=1):
        self.require()
        app = {"runtime": self.runtime, "precision": self.precisions[0], **self.write(project, name, factor)}
        return app | ({"packages": list(self.packages)} if self.packages else {})

    @property
    def runs_in_c(self):
        """Outside CI, a missing SDK leaves out only the C runner."""
        return self.has_c_engine and ("GOLDRUN_CI" in os.environ or sdk_folder(self.runtime).exists())

    def devices(self, with_python=None, without=None):
        """Returns a device for each runner that it has. Their cases share one conversion."""
        found = {"board": with_python or {"kind": "local"}}
        if self.runs_in_c:
            found["bare"] = (without or {"kind": "local"}) | {"python": None, "set": {"app.sdk": sdk_of(self.runtime)}}
        return found


#: A new runtime needs only a line here.
SUBJECTS = {
    "onnxruntime": Subject("onnxruntime", ("fp32",), others=("fp16", "bf16", "int8", "int4"), has_c_engine=True),
    "openvino": Subject("openvino", ("fp32",), ("openvino",), others=("fp16", "bf16", "int8", "int4")),
    "qnn": Subject("qnn", ("fp16", "int8"), ("onnxruntime_qnn",)),
    "ncnn": Subject("ncnn", ("fp32", "fp16", "bf16"), ("ncnn", "pnnx")),
    "litert": Subject(
        "litert",
        ("fp32", "fp16", "int8"),
        ("torch", "onnxscript"),
        write_pytorch,
        packages=("litert-torch==0.10.0",),
        has_c_engine=True,
    ),
    "executorch": Subject("executorch", ("fp32", "fp16", "int8"), ("executorch", "onnxscript"), write_pytorch),
    "commands": Subject(vendor(precisions=["fp32"]), ("fp32",)),
}


def images(project):
    return {"x": {"file": project.save("x.npy", IMAGES), "shape": list(IMAGES.shape[1:])}}


if __name__ == "__main__":
    for subject in (each for each in SUBJECTS.values() if each.packages):
        print(Environment(class_of(RUNTIMES, subject.runtime).toolchain, subject.packages, 1800).host_python)
