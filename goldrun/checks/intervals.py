"""Sums a task's figures over the samples, and gives each its 95% confidence interval."""

import functools
import math
from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from goldrun.checks.baseline.speed import critical_t
from goldrun.schemas.records import Score

#: The samples are dealt into so many groups, and the jackknife leaves out one group at a time.
GROUPS = 20
_Z_SQUARED = 1.96**2

_critical_t = functools.cache(critical_t)


def estimate(figure: Callable[[list[int]], tuple[float, float]], groups: Iterable[int], count: float | None) -> Score:
    """`figure` gives the device's and the golden's value on some groups. `count` is the number of things it counts.

    Samples that all agree show no spread, yet do not prove that others would. So a figure that counts things is never
    surer than Wilson's interval for no event among them.
    """
    used = sorted(groups)
    actual, golden = figure(used)
    parts = np.array([figure([x for x in used if x != left_out]) for left_out in used] if used[1:] else []).reshape(
        -1, 2
    )
    parts = parts[np.isfinite(parts).all(axis=1)]
    if len(parts) < 2:
        return Score(actual, golden, 1.0, 1.0) if count else Score(actual, golden)
    floor = _Z_SQUARED / (count + _Z_SQUARED) if count else 0.0
    spread = _critical_t(0.95, len(parts) - 1) * math.sqrt(len(parts) - 1)
    margins = (math.hypot(spread * values.std(), floor) for values in (parts[:, 0], parts[:, 0] - parts[:, 1]))
    return Score(actual, golden, *margins)


class Ratio:
    """A figure that is one sum over another. With a pair of sums for each class, it is the mean over the classes."""

    def __init__(self, *, counts_things: bool) -> None:
        self._counts_things = counts_things
        self._sums: dict[int, NDArray[np.float64]] = {}

    def add(self, group: int, actual: ArrayLike, golden: ArrayLike, total: ArrayLike, of_golden: ArrayLike) -> None:
        """`total` is the device's denominator, and `of_golden` the golden's."""
        added = np.array([[actual, golden], [total, of_golden]], np.float64).reshape(2, 2, -1)
        self._sums[group % GROUPS] = self._sums.get(group % GROUPS, 0) + added

    def _on(self, groups: list[int]) -> tuple[float, float]:
        tops, bottoms = np.sum([self._sums[group] for group in groups], axis=0)
        actual, golden = (
            float(np.mean(top[bottom > 0] / bottom[bottom > 0])) if bottom.any() else math.nan
            for top, bottom in zip(tops, bottoms, strict=True)
        )
        return actual, golden

    def score(self, copies: int) -> Score | None:
        """Returns None if nothing was counted. Each thing was added `copies` times."""
        count = sum(float(sums[1, 0].sum()) for sums in self._sums.values()) / copies
        return estimate(self._on, self._sums, count if self._counts_things else None) if count else None


class Tally:
    """Holds the ratios of one task by name, in memory that does not grow with the number of samples."""

    def __init__(self) -> None:
        self._ratios: dict[str, Ratio] = {}

    def count(self, name: str, group: int, actual: float, golden: float, total: float = 1) -> None:
        """Adds to a share of things, such as answers, boxes or letters."""
        self._ratios.setdefault(name, Ratio(counts_things=True)).add(group, actual, golden, total, total)

    def average(
        self, name: str, group: int, sums: tuple[ArrayLike, ArrayLike], totals: tuple[ArrayLike, ArrayLike] = (1, 1)
    ) -> None:
        """Adds to a mean of measurements. Each pair has the device's value and then the golden's."""
        self._ratios.setdefault(name, Ratio(counts_things=False)).add(group, *sums, *totals)

    def scores(self, copies: int = 1) -> dict[str, Score]:
        return {name: score for name, ratio in self._ratios.items() if (score := ratio.score(copies))}
