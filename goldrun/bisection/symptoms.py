"""Says what tells the bad end from the good one, and judges any other candidate by that."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from goldrun.checks.history import figures_from
from goldrun.history.regression import Limit, limit_of
from goldrun.history.series import DISTANCE, LATENCY
from goldrun.schemas.baselines import SpeedRatio
from goldrun.schemas.bisections import Judgement, Symptom
from goldrun.schemas.config.root import Config
from goldrun.schemas.errors import InputError, first_few
from goldrun.schemas.records import CaseResult
from goldrun.tensors.names import matches

_LATENCY_GATES = ("speed.latency_p50_ms", "speed.latency_p95_ms", "speed.latency_p99_ms")


@dataclass(frozen=True)
class Observation:
    """What a run of the case at one candidate showed."""

    is_built: bool = False
    has_run: bool = False
    is_judged: bool = False
    #: These two map a check's id to its reason.
    failed: dict[str, str] = field(default_factory=dict)
    unchecked: dict[str, str] = field(default_factory=dict)
    figures: dict[str, float] = field(default_factory=dict)
    problem: str = ""

    @classmethod
    def of(cls, result: CaseResult) -> "Observation":
        verdict, outcomes = result.verdict, result.verdict.outcomes if result.verdict else ()
        failed, unchecked = (
            {each.id: each.reason or "" for each in outcomes if each.status == status}
            for status in ("failed", "unchecked")
        )
        figures = figures_from(verdict, result.speed) if verdict and result.speed else {}
        return cls(
            bool(result.build), bool(result.timing), bool(verdict), failed, unchecked, figures, result.reason or ""
        )

    @property
    def obstacle(self) -> str:
        """Says in one line why it has no verdict. A tool's last line is likeliest to say why."""
        lines = [line.strip() for line in self.problem.splitlines() if line.strip()] or [""]
        lead = "it cannot be judged" if self.has_run else "it does not run" if self.is_built else "it does not build"
        return f"{lead}: {next((line for line in lines[1:] if 'error' in line.lower()), lines[-1])}"[:300]


def _is_asked(checks: Sequence[str], *ids: str) -> bool:
    return not checks or any(each == x.partition(".")[0] or matches(each, x) for each in checks for x in ids)


def _worse_figure(good: Observation, bad: Observation, config: Config, checks: Sequence[str]) -> Symptom | None:
    """A figure is worse by the limits of a nightly. Task metrics come before the distance."""
    for name in sorted(good.figures.keys() & bad.figures.keys() - {LATENCY}, key=lambda name: (name == DISTANCE, name)):
        is_falling = name in (DISTANCE, *config.falling_metrics)
        limit = limit_of(name, [good.figures[name]], 0, config.history, lower_is_better=is_falling)
        is_worse = math.isfinite(limit.baseline) and limit.is_exceeded_by(bad.figures[name])
        if is_worse and _is_asked(checks, f"history.{name}", f"task.{name}"):
            return Symptom("figure", (name,), limit.baseline, limit.worst)
    return None


def _nothing_is_worse(good: Observation, bad: Observation, speed: SpeedRatio | None, checks: Sequence[str]) -> str:
    found = (
        [f"Both fail {first_few(both, 5)}, so try an earlier --good."]
        if (both := [x for x in bad.failed if x in good.failed])
        else []
    )
    if others := [each for each in bad.failed if each not in good.failed]:
        found.append(f"It alone fails {first_few(others, 5)}, which --check leaves out.")
    if speed:
        advice = " To time it for longer, raise validation.budget_s." if speed.change == "inconclusive" else ""
        found.append(f"Its latency is {speed}, which counts as {speed.change}.{advice}")
    subject = f" in {', '.join(checks)}" if checks else ""
    return " ".join((f"The bad end is no worse than the good end{subject}.", *found))


def find_symptom(
    good: Observation, bad: Observation, time_both: Callable[[], SpeedRatio], config: Config, checks: Sequence[str]
) -> Symptom:
    """A gate that only the bad end fails comes first, then a slowdown, and then a figure that is worse."""
    if not bad.has_run and not checks:
        return Symptom("crash" if bad.is_built else "build")
    if not bad.is_judged:
        raise InputError(f"The bad end cannot be checked. Choose another.\n{bad.problem}")
    gates = [each for each in bad.failed if each not in good.failed and _is_asked(checks, each)]
    if steady := tuple(each for each in gates if each not in _LATENCY_GATES):
        return Symptom("gate", steady)
    speed = time_both() if _is_asked(checks, *_LATENCY_GATES, f"history.{LATENCY}") else None
    if speed and speed.change == "slower":
        return Symptom("slowdown", ratio=speed.ratio)
    if symptom := _worse_figure(good, bad, config, checks):
        return symptom
    if gates:
        return Symptom("gate", tuple(gates))
    raise InputError(_nothing_is_worse(good, bad, speed, checks))


def in_words(symptom: Symptom) -> str:
    """Completes "the first that"."""
    if symptom.ratio:
        return (
            f"is over {least_slowdown(symptom):.1%} slower, which is half way to the bad end's {symptom.ratio - 1:.1%}"
        )
    if symptom.worst is not None:
        return f"takes {symptom.subjects[0]} from {symptom.good_value:.4g} to beyond {symptom.worst:.4g}"
    stopped = {"crash": "does not run", "build": "does not build"}
    return stopped.get(symptom.kind) or f"fails {first_few(symptom.subjects, 3)}"


def least_slowdown(symptom: Symptom) -> float:
    """Half way to the bad end, noise is least likely to carry a candidate to the wrong side."""
    assert symptom.ratio
    return math.sqrt(symptom.ratio) - 1


def judge_speed(symptom: Symptom, speed: SpeedRatio) -> tuple[Judgement, str]:
    doubt = ", which is too noisy to be sure" if speed.change == "inconclusive" else ""
    return "bad" if speed.ratio - 1 > least_slowdown(symptom) else "good", f"latency {speed}{doubt}"


def judge(symptom: Symptom, seen: Observation) -> tuple[Judgement, str]:
    """Returns the judgement and its evidence, for any symptom but a slowdown."""
    if symptom.kind == "build":
        return ("good", "it builds") if seen.is_built else ("bad", seen.obstacle)
    if symptom.kind == "crash":
        return ("good", "it runs") if seen.has_run else ("bad" if seen.is_built else "skipped", seen.obstacle)
    if symptom.good_value is not None and symptom.worst is not None:
        if (value := seen.figures.get(name := symptom.subjects[0])) is None:
            return "skipped", seen.obstacle
        limit = Limit(symptom.good_value, symptom.worst, lower_is_better=symptom.worst > symptom.good_value)
        return "bad" if limit.is_exceeded_by(value) else "good", f"{name} is {value:.4g}"
    if failed := [each for each in symptom.subjects if each in seen.failed]:
        return "bad", seen.failed[failed[0]].partition("\n")[0]
    # Outputs that are lost or misshapen fail as `task`, and no metric is worked out.
    if not seen.is_judged or seen.unchecked.keys() & {"case", *symptom.subjects} or "task" in seen.failed:
        return "skipped", seen.obstacle
    return "good", f"it passes {first_few(symptom.subjects, 3)}"
