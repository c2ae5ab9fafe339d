"""Rounds an operator's weights as quantisers do."""

import numpy as np

from goldrun.diagnosis.replay import Values
from goldrun.models.weight_codes import channel_axis, codes_and_steps, largest_along
from goldrun.schemas.graphs import Node


def _channel_axis(node: Node, rank: int) -> int:
    return channel_axis(node.op_type, rank, is_transposed=bool(node.attributes.get("transB")))


def largest_by_channel(node: Node, weights: Values) -> Values:
    return largest_along(weights, _channel_axis(node, weights.ndim))


def _in_blocks(rows: Values, bits: int, block_size: int) -> Values:
    """Each block of a row has a scale and a zero point of its own."""
    blocks = np.pad(rows, ((0, 0), (0, -rows.shape[1] % block_size))).reshape(len(rows), -1, block_size)
    low, high = blocks.min(2, keepdims=True, initial=0), blocks.max(2, keepdims=True, initial=0)
    step = np.where(high > low, (high - low) / (2**bits - 1), 1)
    zero = np.rint(-low / step)
    rounded: Values = ((np.rint(blocks / step) + zero).clip(0, 2**bits - 1) - zero) * step
    return rounded.reshape(len(rows), -1)[:, : rows.shape[1]]


def rounded_weights(node: Node, weights: Values, bits: int, block_size: int | None = None) -> Values:
    """Without a `block_size`, each channel has one scale and a zero point of 0. With one, the weights are a matrix."""
    if block_size and _channel_axis(node, weights.ndim):
        return np.ascontiguousarray(_in_blocks(weights.T, bits, block_size).T)
    if block_size:
        return np.ascontiguousarray(_in_blocks(weights, bits, block_size))
    codes, steps = codes_and_steps(weights, _channel_axis(node, weights.ndim), bits)
    return np.asarray(codes * steps, weights.dtype)
