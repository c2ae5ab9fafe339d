"""Decides whether two models differ in speed, sampling only as long as it must."""

import math
import statistics
import time
from collections.abc import Callable, Sequence

from goldrun.schemas.baselines import SpeedChange, SpeedRatio
from goldrun.schemas.config.unattended import ValidationConfig

_FIRST_LOOK = 6
_GROWTH = 1.5


def _t_coverage(t: float, freedom: int) -> float:
    """Returns the share of Student's distribution between -t and t, by its finite series."""
    angle = math.atan(t / math.sqrt(freedom))
    term, total = math.cos(angle) if freedom % 2 else 1.0, 0.0
    for power in range(freedom % 2, freedom - 1, 2):
        total, term = total + term, term * (power + 1) / (power + 2) * math.cos(angle) ** 2
    return (angle + math.sin(angle) * total) * 2 / math.pi if freedom % 2 else math.sin(angle) * total


def critical_t(confidence: float, freedom: int) -> float:
    low, high = 0.0, 1e6
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if _t_coverage(middle, freedom) < confidence else (low, middle)
    return high


def _estimate_ratio(ratios: Sequence[float], risk: float, min_effect: float) -> SpeedRatio:
    logs = list(map(math.log, ratios))
    mean = statistics.fmean(logs)
    if len(logs) < _FIRST_LOOK:
        return SpeedRatio("inconclusive", math.exp(mean), None, None, len(logs))
    half = critical_t(1 - risk, len(logs) - 1) * statistics.stdev(logs) / math.sqrt(len(logs))
    least = math.log1p(min_effect)
    change: SpeedChange = "inconclusive"
    if abs(mean) + half < least:
        change = "unchanged"
    elif abs(mean) > max(half, least):
        change = "slower" if mean > 0 else "faster"
    return SpeedRatio(change, math.exp(mean), math.exp(mean - half), math.exp(mean + half), len(logs))


def compare_speed(
    sample: Callable[[int, float], Sequence[float]],
    settings: ValidationConfig,
    clock: Callable[[], float] = time.monotonic,
) -> SpeedRatio:
    """`sample` takes a number of rounds and the seconds that are left, and gives each round's ratio.

    Look k may be wrong with a share 1 / (k (k + 1)) of the risk. Those add up to all of it, so looking often is safe.
    """
    ratios: list[float] = []
    deadline, look, wanted = clock() + settings.budget_s, 1, _FIRST_LOOK
    while True:
        ratios += sample(wanted - len(ratios), deadline - clock())
        found = _estimate_ratio(ratios, (1 - settings.confidence) / (look * (look + 1)), settings.min_effect)
        if found.change != "inconclusive" or clock() >= deadline or len(ratios) < wanted:
            return found
        look, wanted = look + 1, 2 * math.ceil(wanted * _GROWTH / 2)
