"""Turns the kernel's totals into metrics. docs/decide-what-passes.md gives the definitions."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from goldrun.schemas.dtypes import is_float, numpy_dtype
from goldrun.schemas.errors import InputError
from goldrun.schemas.tensors import TensorMetrics
from goldrun.system.cores import usable_cores
from goldrun.tensors.kernel import accumulate, default_kernel
from goldrun.tensors.kernel.blocked import widened
from goldrun.tensors.kernel.totals import Totals
from goldrun.tensors.operand import Operand

_ERRORS = (
    "max_absolute_error", "accumulated_relative_error", "relative_euclidean_distance", "mean_absolute_error",
    "root_mean_square_error", "max_relative_error", "mean_relative_error", "max_ulp_error",
)  # fmt: skip


class _Norms(NamedTuple):
    golden: float
    error: float
    cosine: float


def _cosine(aa: float, gg: float, ag: float) -> float:
    if aa == 0 or gg == 0:
        return 1.0 if aa == gg else math.nan
    return max(-1.0, min(1.0, ag / math.sqrt(aa * gg)))


@np.errstate(all="ignore")
def _rescaled_norms(actual: Operand, golden: Operand, count: int) -> _Norms:
    """Computes the norms of float64 values whose squares leave float64's range. It costs two more passes."""

    def finite_blocks() -> Iterator[tuple[NDArray[Any], ...]]:
        for a, g in zip(actual.values(0, count), golden.values(0, count), strict=True):
            finite = np.isfinite(a) & np.isfinite(g)
            a, g = widened(a[finite]), widened(g[finite])
            yield a, g, a - g

    peaks = np.max([[np.abs(x).max(initial=0) for x in sides] for sides in finite_blocks()], axis=0)
    peaks[peaks == 0] = 1
    sums = np.zeros(4)
    for sides in finite_blocks():
        a, g, d = (x / peak for x, peak in zip(sides, peaks, strict=True))
        sums += [np.vdot(x, y).real for x, y in ((a, a), (g, g), (a, g), (d, d))]
    aa, gg, ag, dd = sums.tolist()
    error = math.inf if math.isnan(dd) else float(peaks[2] * math.sqrt(dd))
    return _Norms(float(peaks[1] * math.sqrt(gg)), error, _cosine(aa, gg, ag))


def _norms(totals: Totals, actual: Operand, golden: Operand, count: int) -> _Norms:
    squares = (totals.sum_aa, totals.sum_gg, *([totals.sum_dd] if totals.sum_abs else []))
    wide = any(side.dtype.kind in "fc" and side.dtype.itemsize >= 8 for side in (actual, golden))
    if count and wide and not all(1e-140 < square < 1e140 for square in squares):
        return _rescaled_norms(actual, golden, count)
    return _Norms(math.sqrt(totals.sum_gg), math.sqrt(totals.sum_dd), _cosine(*totals[:3]))


def _coarser_format(actual: Operand, golden: Operand) -> tuple[float, float] | None:
    """Returns the epsilon and smallest normal number of the less exact floating-point side, if there is one."""
    formats = []
    for side in (actual, golden):
        name = side.device_dtype or side.dtype.name
        if is_float(name):
            dtype = numpy_dtype(name)
            if dtype.isbuiltin == 2:
                import ml_dtypes

                info: Any = ml_dtypes.finfo(dtype)
            else:
                info = np.finfo(dtype)
            formats.append((float(info.eps), max(float(info.smallest_normal), 2.0**-1022)))
    return max(formats, default=None)


def _ulps(totals: Totals, actual: Operand, epsilon: float | None) -> float | None:
    if actual.quantisation:
        steps = actual.quantisation.scale
        return totals.max_abs / abs(steps[0]) if len(steps) == 1 and steps[0] else None
    return totals.max_binades / epsilon if epsilon else totals.max_abs


def _as_flags(actual: Operand, golden: Operand) -> tuple[Operand, Operand]:
    """Text is measured as a golden of ones, against a tensor that has a zero wherever the text differs."""
    same = np.asarray(actual.whole().astype(str) == golden.whole().astype(str), np.uint8)
    return Operand(same), Operand(np.ones_like(same))


def measure(
    actual: Operand,
    golden: Operand,
    *,
    limit: int | None = None,
    kernel: str | None = None,
    threads: int | None = None,
) -> TensorMetrics:
    """Computes the metrics of two tensors of one shape, or of their first `limit` elements."""
    if actual.shape != golden.shape:
        raise InputError(f"The shapes differ: {list(actual.shape)} against the golden's {list(golden.shape)}.")
    if "U" in (actual.dtype.kind, golden.dtype.kind):
        actual, golden = _as_flags(actual, golden)
    if not limit and all(side.fortran_order and not side.quantisation for side in (actual, golden)):
        metrics = measure(actual.transposed(), golden.transposed(), kernel=kernel, threads=threads)
        return replace(metrics, worst_index=metrics.worst_index and metrics.worst_index[::-1])

    count = min(math.prod(actual.shape), limit or math.inf)
    assert isinstance(count, int)
    epsilon, smallest_normal = _coarser_format(actual, golden) or (None, 1.0)
    totals, kernel = accumulate(
        actual, golden, count, smallest_normal, kernel or default_kernel(), threads or usable_cores()
    )
    norms = _norms(totals, actual, golden, count)
    distance = norms.error / norms.golden if norms.golden else math.inf if norms.error else 0.0
    # Skipping zero goldens would report no relative error at all where every golden is zero.
    sum_rel, max_rel = (math.inf, math.inf) if not norms.golden and norms.error else (totals.sum_rel, totals.max_rel)
    worst = np.unravel_index(int(totals.worst_index), actual.shape) if totals.max_abs else None
    metrics = TensorMetrics(
        cosine_similarity=norms.cosine,
        max_absolute_error=float(totals.max_abs),
        accumulated_relative_error=float(sum_rel),
        relative_euclidean_distance=distance,
        mean_absolute_error=totals.sum_abs / max(count, 1),
        root_mean_square_error=norms.error / math.sqrt(max(count, 1)),
        max_relative_error=float(max_rel),
        mean_relative_error=sum_rel / max(count, 1),
        sqnr_db=-20 * math.log10(distance) if distance else math.inf,
        max_ulp_error=_ulps(totals, actual, epsilon),
        worst_index=None if worst is None else tuple(map(int, worst)),
        element_count=count,
        zero_golden_count=int(totals.zero_goldens),
        max_error_at_zero_golden=float(totals.max_abs_at_zero),
        actual_nan_count=int(totals.actual_nans),
        actual_inf_count=int(totals.actual_infs),
        golden_nan_count=int(totals.golden_nans),
        golden_inf_count=int(totals.golden_infs),
        non_finite_mismatch_count=int(totals.non_finite_mismatches),
        kernel=kernel,
    )
    if not totals.non_finite_mismatches:
        return metrics
    error = math.nan if totals.actual_nans or totals.golden_nans else math.inf
    errors: dict[str, Any] = dict.fromkeys(_ERRORS, error)
    return replace(metrics, cosine_similarity=math.nan, sqnr_db=-error, **errors)


def compare_arrays(actual: ArrayLike, golden: ArrayLike, *, threads: int | None = None) -> TensorMetrics:
    sides = np.asarray(actual), np.asarray(golden)
    for role, side in zip(("actual", "golden"), sides, strict=True):
        if side.dtype.kind not in "biufc" and side.dtype.isbuiltin != 2:
            raise InputError(f"`{role}` holds {side.dtype} data, not numbers. Convert or view it as a numeric type.")
    return measure(Operand(sides[0]), Operand(sides[1]), threads=threads)
