"""Defines the running totals from which every metric follows. kernel.h declares the same fields in the same order."""

from collections.abc import Sequence
from typing import NamedTuple

#: A golden this small or smaller has no relative error.
ZERO_GOLDEN = 2.220446049250313e-16


class Totals(NamedTuple):
    """In these names, a is the actual, g the golden and d their distance. Sums and maxima skip non-finite pairs."""

    sum_aa: float = 0
    sum_gg: float = 0
    sum_ag: float = 0
    sum_dd: float = 0
    sum_abs: float = 0
    sum_rel: float = 0
    zero_goldens: float = 0
    actual_nans: float = 0
    golden_nans: float = 0
    actual_infs: float = 0
    golden_infs: float = 0
    non_finite_mismatches: float = 0
    max_rel: float = 0
    #: This is the largest d / 2^floor(log2 |g|), which is the error in ULPs times the format's epsilon.
    max_binades: float = 0
    max_abs_at_zero: float = 0
    #: This is infinite once a non-finite pair differs.
    max_abs: float = 0
    worst_index: float = 0


_SUMS = Totals._fields.index("max_rel")


def merge(parts: Sequence[Totals]) -> Totals:
    """Combines the totals of consecutive parts. Of equally bad elements, the first stays the worst."""
    if len(parts) < 2:
        return parts[0] if parts else Totals()
    columns = list(zip(*parts, strict=True))
    worst = max(parts, key=lambda part: part.max_abs)
    return Totals(*map(sum, columns[:_SUMS]), *map(max, columns[_SUMS:-1]), worst.worst_index)  # type: ignore[call-arg]
