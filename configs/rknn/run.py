"""Runs the converted model on RKNN's simulator."""

import sys
from pathlib import Path

import goldrun_app
from rknn_build import build

rknn, inputs = build(Path()), goldrun_app.inputs()
if rknn.init_runtime():
    sys.exit("RKNN's simulator did not start.")
for _ in goldrun_app.iterations():
    results = rknn.inference(inputs, data_format=["nchw"] * len(inputs))
goldrun_app.outputs(results)
