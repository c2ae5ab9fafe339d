"""Reads the times of ncnn's layers, and traces the layers to the model's operators."""

import json
from collections.abc import Sequence
from pathlib import Path

from goldrun.models.workload import CountedNode
from goldrun.schemas.profiles import PS_PER_S, OperatorProfile, OperatorTime, Origin

#: pnnx keeps no name, but it keeps the order. Each family has ncnn's types and then ONNX's.
_FAMILIES = (
    (("Convolution", "ConvolutionDepthWise", "Convolution1D", "ConvolutionDepthWise1D", "Convolution3D"), ("Conv",)),
    (("Deconvolution", "DeconvolutionDepthWise", "Deconvolution1D", "Deconvolution3D"), ("ConvTranspose",)),
    (("InnerProduct", "Gemm", "MatMul", "MultiHeadAttention", "SDPA"), ("Gemm", "MatMul")),
    (("Pooling", "Pooling1D", "Pooling3D"), ("MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool")),
    (("BinaryOp",), ("Add", "Sub", "Mul", "Div", "Pow")),
    (("Interp",), ("Resize", "Upsample")),
    (("LayerNorm",), ("LayerNormalization",)),
    (("Embed",), ("Gather",)),
    *(((kind,), (kind,)) for kind in ("Softmax", "Concat", "Sigmoid", "Erf", "LSTM", "GRU")),
)
#: Each of these layers stands for so many products.
_SEVERAL = {"MultiHeadAttention": 6, "SDPA": 2}


def _sources(layers: Sequence[tuple[str, str]], nodes: Sequence[CountedNode]) -> dict[str, list[str]]:
    """Pairs the layers of a family with its operators in order, where there are as many of each."""
    found: dict[str, list[str]] = {}
    for own, theirs in _FAMILIES:
        names = [name for name, kind in layers if kind in own for _ in range(_SEVERAL.get(kind, 1))]
        family = [node for node in nodes if node.op_type in theirs and node.writes]
        # Those that only work out shapes have no layer.
        tensors = [node.writes[0] for node in family if len(family) == len(names) or node.flops != 0]
        for name, tensor in zip(names, tensors, strict=True) if len(names) == len(tensors) else ():
            found.setdefault(name, []).append(tensor)
    return found


def read_layer_times(path: Path, warmup: int, nodes: Sequence[CountedNode]) -> OperatorProfile:
    """Returns the mean inference after the first `warmup`."""
    runs = json.loads(path.read_bytes())[warmup:]
    layers, per_run_ps = [(name, kind) for name, kind, _ in runs[0]["layers"]], PS_PER_S / len(runs)
    sources = _sources(layers, nodes)
    operators = tuple(
        OperatorTime(
            name,
            kind,
            sum(run["layers"][index][2] for run in runs) * per_run_ps,
            origin=Origin(names=tuple(sources.get(name, ()))),
        )
        for index, (name, kind) in enumerate(layers)
    )
    return OperatorProfile(sum(run["seconds"] for run in runs) * per_run_ps, operators)
