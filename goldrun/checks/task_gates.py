"""Holds a task's figures against their gates, and says where the samples are too few to decide one."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from goldrun.checks.gates import breach
from goldrun.schemas.config.gates import Gates, MetricGate
from goldrun.schemas.outcomes import Outcome
from goldrun.schemas.records import Score


@dataclass(frozen=True)
class TaskLimit:
    """One limit on one figure."""

    figure: str
    #: These words name the value, such as "the drop in map".
    words: str
    value: float
    limit: float
    is_lower: bool = False
    #: This is the value's 95% confidence interval.
    interval: tuple[float, float] | None = None
    #: This says where the limit comes from, if the config does not set it.
    origin: str | None = None

    @property
    def is_undecided(self) -> bool:
        """A limit that allows no change at all is about these very samples, and needs no interval."""
        allows_change = self.limit != (1 if self.is_lower else 0)
        return bool(allows_change and self.interval and self.interval[0] < self.limit < self.interval[1])

    @property
    def interval_in_words(self) -> str:
        return "95% interval {:.3g} to {:.3g}".format(*self.interval) if self.interval else ""

    def failures(self, samples: int) -> list[str]:
        doubt = f", which {_counted(samples)} cannot decide" if self.is_undecided else ""
        ending = f" ({self.interval_in_words}{doubt})" if self.interval else ""
        ending = f", {self.origin}{ending}" if self.origin else ending
        return [f"{sentence}{ending}" for sentence in breach(self.words, self.value, self.limit, lower=self.is_lower)]


def _counted(samples: int) -> str:
    return "1 sample" if samples == 1 else f"{samples} samples"


def change_limit(figure: str, words: str, score: Score, limit: float, *, is_rise: bool) -> TaskLimit:
    # 0.95 - 0.94 is a little over 0.01 in binary, and must not fail a limit of 0.01.
    change = round(score.actual - score.golden if is_rise else score.golden - score.actual, 12)
    interval = score.change_interval
    if interval and not is_rise:
        interval = 0 - interval[1], 0 - interval[0]
    return TaskLimit(figure, words, change, limit, False, interval)


def _limits_on(name: str, score: Score, gate: MetricGate, drop_words: str) -> Iterator[TaskLimit]:
    for limit, is_lower in ((gate.min, True), (gate.max, False)):
        if limit is not None:
            yield TaskLimit(name, name, score.actual, limit, is_lower, score.interval)
    if gate.drop is not None:
        yield change_limit(name, drop_words, score, gate.drop, is_rise=False)
    if gate.rise is not None:
        yield change_limit(name, f"the rise in {name}", score, gate.rise, is_rise=True)


def task_limits(gates: Gates, accuracy: Mapping[str, Score], metrics: Mapping[str, Score]) -> list[TaskLimit]:
    found: list[TaskLimit] = []
    for name, score in accuracy.items():
        if name == "top1_agreement":
            words = "top1_drop (without labels, the share of changed answers)"
            most = None if "top1" in accuracy else gates.top1_drop
        else:
            words, most = f"{name}_drop", getattr(gates, f"{name}_drop")
        found += _limits_on(name, score, MetricGate(min=getattr(gates, name), drop=most), words)
    for name, gate in gates.metrics.items():
        found += _limits_on(name, metrics[name], gate, f"the drop in {name}") if name in metrics else ()
    return found


def limit_outcomes(limits: list[TaskLimit], samples: int, group: str = "task") -> list[Outcome]:
    sentences: dict[str, list[str]] = {}
    for each in limits:
        sentences.setdefault(each.figure, []).extend(each.failures(samples))
    return [Outcome.of(f"{group}.{figure}", failures) for figure, failures in sentences.items()]


def undecided(limits: list[TaskLimit], samples: int) -> dict[str, str]:
    """Returns a phrase for each figure that meets its limit here, and may miss it on other samples."""
    return {
        each.figure: f"whether {each.words} stays {'above' if each.is_lower else 'below'} {each.limit:g} on other "
        f"data, which {_counted(samples)} cannot decide (it is {each.value:.3g}, {each.interval_in_words})"
        for each in limits
        if each.is_undecided and not each.failures(samples)
    }
