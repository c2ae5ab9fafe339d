"""Implements the kernel in NumPy. The C kernel is tested against it, and it runs where that was not compiled."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from goldrun.tensors.kernel.totals import ZERO_GOLDEN, Totals


def widened(block: NDArray[Any]) -> NDArray[Any]:
    return block.astype(np.complex128 if block.dtype.kind == "c" else np.float64)


def integer_distance(actual: NDArray[Any], golden: NDArray[Any]) -> NDArray[np.float64]:
    """Subtracts the 32-bit halves apart: past 2^53, different integers widen to the same float."""
    a, g = (x.astype(np.uint64 if x.dtype.kind == "u" else np.int64) for x in (actual, golden))
    high = widened(a >> 32) - widened(g >> 32)
    low = widened(a & 0xFFFFFFFF) - widened(g & 0xFFFFFFFF)
    distance: NDArray[np.float64] = np.abs(high * 2.0**32 + low)
    return distance


def _dot(x: NDArray[Any], y: NDArray[Any]) -> float:
    # Not np.dot: BLAS would start threads of its own inside ours.
    return float(np.einsum("i,i->", x.conj(), y).real)


@np.errstate(all="ignore")
def block_totals(actual: NDArray[Any], golden: NDArray[Any], smallest_normal: float, first_index: int) -> Totals:
    """Returns the totals of two flat, non-empty blocks of one length."""
    a, g = widened(actual), widened(golden)
    integers = actual.dtype.kind in "iu" and golden.dtype.kind in "iu"
    error = integer_distance(actual, golden) if integers else np.abs(a - g)
    finite = np.isfinite(a) & np.isfinite(g)
    totals = Totals()
    ranking = error
    if not finite.all():
        mismatch = ~finite & (a != g)
        ranking = np.where(mismatch, np.inf, np.where(finite, error, 0))
        totals = Totals(
            actual_nans=int(np.isnan(a).sum()),
            golden_nans=int(np.isnan(g).sum()),
            actual_infs=int(np.isinf(a).sum()),
            golden_infs=int(np.isinf(g).sum()),
            non_finite_mismatches=int(mismatch.sum()),
        )
        a, g, error = a[finite], g[finite], error[finite]
    size = np.abs(g)
    is_zero = size <= ZERO_GOLDEN
    relative = np.where(is_zero, 0, error / size)
    binade = np.ldexp(0.5, np.frexp(np.maximum(size, smallest_normal))[1])
    worst = int(ranking.argmax())
    return totals._replace(
        sum_aa=_dot(a, a),
        sum_gg=_dot(g, g),
        sum_ag=_dot(a, g),
        sum_dd=_dot(error, error),
        sum_abs=float(error.sum()),
        sum_rel=float(relative.sum()),
        zero_goldens=int(is_zero.sum()),
        max_rel=float(relative.max(initial=0)),
        max_binades=float((error / binade).max(initial=0)),
        max_abs_at_zero=float(error[is_zero].max(initial=0)),
        max_abs=float(ranking[worst]),
        worst_index=first_index + worst,
    )
