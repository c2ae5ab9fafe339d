"""Decides whether a run is slower or less accurate than the runs before it."""

import statistics
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from goldrun.history.changes import noise_of
from goldrun.history.series import DISTANCE, FALLING, LATENCY, MEAN_KL, SPEEDS, figures_of
from goldrun.schemas.baselines import HistoryCheck
from goldrun.schemas.config.unattended import HistoryConfig
from goldrun.schemas.outcomes import Outcome
from goldrun.store.runs import Row

#: A change must exceed this many times the noise. So low a bar is safe because reruns confirm each suspect.
_NOISE_FACTOR = 2
#: Below this, a distance is float32's last bits, which any change of library moves.
LEAST_DISTANCE = 1e-5


@dataclass(frozen=True)
class Limit:
    baseline: float
    #: This is the worst value that passes. It lies above the baseline where lower is better.
    worst: float
    lower_is_better: bool

    def is_exceeded_by(self, value: float) -> bool:
        """Says whether the value is worse than the limit, or NaN."""
        return not (value <= self.worst if self.lower_is_better else value >= self.worst)


def baseline_rows(rows: Sequence[Row], accepted: Collection[str], window: int) -> list[Row]:
    """Chooses the baseline's runs. Failed ones are left out, so a regression fails until it is mended or accepted."""
    start = max((index for index, row in enumerate(rows) if row["run_id"] in accepted), default=0)
    sound = (
        row
        for row in rows[start:]
        if row["run_id"] in accepted or row["status"] == "passed" or (row["waived"] and row["history"] != "regressed")
    )
    return list(sound)[-window:]


def limit_of(name: str, values: list[float], noise: float, settings: HistoryConfig, *, lower_is_better: bool) -> Limit:
    middle = statistics.median(values)
    least = {
        **dict.fromkeys(SPEEDS, settings.min_effect * middle),
        MEAN_KL: max((settings.distance_factor**2 - 1) * middle, 1e-9),  # It goes with the square of a distance.
        DISTANCE: max((settings.distance_factor - 1) * middle, LEAST_DISTANCE),
    }.get(name, settings.metric_drop)
    # The last term keeps a drop of exactly the limit from failing in binary.
    margin = max(least, _NOISE_FACTOR * noise) * (1 + 1e-9)
    return Limit(middle, middle + (margin if lower_is_better else -margin), lower_is_better)


def limits_from(
    rows: Sequence[Row], baseline: Sequence[Row], inputs_hash: str, settings: HistoryConfig, falling: Collection[str]
) -> dict[str, Limit]:
    """Sets each figure's limit, for accuracy from runs on the same inputs. For `falling` metrics, lower is better."""

    def values(name: str, among: Sequence[Row]) -> list[float]:
        comparable = (figures_of(row) for row in among if name == LATENCY or row["inputs_hash"] == inputs_hash)
        return [each[name] for each in comparable if np.isfinite(each.get(name, np.nan))]

    limits = {}
    for name in dict.fromkeys(name for row in baseline for name in figures_of(row)):
        if (own := values(name, baseline)) and len(recent := values(name, rows)) >= settings.min_runs:
            noise = noise_of(np.array(recent[-settings.window :]))
            limits[name] = limit_of(name, own, noise, settings, lower_is_better=name in (*FALLING, *falling))
    return limits


def judge(
    figures: Mapping[str, float],
    limits: Mapping[str, Limit],
    reruns: int,
    rerun: Callable[[], Mapping[str, float]],
    describe: Callable[[str], str],
) -> HistoryCheck:
    """Checks figures against their limits, and reruns to confirm. `describe` adds details to a confirmed regression."""
    suspects = [name for name in limits if name in figures and limits[name].is_exceeded_by(figures[name])]
    confirmed, seen = suspects, [figures]
    while confirmed and len(seen) <= reruns:
        seen.append(rerun())
        confirmed = [name for name in confirmed if limits[name].is_exceeded_by(seen[-1].get(name, np.nan))]

    def account(name: str) -> str:
        base, again = limits[name].baseline, ", ".join(f"{each.get(name, np.nan):.4g}" for each in seen[1:])
        change = f" ({figures[name] / base - 1:+.0%})" if name in SPEEDS else ""
        return f"{name} is {figures[name]:.4g} against a baseline of {base:.4g}{change}, and on rerunning {again}"

    def outcome(name: str) -> Outcome:
        sentences = [f"regression: {account(name)}{describe(name)}"] if name in confirmed else []
        if confirmed[-1:] == [name]:
            sentences.append("if that is as it should be, `goldrun accept` this run")
        return Outcome.of(f"history.{name}", sentences)

    return HistoryCheck(
        "regressed" if confirmed else "unconfirmed" if suspects else "steady",
        limits[LATENCY].baseline if LATENCY in limits else None,
        tuple(f"No regression was confirmed: {account(name)}." for name in suspects if name not in confirmed),
        outcomes=tuple(outcome(name) for name in limits if name in figures),
    )
