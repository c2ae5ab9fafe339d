"""Shrinks the calls that the reference computes element by element, so that a second opinion stays cheap.

Only shapes decide, never a clock, so that a review gives the same answer on any machine.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from goldrun.models.onnx.calls import Call, Window

#: A call whose inputs have no more values than this is left whole.
_SMALL = 1024
#: This is about how many turns of a Python loop a call may take, and how many values a vectorised one may make.
_MOST_TURNS, _MOST_VALUES = 100_000, 1 << 24
_MOST_DEFORMED_TAPS = 600


def _count(window: Window) -> int:
    return (window.length + sum(window.pads) - window.reach) // window.stride + 1


def _few_windows(call: Call) -> Any:
    """Keeps one sample, and along each axis a few windows, of which the last ends as it did."""
    lengths = (min(x.length, x.reach + x.stride + (x.length - x.reach) % x.stride) for x in call.windows)
    return call.input(0)[(slice(1), slice(None), *map(slice, lengths))]


def _pool(call: Call) -> Call | None:
    small = call.with_inputs({0: _few_windows(call)[:, :2]})
    turns = math.prod(x.kernel * _count(x) for x in small.windows)
    return small if call.op_type == "AveragePool" or turns <= _MOST_TURNS else None


def _convolution(call: Call) -> Call:
    return call.with_inputs({0: _few_windows(call)})


def _transposed_convolution(call: Call) -> Call | None:
    """Keeps three places along each axis, and two of the results' channels or groups."""
    values, weights, bias, groups = call.input(0), call.input(1), call.input(2), call.attributes.get("group", 1)
    if "output_shape" not in call.attributes:
        sizes = (max(3, sum(x.pads) // x.stride + 1) for x in call.windows)
        values = values[(slice(1), slice(None), *map(slice, sizes))]
    if groups == 1:
        weights = weights[:, :2]
    else:
        values, weights = values[:, : 2 * len(weights) // groups], weights[: 2 * len(weights) // groups]
    kept = {0: values, 1: weights} | ({} if bias is None else {2: bias[: weights.shape[1] * min(groups, 2)]})
    small = call.with_inputs(kept).with_attributes({"group": min(groups, 2)})
    return small if values[:, 0].size * weights[0].size * min(groups, 2) <= _MOST_TURNS else None


def _resize(call: Call) -> Call | None:
    """Keeps two entries of each axis that is not resized. The others decide where the samples fall, and stay whole."""
    values, scales, sizes = call.input(0), call.input(1 if call.opset < 11 else 2), call.input(3)
    axes = [axis % values.ndim for axis in call.attributes.get("axes", range(values.ndim))]
    lengths, has_sizes = np.take(values.shape, axes), sizes is not None and sizes.size
    factors = dict(zip(axes, sizes / lengths if has_sizes else scales, strict=True))
    if call.attributes.get("keep_aspect_ratio_policy", "stretch") == "stretch":
        values = values[tuple(slice(2 if factors.get(axis, 1) == 1 else None) for axis in range(values.ndim))]
    kept = {3: np.where(sizes == lengths, np.take(values.shape, axes), sizes)} if has_sizes else {}
    made = values.size * max(math.prod(factors.values()), 1)
    return call.with_inputs({0: values, **kept}) if made <= _MOST_VALUES else None


def _spread(values: Any, axis: int, count: int) -> Any:
    """Keeps so many entries of an axis, evenly from the first to the last."""
    length = values.shape[axis]
    return np.take(values, np.linspace(0, length - 1, min(count, length)).astype(int), axis)


def _grid_sample(call: Call) -> Call:
    grid = call.input(1)[:1]
    for axis in range(1, grid.ndim - 1):
        grid = _spread(grid, axis, 6 if grid.ndim <= 4 else 3)
    return call.with_inputs({0: call.input(0)[:1, :2], 1: grid})


def _roi_align(call: Call) -> Call:
    """Keeps two boxes, of at most 32 pixels a side, since each pixel may be sampled."""
    boxes, side = call.input(1)[:2].copy(), 32 / call.attributes.get("spatial_scale", 1)
    boxes[:, 2:] = np.minimum(boxes[:, 2:], boxes[:, :2] + side)
    return call.with_inputs({0: call.input(0)[:, :2], 1: boxes, 2: call.input(2)[:2]})


def _deformable_convolution(call: Call) -> Call | None:
    """Each weight at each place takes the reference more than a millisecond."""

    def is_cheap(each: Call) -> bool:
        return bool(each.input(1).size * each.input(2)[:, 0].size <= _MOST_DEFORMED_TAPS)

    if is_cheap(call):
        return call
    groups = call.attributes.get("offset_group", 1)
    small = call.with_inputs({0: _few_windows(call)[:, :groups], 1: call.input(1)[:1, :1].repeat(groups, 1)})
    places = (slice(1), slice(None), *(slice(_count(window)) for window in small.windows))
    parts = {2: places, 3: slice(1), 4: places}
    kept = {slot: call.input(slot)[part] for slot, part in parts.items() if call.input(slot) is not None}
    small = small.with_inputs(kept).with_attributes({"group": None})
    return small if is_cheap(small) else None


def _suppression(call: Call) -> Call:
    """Keeps the best boxes of two classes."""
    boxes, scores = call.input(0)[:1], call.input(1)[:1, :2]
    best = np.sort(np.argsort(-scores.max(axis=(0, 1)), kind="stable")[:48])
    return call.with_inputs({0: boxes[:, best], 1: scores[:, :, best]})


def _indexed(call: Call) -> Call:
    """Keeps the first few indices along each of their axes, and the updates that belong to those."""
    indices, updates, batch_axes = call.input(1), call.input(2), call.attributes.get("batch_dims", 0)
    axes = indices.ndim - call.op_type.endswith("ND")
    most = max(2, int(_SMALL ** (1 / max(sum(length > 1 for length in indices.shape[:axes]), 1))))
    part = (slice(most),) * axes
    kept = {1: indices[part]} | ({} if updates is None else {2: updates[part]})
    return call.with_inputs(kept | ({0: call.input(0)[part[:batch_axes]]} if batch_axes else {}))


def _integer_product(call: Call) -> Call:
    """NumPy multiplies integers without BLAS. Rows go, unless each has a scale or a zero point of its own."""
    values, own = call.input(0), (call.input(slot) for slot in ((2,) if call.op_type == "MatMulInteger" else (1, 2)))
    if values.ndim < 2 or any(x is not None and x.size > 1 for x in own):
        return call
    return call.with_inputs({0: values[..., :2, :]})


def _elementwise(call: Call) -> Call:
    return call.with_inputs({0: _spread(call.input(0).reshape(-1), 0, 4 * _SMALL)})


def _rows(call: Call) -> Call | None:
    """A forest is walked in Python, row by row, and merely loading a large one takes seconds."""
    if call.node.ByteSize() > 2 << 20:
        return None
    return call.with_inputs({0: call.input(0)[:8]}) if call.input(0).ndim == 2 else call


def _attention(call: Call) -> Call | None:
    queries, keys, past = call.input(0), call.input(1), call.input(4)
    rows = math.prod(queries.shape[:-1]) * (call.attributes.get("q_num_heads", 1) if queries.ndim == 3 else 1)
    return call if rows * (keys.shape[-2] + (0 if past is None else past.shape[-2])) <= _MOST_VALUES else None


def _only_if_small(call: Call) -> Call | None:
    return call if sum(x.size for x in call.feed.values()) <= 8 * _SMALL else None


_SHRINKERS: dict[tuple[str, ...], Callable[[Call], Call | None]] = {
    ("MaxPool", "AveragePool", "LpPool"): _pool,
    ("Conv", "ConvInteger", "QLinearConv"): _convolution,
    ("ConvTranspose",): _transposed_convolution,
    ("Resize",): _resize,
    ("GridSample",): _grid_sample,
    ("RoiAlign",): _roi_align,
    ("NonMaxSuppression",): _suppression,
    ("GatherND", "ScatterND", "ScatterElements"): _indexed,
    ("MatMulInteger", "QLinearMatMul"): _integer_product,
    ("Erf", "Gelu"): _elementwise,
    ("TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor", "SVMClassifier", "SVMRegressor"): _rows,
    ("Attention",): _attention,
    ("DeformConv",): _deformable_convolution,
    ("Col2Im", "MaxUnpool", "TfIdfVectorizer"): _only_if_small,
    ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"): _only_if_small,
}


def affordable(call: Call) -> Call | None:
    """Returns the call, or a smaller one that takes the same paths through a kernel, or None if there is none."""
    shrink = next((each for op_types, each in _SHRINKERS.items() if call.op_type in op_types), None)
    if shrink is None or call.node.domain not in ("", "ai.onnx.ml"):
        return call
    is_small = sum(x.size for x in call.feed.values()) <= _SMALL and shrink not in (_rows, _deformable_convolution)
    return call if is_small or any(x.ndim > 1 and not x.size for x in call.feed.values()) else shrink(call)
