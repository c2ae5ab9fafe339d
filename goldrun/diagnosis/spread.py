"""Estimates how much worse than the worst judged sample the worst of as many others may be."""

import math
from collections.abc import Iterable
from pathlib import Path
from statistics import fmean

from goldrun.store.parquet import read_rows

#: The tail is the worse half of the samples, but has at least and at most so many.
_SHORTEST_TAIL, _LONGEST_TAIL = 2, 10
#: These are the odds against other samples exceeding the estimate.
_ODDS = 9


def spread_of(distances: Iterable[float]) -> float:
    """Returns the factor, which is 1 for too few samples.

    It fits a power law to the tail, by Hill's estimator. Under such a law with the exponent `a`, the odds against one
    set's worst exceeding another's by the factor `f` are `f ** a`.
    """
    worst = sorted((each for each in distances if 0 < each < math.inf), reverse=True)
    if (count := min(len(worst) // 2, _LONGEST_TAIL)) < _SHORTEST_TAIL:
        return 1
    return math.pow(_ODDS, fmean(math.log(each / worst[count]) for each in worst[:count]))


def spread_in(tensor_rows: Path) -> float:
    """Goes by each sample's largest distance of an output."""
    distances: dict[int, float] = {}
    for row in (row for row in read_rows(tensor_rows) if row["is_output"]):
        distances[row["sample"]] = max(distances.get(row["sample"], 0), row["relative_euclidean_distance"] or 0)
    return spread_of(distances.values())
