"""Converts an ONNX file with pnnx, and tries the result, since pnnx exits with 0 for a model that ncnn cannot run."""

from __future__ import annotations

import importlib.util
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import ncnn
import numpy as np

from goldrun.runner import Refusal
from goldrun.runtimes.ncnn.engine import BLOBS_FILE, PARAM_FILE, WEIGHTS_FILE, Engine

_EXAMPLE = "example.py"


def _run_pnnx(request: dict[str, Any], output: Path) -> None:
    # Importing the package would import PyTorch, which its program does not need.
    package = importlib.util.find_spec("pnnx")
    if not (package and package.origin):
        raise Refusal(f"{sys.executable} has no pnnx. Add it to app.packages.")
    settings = {"ncnnparam": output / PARAM_FILE, "ncnnbin": output / WEIGHTS_FILE, "ncnnpy": _EXAMPLE}
    arguments = [f"{key}={value}" for key, value in settings.items()]
    program = str(Path(package.origin).with_name("pnnx"))
    status = subprocess.run([program, request["model"], *arguments, f"fp16={int(request['precision'] == 'fp16')}"])
    if status.returncode < 0:  # A crash is to read as one.
        os.kill(os.getpid(), -status.returncode)
    if status.returncode or not Path(_EXAMPLE).exists():
        raise Refusal(f"pnnx made no model, and exited with status {status.returncode}.")


def _blobs(request: dict[str, Any], layers: list[list[str]]) -> dict[str, Any]:
    """Reads each blob's batch axis and type from the example program that pnnx writes."""
    example = Path(_EXAMPLE).read_text()
    axes = {blob: int(axis) for blob, axis in re.findall(r"\b((?:in|out)\d+)\.numpy\(.*?batch_index=(\d+)", example)}
    if not axes:
        raise Refusal("This pnnx does not say where the batch axis is. Use version 20261020 or later.")
    whole = set(re.findall(r"\b(in\d+) = .*dtype=torch\.(?:int|long)", example))
    made = {blob for _, _, reads, writes, *rest in layers for blob in rest[int(reads) : int(reads) + int(writes)]}

    def side(prefix: str, names: list[str]) -> dict[str, Any]:
        blobs = {name: f"{prefix}{index}" for index, name in enumerate(names)}
        return {
            name: {"blob": blob, "batch_index": axes[blob], "dtype": "int32" if blob in whole else "float32"}
            for name, blob in blobs.items()
            if blob in made and blob in axes
        }

    return {"inputs": side("in", request["input_names"]), "outputs": side("out", request["outputs"])}


def convert(request: dict[str, Any]) -> None:
    _run_pnnx(request, output := Path(request["output"]))
    layers = [line.split() for line in (output / PARAM_FILE).read_text().splitlines()[2:]]
    if unknown := sorted({kind for kind, *_ in layers if ncnn.layer_to_index(kind) < 0}):
        raise Refusal(f"pnnx wrote layers that ncnn lacks, so the model does not load: {', '.join(unknown)}.")
    blobs = _blobs(request, layers)
    if lost := [name for name in request["own_outputs"] if name not in blobs["outputs"]]:
        raise Refusal(f"pnnx wrote a model without the output {lost[0]!r}.")
    (output / BLOBS_FILE).parent.mkdir()
    (output / BLOBS_FILE).write_text(json.dumps(blobs))
    engine = Engine(dict(request, folder=str(output), mode="dump", threads=None, provider_options={}))
    engine.load([])
    engine.fetch(engine.feed({name: np.load(file) for name, file in request["samples"][0].items()}), engine.wanted)
