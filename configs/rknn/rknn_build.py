"""Builds the model in a folder that convert.py has filled. Both commands use it."""

import contextlib
import json
import sys
import tempfile
from pathlib import Path

import onnx
from rknn.api import RKNN

PLATFORM = "rk3588"


def _calibration_list(folder: Path, model: Path) -> str:
    """RKNN wants a line for each sample, with a file for each input."""
    graph = onnx.load(model, load_external_data=False).graph
    weights = {tensor.name for tensor in graph.initializer}
    files = [f"{each.name.replace('/', '_')}.npy" for each in graph.input if each.name not in weights]
    # The list is split at spaces, which the build's path may hold.
    Path("samples").symlink_to(folder / "calibration")
    lines = [" ".join(str(sample / file) for file in files) for sample in sorted(Path("samples").iterdir())]
    Path("samples.txt").write_text("\n".join(lines))
    return "samples.txt"


def build(folder: Path) -> RKNN:
    folder, rknn = folder.absolute(), RKNN()
    settings = json.loads((folder / "settings.json").read_bytes())
    rknn.config(target_platform=PLATFORM)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):  # RKNN leaves files where it runs.
        samples = _calibration_list(folder, folder / settings["model"]) if settings["int8"] else None
        if rknn.load_onnx(str(folder / settings["model"])) or rknn.build(settings["int8"], dataset=samples):
            sys.exit("RKNN could not build the model.")
    return rknn
