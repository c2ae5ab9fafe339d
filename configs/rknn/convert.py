"""Converts an ONNX model for a Rockchip NPU: convert.py MODEL OUTPUT PRECISION INPUTS."""

import json
import shutil
import sys
from pathlib import Path

from rknn_build import build

model, output, precision, inputs = Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3], Path(sys.argv[4])
# A board needs only model.rknn. The simulator cannot load that file, so run.py builds again from these.
shutil.copytree(model.parent, output / "source")
shutil.copy(Path(__file__).with_name("rknn_build.py"), output)
if precision == "int8":
    shutil.copytree(inputs, output / "calibration", ignore=shutil.ignore_patterns("*.bin"))
(output / "settings.json").write_text(json.dumps({"model": f"source/{model.name}", "int8": precision == "int8"}))

if build(output).export_rknn(str(output / "model.rknn")):
    sys.exit("RKNN could not export the model.")
