"""Converts an exported program with litert-torch, quantises it with AI Edge Quantizer, and tries the result."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import litert_torch
import numpy as np
import torch

from goldrun.runner import Refusal
from goldrun.runtimes.litert.engine import MODEL_FILE, PORTS_FILE, Engine, ports_of


def _quantise(path: Path, samples: list[dict[str, str]], names: list[str]) -> None:
    from ai_edge_quantizer import quantizer, recipe

    ports = ports_of(path)
    inputs = _by_position(ports["inputs"], "args", names)
    feeds = ({port["key"]: np.load(x[name]).astype(port["dtype"]) for name, port in inputs.items()} for x in samples)
    tool = quantizer.Quantizer(path.read_bytes(), recipe.static_wi8_ai8())
    result = tool.quantize(tool.calibrate({ports["signature"]: feeds}, num_threads=1))
    path.write_bytes(result.quantized_model)


def _by_position(ports: list[dict[str, Any]], stem: str, names: list[str]) -> dict[str, Any]:
    """The signature's names say which is which. The order in the file does not."""
    known = {port["key"]: port for port in ports}
    return {name: known[f"{stem}_{number}"] for number, name in enumerate(names) if f"{stem}_{number}" in known}


def convert(request: dict[str, Any]) -> None:
    output, names, samples = Path(request["output"]), request["input_names"], request["samples"]
    first = {name: np.load(samples[0][name]) for name in names}
    module = torch.export.load(request["model"]).module(check_guards=False)
    for each in module.modules():
        each.training = False  # The mode is part of the operators, and the flag would only draw a warning.
    with torch.no_grad():
        litert_torch.convert(module, tuple(map(torch.from_numpy, first.values()))).export(str(output / MODEL_FILE))
    if request["precision"] == "int8":
        _quantise(output / MODEL_FILE, samples, names)
    ports = ports_of(output / MODEL_FILE)
    inputs = _by_position(ports["inputs"], "args", names)
    outputs = _by_position(ports["outputs"], "output", request["outputs"])
    if lost := [name for name in request["outputs"] if name not in outputs]:
        raise Refusal(f"litert-torch wrote a model without the output {lost[0]!r}.")
    (output / PORTS_FILE).parent.mkdir()
    (output / PORTS_FILE).write_text(json.dumps({"inputs": inputs, "outputs": outputs, "tensors": {}}))
    scales = {name: (port["scale"], port["zero_point"]) for name, port in outputs.items() if port["scale"]}
    (output / PORTS_FILE).with_name("scales.json").write_text(json.dumps(scales))
    engine = Engine(dict(request, folder=str(output), mode="dump", threads=1))
    engine.load([])
    engine.fetch(engine.feed(first), request["outputs"])
