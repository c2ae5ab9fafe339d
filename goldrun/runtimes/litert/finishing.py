"""Makes a build of the float file that either converter wrote: quantises it, names its ports, and tries it."""

from __future__ import annotations

import gc
import json
from pathlib import Path
from typing import Any

import numpy as np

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
        from ai_edge_litert.tools import flatbuffer_utils

        model = flatbuffer_utils.read_model(str(path))
        signature = model.signatureDefs[0]
        signature.outputs = [each for each in signature.outputs if each.name.decode() in first.values()]
        model.subgraphs[0].outputs = [each.tensorIndex for each in signature.outputs]
        flatbuffer_utils.write_model(model, str(path))
    return keys


def _failure_to_run(request: dict[str, Any], arrays: dict[str, Any]) -> str | None:
    try:  # The LiteRT that a converter pins may be too old to force float16.
        engine = Engine(dict(request, folder=request["output"], mode="dump", threads=1, forces_fp16=False))
        engine.load([])
        engine.fetch(engine.feed(arrays), request["outputs"])
    except Exception as error:  # LiteRT raises all kinds.
        return str(error)
    return None


def finish(request: dict[str, Any], converter: str, input_keys: dict[str, str], output_keys: dict[str, str]) -> None:
    """The keys say under which name the file's signature has each of the source's inputs and outputs."""
    output, samples = Path(request["output"]), request["samples"]
    merged = _merge_equal_outputs(path := output / MODEL_FILE)
    if request["precision"] == "int8":
        _quantise(path, samples, input_keys)
    ports = ports_of(path)
    inputs = _named(ports["inputs"], input_keys)
    outputs = _named(ports["outputs"], {name: merged.get(key, "") for name, key in output_keys.items()})
    if lost := [name for name in request["outputs"] if name not in outputs]:
        raise Refusal(f"{converter} wrote a model without the output {lost[0]!r}.")
    (output / PORTS_FILE).parent.mkdir()
    (output / PORTS_FILE).write_text(json.dumps({"inputs": inputs, "outputs": outputs, "tensors": {}}))
    scales = {name: (port["scale"], port["zero_point"]) for name, port in outputs.items() if port["scale"]}
    (output / PORTS_FILE).with_name("scales.json").write_text(json.dumps(scales))
    if failure := _failure_to_run(request, {name: np.load(file) for name, file in samples[0].items()}):
        gc.collect()  # LiteRT logs as it is freed, and the reason is to be the last line.
        raise Refusal(f"LiteRT cannot run what {converter} wrote: {failure}")
