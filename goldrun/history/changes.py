"""Finds lasting steps in a noisy series.

The series is fitted with flat levels. Each point costs its squared distance from its level, in units of the noise and
capped, so that one bad night weighs little. Each step costs a fixed price. Dynamic programming over a grid of levels
finds the cheapest fit.
"""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from goldrun.schemas.baselines import Change
from goldrun.schemas.errors import InputError

Series = NDArray[np.float64]

_MOST_POINT_COST = 2.5**2
#: With the cap, this makes a step need three points after it, and an excursion six. Long series pay a little more.
_STEP_COST = 16.0
_MOST_LEVELS = 400


def noise_of(values: Series) -> float:
    """Estimates the noise from the differences of neighbours, of which steps and outliers spoil only the largest."""
    return float(np.median(np.abs(np.diff(values))) / (0.6745 * np.sqrt(2)))


def _costs(scaled: Series, levels: Series | float) -> Series:
    return np.minimum(np.square(scaled - levels), _MOST_POINT_COST)


def _cheapest_steps(scaled: Series) -> list[int]:
    levels = np.unique(np.round(scaled * 8) / 8)
    if len(levels) > _MOST_LEVELS:
        levels = np.unique(np.quantile(scaled, np.linspace(0, 1, _MOST_LEVELS), method="nearest"))
    totals, since = np.zeros(len(levels)), np.zeros(len(levels), np.int64)
    price, starts = _STEP_COST + 2 * np.log(max(len(scaled) / 60, 1)), []
    for index in range(len(scaled)):
        stepping = totals.min() + price
        since[totals > stepping] = index
        totals = np.minimum(totals, stepping) + _costs(scaled[index], levels)
        starts.append(int(since[totals.argmin()]))
    steps = [len(scaled)]
    while steps[-1]:
        steps.append(starts[steps[-1] - 1])
    return steps[::-1]


def _median_position(scaled: Series, start: int, step: int, end: int) -> int:
    """Returns the median of a step's likely positions, which errs less than the single likeliest one."""
    before, after = float(np.median(scaled[start:step])), float(np.median(scaled[step:end]))
    costs = np.cumsum(_costs(scaled[start : end - 1], before) - _costs(scaled[start : end - 1], after))
    weights = np.cumsum(np.exp((costs.min() - costs) / 2))
    return start + 1 + int(np.searchsorted(weights, weights[-1] / 2))


def _level_bounds(values: Series, least: float) -> list[int]:
    """Returns the index at which each level starts, and then the length. `least` is the smallest step that counts."""
    floor = max(least / 8, np.abs(values).max() * 1e-12, 1e-300)
    # A series that flickers between a few values can have a median difference of 0.
    noise = max(noise_of(values), float(np.quantile(np.abs(np.diff(values)), 0.7)) / 1.85, floor)
    for _ in range(2):  # The first fit's residuals tell the noise better than the differences did.
        bounds = _cheapest_steps(values / noise)
        residuals = np.concatenate([values[a:b] - np.median(values[a:b]) for a, b in pairwise(bounds)])
        usual = residuals[np.abs(residuals) < 3.2 * noise]
        noise = max(float(np.sqrt(np.square(usual).sum() / max(len(usual) - len(bounds) + 1, 1))), 0.7 * noise, floor)
    while len(bounds) > 2:
        sizes = np.abs(np.diff([np.median(values[a:b]) for a, b in pairwise(bounds)]))
        if sizes.min() >= least:
            break
        del bounds[sizes.argmin() + 1]
    for place in range(1, len(bounds) - 1):
        bounds[place] = _median_position(values / noise, *bounds[place - 1 : place + 2])
    return bounds


def detect_changes(values: Iterable[float | None], min_effect: float) -> list[Change]:
    try:
        every = np.array(list(values), np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"detect_changes takes a series of numbers: {error}.") from error
    if every.ndim != 1 or not min_effect >= 0:
        raise InputError("detect_changes takes a flat series of numbers, and a min_effect of at least 0.")
    places = np.flatnonzero(np.isfinite(every))
    if len(known := every[places]) < 3:
        return []
    # Noise grows with the value, so positive series are fitted as logarithms.
    if (known > 0).all():
        bounds = _level_bounds(np.log(known), np.log1p(min_effect))
    else:
        bounds = _level_bounds(known, min_effect * float(np.abs(known).mean()))
    levels = [float(np.median(known[start:end])) for start, end in pairwise(bounds)]
    return [Change(int(places[step]), *pair) for step, pair in zip(bounds[1:], pairwise(levels), strict=False)]
