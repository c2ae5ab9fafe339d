"""Converts an exported program for ExecuTorch's XNNPACK backend, and tries the result."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from executorch.backends.transforms.remove_clone_ops import RemoveCloneOpsTransform
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower

from goldrun.runner import Refusal
from goldrun.runtimes.executorch.engine import MODEL_FILE, OUTPUTS_FILE, SCALES_FILE, Engine, load_quantised_kernels
from goldrun.runtimes.executorch.lowering import to_float16, to_int8


def _graph_of(path: str) -> torch.fx.GraphModule:
    """Returns the program as a plain graph, whose results can be changed."""
    module: Any = torch.export.load(path).module(check_guards=False)
    module.graph.set_codegen(torch.fx.graph.CodeGen())
    return torch.fx.GraphModule(module, module.graph)


def convert(request: dict[str, Any]) -> None:
    output, names, outputs = Path(request["output"]), request["input_names"], request["outputs"]
    module, scales = _graph_of(request["model"]), {}

    def tensors_of(sample: dict[str, str]) -> tuple[Any, ...]:
        return tuple(torch.from_numpy(np.load(sample[name])) for name in names)

    example = tensors_of(request["samples"][0])
    with torch.no_grad():
        if request["precision"] == "fp16":
            to_float16(module)
            example = tuple(each.half() if each.dtype == torch.float32 else each for each in example)
        elif request["precision"] == "int8":
            load_quantised_kernels()
            module, kept = to_int8(module, map(tensors_of, request["samples"]), len(request["own_outputs"]))
            scales = {outputs[position]: scale for position, scale in kept.items() if scale}
            outputs = [outputs[position] for position in kept]
        program = torch.export.export(module, example)
    is_tapped = len(outputs) > len(request["own_outputs"])
    # XNNPACK's backend drops copies, such as a dropout's, and then fails if a tap and its copy both leave a partition.
    passes = [RemoveCloneOpsTransform(eliminate_quant_dequant_pairs=False)] if is_tapped else []
    lowered = to_edge_transform_and_lower(program, passes, [XnnpackPartitioner()]).to_executorch()
    (output / MODEL_FILE).write_bytes(lowered.buffer)
    (output / OUTPUTS_FILE).parent.mkdir()
    (output / OUTPUTS_FILE).write_text(json.dumps(outputs))
    (output / SCALES_FILE).write_text(json.dumps(scales))
    engine = Engine(dict(request, folder=str(output), mode="dump", threads=1))
    try:
        engine.load([])
        count = len(engine.infer(list(example)))
    except RuntimeError as error:
        raise Refusal(f"ExecuTorch cannot run what it converted: {error}") from error
    if count != len(outputs):
        raise Refusal(f"ExecuTorch's program returns {count} tensors, where its source returns {len(outputs)}.")
