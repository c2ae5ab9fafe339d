"""Prepares a float model for any of ONNX Runtime's quantisers."""

from pathlib import Path

import onnx
import onnx_ir as ir
import onnxruntime

from goldrun.models.onnx import PRODUCTS
from goldrun.models.onnx.editing import name_nodes


def _fold(source: Path, target: Path) -> None:
    """Folds batch normalisation and constants, as any int8 toolchain does first."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(target)
    options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "folded.data")
    # These two would give a tensor's name to another value, or make several tensors of one.
    onnxruntime.InferenceSession(
        source,
        options,
        ["CPUExecutionProvider"],
        disabled_optimizers=["TransposeOptimizer", "MatMulAddFusion"],
    )


def _name_and_unshare(path: Path) -> None:
    """Names the nodes, and gives each product its own copy of a shared weight.

    On x86 without VNNI, the runtime rewrites an int8 weight once for each reader, and fails at the second.
    """
    model = ir.load(path)
    name_nodes(model.graph, by_result=True)
    for node in (node for node in model.graph if node.op_type in PRODUCTS):
        for slot, weight in enumerate(node.inputs[:2]):
            if weight and weight.is_initializer() and len(weight.uses()) > 1:
                own = ir.Value(name=f"{weight.name}__{node.name}_{slot}", const_value=weight.const_value)
                model.graph.register_initializer(own)
                node.replace_input_with(slot, own)
    ir.save(model, path)


def folded_copy(source: Path) -> Path:
    """Writes the folded model beside the source."""
    _fold(source, folded := source.with_name("folded.onnx"))
    _name_and_unshare(folded)
    return folded


def kept_after_folding(source: Path, present: set[str], kept: set[str]) -> set[str]:
    """A folded operator makes the tensor of the last one that went into it. The folded model has those `present`."""
    found = set(kept)
    for node in onnx.load(source, load_external_data=False).graph.node if kept else ():
        if any(name in found and name not in present for name in node.input):
            found.update(node.output)
    return found
