"""Computes the two metrics that need a tensor's range or mean first, and so take passes of their own."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from goldrun.tensors.operand import Operand

#: Scaled values are raised to this, so that every logarithm exists.
_FLOOR = float(np.finfo(np.float32).eps)


@dataclass(frozen=True)
class Spread:
    """Summarises a tensor's finite values."""

    lowest: float
    highest: float
    mean: float
    standard_deviation: float


def _real_blocks(operand: Operand, count: int) -> Iterator[NDArray[np.float64]]:
    for block in operand.values(0, count):
        yield (np.abs(block) if block.dtype.kind == "c" else block).astype(np.float64)


@np.errstate(all="ignore")
def spread_of(operand: Operand, count: int) -> Spread:
    """Measures the spread of the first `count` elements. Complex numbers count by their magnitude."""
    lowest, highest, seen, mean, squares = math.inf, -math.inf, 0, 0.0, 0.0
    for block in _real_blocks(operand, count):
        if not math.isfinite(block.sum()):
            block = block[np.isfinite(block)]
            if not block.size:
                continue
        lowest, highest = min(lowest, block.min()), max(highest, block.max())
        # Chan's update, which stays exact where the mean is far larger than the spread.
        block_mean = block.mean()
        block -= block_mean
        shift, share = block_mean - mean, block.size / (seen + block.size)
        squares += np.einsum("i,i->", block, block) + (shift * shift * seen * share if seen else 0)
        mean += shift * share
        seen += block.size
    if not seen:
        return Spread(math.nan, math.nan, math.nan, math.nan)
    return Spread(float(lowest), float(highest), float(mean), math.sqrt(squares / seen))


def _scaled(block: NDArray[np.float64], spread: Spread) -> NDArray[np.float64]:
    if spread.highest > spread.lowest:
        block -= spread.lowest
        block /= spread.highest - spread.lowest
    return np.maximum(block, _FLOOR, out=block)


@np.errstate(all="ignore")
def kl_divergence(actual: Operand, golden: Operand, count: int, spreads: tuple[Spread, Spread] | None = None) -> float:
    """Computes msaccucmp's divergence between the tensors, each scaled to [0, 1] and then to a sum of 1.

    An infinity that both hold is left out; any other non-finite value makes it NaN.
    """
    actual_spread, golden_spread = spreads or (spread_of(actual, count), spread_of(golden, count))
    p_sum = q_sum = weighted = 0.0
    for a, g in zip(_real_blocks(actual, count), _real_blocks(golden, count), strict=True):
        if not math.isfinite(a.sum() + g.sum()):
            finite = np.isfinite(a) & np.isfinite(g)
            if (a != g)[~finite].any():
                return math.nan
            a, g = a[finite], g[finite]
        p, q = _scaled(a, actual_spread), _scaled(g, golden_spread)
        p_sum += p.sum()
        q_sum += q.sum()
        weighted += np.einsum("i,i->", p, np.log(np.divide(p, q, out=q), out=q))
    if not p_sum:
        return 0.0
    divergence = float(weighted / p_sum + np.log(q_sum / p_sum))
    return 0.0 if divergence <= 0 else divergence
