"""Converts an exported program with litert-torch, quantises it with AI Edge Quantizer, and tries the result."""

from __future__ import annotations

import gc
import json
from pathlib import Path
from typing import Any

import litert_torch
import numpy as np
import torch
from ai_edge_litert.tools import flatbuffer_utils

from goldrun.runner import Refusal
from goldrun.runtimes.litert.engine import MODEL_FILE, PORTS_FILE, Engine, ports_of


def _quantise(path: Path, samples: list[dict[str, str]], keys: dict[str, str]) -> None:
    from ai_edge_quantizer import quantizer, recipe

    ports = ports_of(path)
    inputs = _named(ports["inputs"], keys)
    feeds = [{port["key"]: np.load(x[name]).astype(port["dtype"]) for name, port in inputs.items()} for x in samples]
    tool = quantizer.Quantizer(path.read_bytes(), recipe.static_wi8_ai8())
    result = tool.quantize(tool.calibrate({ports["signature"]: feeds}, num_threads=1))
    path.write_bytes(result.quantized_model)


def _named(ports: list[dict[str, Any]], keys: dict[str, str]) -> dict[str, Any]:
    known = {port["key"]: port for port in ports}
    return {name: known[key] for name, key in keys.items() if key in known}


def _merge_equal_outputs(path: Path) -> dict[str, str]:
    """LiteRT cannot run a file that lists one tensor twice. This returns the key that each output has afterwards."""
    first: dict[int, str] = {}
    keys = {port["key"]: first.setdefault(port["index"], port["key"]) for port in ports_of(path)["outputs"]}
    if len(first) < len(keys):
        model = flatbuffer_utils.read_model(str(path))
        signature = model.signatureDefs[0]
        signature.outputs = [each for each in signature.outputs if each.name.decode() in first.values()]
        model.subgraphs[0].outputs = [each.tensorIndex for each in signature.outputs]
        flatbuffer_utils.write_model(model, str(path))
    return keys


def _failure_to_run(request: dict[str, Any], arrays: dict[str, Any]) -> str | None:
    try:
        engine = Engine(dict(request, folder=request["output"], mode="dump", threads=1))
        engine.load([])
        engine.fetch(engine.feed(arrays), request["outputs"])
    except Exception as error:  # LiteRT raises all kinds.
        return str(error)
    return None


def convert(request: dict[str, Any]) -> None:
    output, names, samples = Path(request["output"]), request["input_names"], request["samples"]
    path, first = output / MODEL_FILE, {name: np.load(samples[0][name]) for name in names}
    module = torch.export.load(request["model"]).module(check_guards=False)
    for each in module.modules():
        each.training = False  # The mode is part of the operators, and the flag would only draw a warning.
    with torch.no_grad():
        litert_torch.convert(module, tuple(map(torch.from_numpy, first.values()))).export(str(path))
    # The signature's keys say which tensor is which. The order in the file does not.
    merged, input_keys = _merge_equal_outputs(path), {name: f"args_{number}" for number, name in enumerate(names)}
    output_keys = {name: merged.get(f"output_{number}", "") for number, name in enumerate(request["outputs"])}
    if request["precision"] == "int8":
        _quantise(path, samples, input_keys)
    ports = ports_of(path)
    inputs, outputs = _named(ports["inputs"], input_keys), _named(ports["outputs"], output_keys)
    if lost := [name for name in request["outputs"] if name not in outputs]:
        raise Refusal(f"litert-torch wrote a model without the output {lost[0]!r}.")
    (output / PORTS_FILE).parent.mkdir()
    (output / PORTS_FILE).write_text(json.dumps({"inputs": inputs, "outputs": outputs, "tensors": {}}))
    scales = {name: (port["scale"], port["zero_point"]) for name, port in outputs.items() if port["scale"]}
    (output / PORTS_FILE).with_name("scales.json").write_text(json.dumps(scales))
    if failure := _failure_to_run(request, first):
        gc.collect()  # LiteRT logs as it is freed, and the reason is to be the last line.
        raise Refusal(f"LiteRT cannot run what litert-torch wrote: {failure}")
