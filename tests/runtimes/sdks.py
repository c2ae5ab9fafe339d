"""Real SDKs for the C runner. `make toolchains` puts ONNX Runtime's together, by running this module."""

import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from importlib.metadata import version
from pathlib import Path

import pytest

from tests.project import ROOT

#: It is laid out as an .aar is. Its library for x86 is the one that the Python package is built from.
ONNXRUNTIME = ROOT / ".venv" / "sdks" / "onnxruntime"
#: A newer library serves a program that was compiled with older headers.
_HEADERS = "onnxruntime-cpp=1.24.2=*cpu*"


def package_folder(name):
    found = importlib.util.find_spec(name)
    return Path(found.origin).parent if found else ROOT / "absent"


def sdk_folder(runtime):
    return ONNXRUNTIME if runtime == "onnxruntime" else package_folder("ai_edge_litert")


def sdk_of(runtime):
    """`.ci/run` installs both, and sets GOLDRUN_CI so that no test is skipped."""
    if not (folder := sdk_folder(runtime)).exists():
        (pytest.fail if "GOLDRUN_CI" in os.environ else pytest.skip)(f"needs {runtime}'s SDK: make toolchains")
    return str(folder)


def put_together(scratch):
    conda = ["micromamba", "create", "--quiet", "-y", "--no-deps", "-c", "conda-forge"]
    subprocess.run([*conda, "-p", scratch / "conda", _HEADERS], check=True)
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--platform", "manylinux_2_28_aarch64"]
    subprocess.run([*pip, "--dest", scratch, f"onnxruntime=={version('onnxruntime')}"], check=True)
    with zipfile.ZipFile(next(scratch.glob("*.whl"))) as wheel:
        wheel.extractall(scratch)
    shutil.copytree(next(scratch.glob("conda/include/**/onnxruntime_c_api.h")).parent, ONNXRUNTIME / "headers")
    for abi, package in (("arm64-v8a", scratch / "onnxruntime"), ("x86_64", package_folder("onnxruntime"))):
        (ONNXRUNTIME / "jni" / abi).mkdir(parents=True)
        for library in package.glob("capi/libonnxruntime*.so*"):
            shutil.copy(library, ONNXRUNTIME / "jni" / abi)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        put_together(Path(name))
