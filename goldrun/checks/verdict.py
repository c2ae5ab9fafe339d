"""Reaches a case's verdict from its tensors, task metrics and speed."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from numpy.typing import NDArray

from goldrun.checks.answers.excuses import excused
from goldrun.checks.answers.judging import Answers
from goldrun.checks.gates import coverage_outcomes, covers, speed_outcomes
from goldrun.checks.outputs.plain import is_integral, judge_plainly
from goldrun.checks.task import TaskCheck, check_task, has_task
from goldrun.checks.tensors import Pairing, TensorResult
from goldrun.schemas.config.root import Config
from goldrun.schemas.dtypes import is_float
from goldrun.schemas.errors import InputError
from goldrun.schemas.outcomes import Outcome
from goldrun.schemas.plans import SourceFile
from goldrun.schemas.records import FOLDED_AWAY, Speed, Verdict
from goldrun.tensors.kernel import default_kernel
from goldrun.tensors.manifest import TensorFolder, operand
from goldrun.tensors.metrics import measure

_MOST_FAILING = 1000
_NO_LIMITS = "every limit is switched off, so any values would pass. Set one under gates, or gate a task metric"


def _largest(distances: Iterable[float]) -> float | None:
    """Returns the largest distance, where NaN counts as larger than any number."""
    return max(distances, key=lambda distance: math.inf if math.isnan(distance) else distance, default=None)


def _badness(result: TensorResult) -> float:
    """A tensor that is missing, misshapen or not finite is worse than any that can be measured."""
    metrics = result.metrics
    if metrics is None or metrics.non_finite_mismatch_count or math.isnan(metrics.relative_euclidean_distance):
        return math.inf
    return metrics.relative_euclidean_distance


@dataclass
class _Tally:
    """What the verdict needs of the tensors' results, which are not kept."""

    #: Each deciding tensor that failed has its worst failure, and the number of samples on which it failed.
    failures: dict[str, tuple[TensorResult, int]] = field(default_factory=dict)
    without_golden: dict[str, int] = field(default_factory=dict)
    #: Each deciding intermediate tensor that was left out on some sample has the reason.
    skipped: dict[str, str] = field(default_factory=dict)
    deciding: dict[str, None] = field(default_factory=dict)
    compared: set[str] = field(default_factory=set)
    folded: set[str] = field(default_factory=set)
    distances: list[float] = field(default_factory=list)
    ulps: list[float] = field(default_factory=list)
    failing_samples: dict[int, None] = field(default_factory=dict)
    output_elements: int = 0
    outputs_usable: bool = True
    #: An output is missing, or has the wrong shape.
    has_broken_output: bool = False
    #: Each output that passed by more than its values has its first remark, and the samples that needed one.
    remarks: dict[str, tuple[str, list[int]]] = field(default_factory=dict)

    def add(self, result: TensorResult) -> None:
        if result.metrics:
            self.compared.add(result.tensor)
        if result.reason == FOLDED_AWAY:
            self.folded.add(result.tensor)
        if result.gated and result.status == "passed":
            self.deciding[result.tensor] = None
        if result.gated and result.status == "failed":
            worst, count = self.failures.get(result.tensor, (result, 0))
            self.failures[result.tensor] = (max(worst, result, key=_badness), count + 1)
        if result.gated and result.status == "not_dumped":
            self.skipped.setdefault(result.tensor, f"the device did not dump it on sample {result.sample}")
        if result.gated and result.status == "no_golden" and not result.is_output:
            self.skipped.setdefault(result.tensor, f"it has no golden for sample {result.sample}")
        if result.gated and result.remark:
            self.remarks.setdefault(result.tensor, (result.remark, []))[1].append(result.sample)
        if not result.is_output:
            return
        if result.status == "failed" and result.stored and len(self.failing_samples) < _MOST_FAILING:
            self.failing_samples[result.sample] = None
        if result.status == "no_golden":
            self.without_golden.setdefault(result.tensor, result.sample)
        if result.metrics:
            self.distances.append(result.metrics.relative_euclidean_distance)
            if result.stored and is_float(result.stored.dtype) and result.metrics.max_ulp_error is not None:
                self.ulps.append(result.metrics.max_ulp_error)
            self.output_elements += result.metrics.element_count
        elif result.status == "passed" and result.stored:  # A task may allow another number of boxes or tokens.
            self.output_elements += math.prod(result.stored.shape)
        else:
            self.outputs_usable = False
            self.has_broken_output |= result.status == "failed"

    def notes(self, samples: int) -> list[str]:
        found = []
        for remark, (first, *others) in self.remarks.values():
            alike = f", and likewise on {len(others)} more" if others else ""
            found.append(f"On sample {first}, {remark}{alike}." if samples > 1 else f"Within the gates: {remark}.")
        return list(dict.fromkeys(found))

    def outcomes(self, pairing: Pairing) -> list[Outcome]:
        found = [Outcome(f"tensors.{name}", "passed") for name in self.deciding if name not in self.failures]
        for name, (worst, count) in self.failures.items():
            others = f", the worst of {count} that fail" if count > 1 else ""
            where = f" on {pairing.sample_in_words(worst.sample)}{others}" if pairing.samples > 1 else ""
            sentence = f"{'output' if worst.is_output else 'tensor'} {name!r}{where}: {worst.reason}"
            found.append(Outcome(f"tensors.{name}", "failed", sentence))
        return found


def _unchecked(tally: _Tally, pairing: Pairing) -> list[Outcome]:
    found = {
        name: f"output {name!r} cannot be checked: {why}"
        if (why := pairing.goldens.skipped.get(name))
        else f"output {name!r} has no golden for sample {sample}"
        for name, sample in tally.without_golden.items()
    }
    if not (tally.output_elements or found) and tally.outputs_usable:
        found["*"] = "no output holds any value, so nothing was compared"
    for name in tally.skipped.keys() & tally.compared:
        found[name] = f"gates.tensors names {name!r}, but {tally.skipped[name]}"
    for pattern in pairing.gates.tensors:
        if not any(covers(pairing.gates, pattern, name) for name in (*tally.compared, *tally.failures)):
            found.setdefault(pattern, f"gates.tensors names {pattern!r}, but no such tensor was compared")
    return [Outcome(f"tensors.{name}", "unchecked", reason) for name, reason in found.items()]


def _spoiling_input(result: TensorResult, inputs: TensorFolder) -> str | None:
    """Names an input whose NaN or infinity may explain the mismatch, since runtimes pass those on differently."""
    if not (result.gated and result.metrics and result.metrics.non_finite_mismatch_count):
        return None
    for name in inputs.names:
        values = operand(inputs, name, result.sample)
        found = measure(values, values)
        if found.actual_nan_count or (found.actual_inf_count and result.metrics.golden_nan_count):
            return name
    return None


def _dumps_against_outputs(pairing: Pairing) -> tuple[float | None, list[str]]:
    """Returns how far the dumped outputs are from the timed ones, and which differ past their limits."""
    distances, differing = [], []
    for key in pairing.dumps.tensors.keys() & pairing.outputs.tensors.keys() & pairing.goldens.tensors.keys():
        dumped, timed = operand(pairing.dumps, *key), operand(pairing.outputs, *key)
        found = judge_plainly(dumped, timed, pairing.judge.limits(key.name, integral=is_integral(timed)))
        metrics, breaches = found.metrics, found.breaches
        if metrics and metrics.non_finite_mismatch_count == metrics.actual_nan_count == metrics.golden_nan_count > 0:
            distances.append(0.0)  # NaN in the same places of both.
            continue
        distances.append(metrics.relative_euclidean_distance if metrics else math.inf)
        if breaches:
            differing.append(key.name)
    return _largest(distances), sorted(set(differing))


def reach_verdict(
    config: Config,
    pairing: Pairing,
    inputs: TensorFolder,
    labels: NDArray[Any] | None,
    speed: Speed,
    record: Callable[[TensorResult], None],
    metric_code: Sequence[SourceFile] = (),
    disputed: Mapping[str, str] | None = None,
    answers: Answers | InputError | None = None,
) -> Verdict:
    """Compares everything, handing each tensor's result to `record`. A `disputed` output is unchecked, as it says.

    `answers` are those of the task's kind, or the reason why they could not be read.
    """
    tally, disputed, beyond_defaults = _Tally(), disputed or {}, set[int]()
    read = answers if isinstance(answers, Answers) else None
    spoilt = {f"disputed {name}": Outcome(f"tensors.{name}", "unchecked", why) for name, why in disputed.items()}
    for strict in pairing.results():
        record(result := excused(strict, read, pairing))
        if result.status != strict.status:
            beyond_defaults.add(result.sample)
        if name := _spoiling_input(result, inputs):
            reason = f"the input {name!r} holds NaN or infinity on sample {result.sample}, so {result.tensor!r} cannot"
            reason += " be checked. Mend that input"
            spoilt.setdefault(name, Outcome(f"tensors.{result.tensor}", "unchecked", reason))
            result = replace(result, status="passed")
        tally.add(replace(result, status="passed") if result.tensor in disputed and result.stored else result)
    outcomes = [*tally.outcomes(pairing), *_unchecked(tally, pairing), *spoilt.values()]

    # Your own metrics need every output, where a kind needs only those that hold its answers.
    is_whole = tally.outputs_usable and bool(tally.output_elements or answers)
    is_usable = not spoilt and (is_whole or bool(read and not config.task.metrics))
    task = TaskCheck()
    if is_usable:
        task = check_task(config, pairing, inputs, labels, metric_code, answers)
    elif tally.has_broken_output and has_task(config):
        # Without this, a waiver of the one broken output would excuse the task's gates with it.
        outcomes.append(Outcome("task", "failed", "the task's metrics cannot be worked out from these outputs"))
    outcomes += task.outcomes
    is_passing = all(each.status == "passed" for each in outcomes)
    if is_passing and not task.outcomes and not any(map(pairing.has_limits, tally.deciding)):
        outcomes.append(Outcome("tensors", "unchecked", _NO_LIMITS))
    if task.failures and read:  # The diagnosis looks where the answers are worst.
        tally.failing_samples |= dict.fromkeys(
            [each for each in read.ranking if each in beyond_defaults][:_MOST_FAILING]
        )
    inaccurate = any(each.status == "failed" for each in outcomes)

    coverage = len(tally.compared) / max(len(pairing.names) - len(tally.folded - tally.compared), 1)
    outcomes += speed_outcomes(config.gates, speed) + coverage_outcomes(config.gates, coverage)

    dump_distance, differing = _dumps_against_outputs(pairing)
    note = (
        f"The dumping execution's {', '.join(differing)} differs from the timed one's (distance "
        f"{dump_distance or 0:.3g}), so the intermediate tensors may not show what ships."
    )
    return Verdict(
        outcomes=tuple(outcomes),
        output_distance=_largest(tally.distances),
        output_ulps=_largest(tally.ulps),
        failing_samples=tuple(tally.failing_samples),
        inaccurate=inaccurate,
        outputs_usable=tally.outputs_usable,
        coverage=coverage,
        dump_distance=dump_distance,
        dump_agrees=None if dump_distance is None else not differing,
        accuracy=task.accuracy,
        metrics=task.metrics,
        kernel=default_kernel(),
        notes=(*tally.notes(pairing.samples), *task.notes, *([note] if differing else ())),
        not_checked=task.not_checked,
        task=read.summary if read and is_usable else None,
    )
