"""Turns an exported program into an ONNX file in which every module's result still exists."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx_ir as ir
import onnxscript.optimizer
import torch
from onnx_ir.passes import common

from goldrun.models.torch.places import place_in_words
from goldrun.models.torch.saved import line_of, modules_of

#: Protobuf ends at 2 GB, so larger weights go into a file of their own.
_MOST_BYTES_INSIDE = 1 << 30


def place_of_node(error: BaseException, program: Any) -> str | None:
    """Names the module and line of the operator that the exporter's error speaks of."""
    mentioned = re.findall(r"%(\w+) :", f"{error} {error.__cause__}")
    for node in (node for node in program.graph.nodes if mentioned[:1] == [node.name]):
        for module in list(modules_of(node).values())[-1:]:
            return f"{place_in_words(*module, line_of(node))}, at {node.target}"
    return None


def _converted(program: Any) -> Any:
    """The exporter's own attention has other strides than the traced one, which a view of its result may not suit."""
    try:
        return torch.onnx.export(program, optimize=False, verbose=False)
    except torch.onnx.OnnxExporterError as error:
        if "Cannot view a tensor" not in f"{error} {error.__cause__}":
            raise
    graph, aten = program.graph, torch.ops.aten
    for node in [node for node in graph.nodes if node.target in (aten.view.default, aten.reshape.default)]:
        with graph.inserting_before(node):
            copy = graph.call_function(aten.clone.default, node.args[:1], {"memory_format": torch.contiguous_format})
        copy.meta = node.args[0].meta | {"val": node.args[0].meta["val"].contiguous()}
        node.update_arg(0, copy)
    program.graph_module.recompile()
    return torch.onnx.export(program, optimize=False, verbose=False)


def write_onnx(program: Any, inputs: Sequence[str], outputs: Sequence[str], path: Path) -> None:
    """PyTorch's own optimiser would fold normalisations into convolutions, which any runtime does by itself."""
    model = _converted(program).model
    common.InlinePass()(model)
    onnxscript.optimizer.fold_constants(model, onnx_shape_inference=True)
    ir.passes.Sequential(
        common.RemoveUnusedNodesPass(),
        common.RemoveUnusedOpsetsPass(),
        common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
        common.IdentityEliminationPass(),
        common.OutputFixPass(),
    )(model)
    # The exporter's own naming would rename an input that is also an output.
    for values, names in ((model.graph.inputs, inputs), (model.graph.outputs, outputs)):
        for value, name in zip(values, names, strict=True):
            value.name = name
    common.NameFixPass()(model)
    size = sum(each.const_value.nbytes for each in model.graph.initializers.values() if each.const_value is not None)
    ir.save(model, path, external_data=f"{path.name}.data" if size > _MOST_BYTES_INSIDE else None)
