"""Rounds weights to integers with one step for each channel, for the quantisers and for the diagnosis alike."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def channel_axis(op_type: str, rank: int, *, is_transposed: bool) -> int:
    """Returns the axis of the weights that goes with the result's channels, or with a table's rows."""
    if op_type in ("Conv", "Gather") or (op_type == "Gemm" and is_transposed):
        return 0
    return 1 if op_type == "ConvTranspose" else rank - 1


def largest_along(weights: NDArray[Any], axis: int) -> NDArray[Any]:
    """Returns the largest size at each index of the axis, in the weights' rank. A vector is one channel."""
    others = tuple(each for each in range(weights.ndim) if each != axis or weights.ndim == 1)
    largest: NDArray[Any] = np.abs(weights).max(others, keepdims=True)
    return largest


def codes_and_steps(weights: NDArray[Any], axis: int, bits: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Both have the weights' type and rank, so their product is the rounded weights. The zero point is 0."""
    largest = largest_along(weights, axis)
    steps = np.where(largest > 0, largest / (2 ** (bits - 1) - 1), 1)
    return np.rint(weights / steps), steps
