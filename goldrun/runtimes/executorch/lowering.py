"""Lowers a float32 graph to float16, or quantises it so that its taps have the scales that ship."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

_LARGEST_HALF = 65504.0
#: This is a scale and a zero point.
Scale = Any


def _halved(argument: Any) -> Any:
    """A finite constant stays finite, such as a mask of -3.4e38."""
    if isinstance(argument, torch.Tensor) and argument.dtype == torch.float32:
        return torch.where(argument.isinf(), argument, argument.clamp(-_LARGEST_HALF, _LARGEST_HALF)).half()
    if isinstance(argument, float) and math.isfinite(argument):
        return max(-_LARGEST_HALF, min(argument, _LARGEST_HALF))
    return torch.float16 if argument is torch.float32 else argument


def to_float16(module: GraphModule) -> None:
    """An exported graph has its types written out, so `half()` alone would leave casts and masks in float32."""
    for node in module.graph.nodes:
        node.args, node.kwargs = (torch.fx.node.map_aggregate(each, _halved) for each in (node.args, node.kwargs))
        if node.op == "get_attr":
            path, _, name = node.target.rpartition(".")
            stored = getattr(owner := module.get_submodule(path), name)
            if isinstance(stored, torch.nn.Parameter):
                stored.data = _halved(stored.data)
            else:
                setattr(owner, name, _halved(stored))
    module.recompile()


def _calls(node: Node, function: str) -> bool:
    return node.op == "call_function" and f".{function}." in f"{node.target}."


def _normalised(node: Node) -> Node | None:
    """Returns the tensor that this one is the batch normalisation of."""
    maker: Any = node.args[0] if node.name.startswith("getitem") else node
    return maker.args[0] if node.args and "batch_norm" in str(maker.target) else None


def _shown(graph: Any, node: Node, is_overwritten: bool) -> Node | None:
    """Returns a node that shows this one's value, without changing what XNNPACK fuses."""
    quantiser = next((user for user in node.users if _calls(user, "quantize_per_tensor")), None)
    note = node.meta.get("quantization_annotation")
    with graph.inserting_after(quantiser or node):
        if quantiser and note and note.output_qspec:
            dequantise = torch.ops.quantized_decomposed.dequantize_per_tensor.default
            return graph.call_function(dequantise, (quantiser, *quantiser.args[1:]))
        if note and note._annotated:
            return None
    with graph.inserting_after(node):
        return graph.call_function(torch.ops.aten.clone.default, (node,)) if is_overwritten else node


def to_int8(
    module: GraphModule, samples: Iterable[Sequence[Any]], own: int
) -> tuple[GraphModule, dict[int, Scale | None]]:
    """Quantises the graph with only its first `own` results, and then adds the others that still exist.

    It returns the scale of each result that is kept, by its earlier position.
    """
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    output = module.graph.output_node()
    results: Any = output.args[0]
    output.args, taps = (tuple(results[:own]),), []
    for node in results[own:]:
        taps.append((node, False) if node.users else (node.args[0], True))  # The second is the tap's own copy.
    module.graph.eliminate_dead_code(lambda node: bool(node.users) or node not in results[own:])
    module.recompile()
    sources = {node: _normalised(node) for node in module.graph.nodes}

    quantiser = xnnpack_quantizer.XNNPACKQuantizer()
    quantiser.set_global(xnnpack_quantizer.get_symmetric_quantization_config(is_per_channel=True))
    module = prepare_pt2e(module, quantiser)
    for sample in samples:
        module(*sample)
    module = convert_pt2e(module)

    # A convolution that a normalisation was folded into now makes that one's result, and no longer its own.
    folded = {node: source for node, source in sources.items() if source and node._erased}
    output = module.graph.output_node()
    kept: dict[int, Any] = dict(enumerate(output.args[0]))
    for position, (node, is_overwritten) in enumerate(taps, own):
        maker = None if node in folded.values() else folded.get(node, node)
        if maker and not maker._erased and (shown := _shown(module.graph, maker, is_overwritten)):
            kept[position] = shown
    output.args = (tuple(kept.values()),)
    module.recompile()
    return module, {at: node.args[1:3] if _calls(node, "dequantize_per_tensor") else None for at, node in kept.items()}
