"""Reaches a case's verdict from its tensors, task metrics and speed."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from goldrun.checks.gates import breach, speed_breaches, task_breaches
from goldrun.checks.task_metrics import task_scores
from goldrun.checks.tensors import Pairing, TensorResult, judge_pair, operand
from goldrun.schemas.config.root import Config
from goldrun.schemas.dtypes import is_float
from goldrun.schemas.errors import InputError
from goldrun.schemas.records import Score, Speed, Verdict
from goldrun.tensors.kernel import default_kernel
from goldrun.tensors.manifest import TensorFolder
from goldrun.tensors.names import matches


def _largest(distances: Iterable[float]) -> float | None:
    """NaN is the largest of all."""
    return max(distances, key=lambda distance: math.inf if math.isnan(distance) else distance, default=None)


@dataclass
class _Tally:
    """What the verdict needs of the tensors' results, which are not kept."""

    #: For each deciding tensor that failed: its first failure, and on how many samples it did.
    failures: dict[str, tuple[TensorResult, int]] = field(default_factory=dict)
    without_golden: dict[str, int] = field(default_factory=dict)
    #: For each deciding tensor, the first sample on which the device did not dump it.
    lost: dict[str, int] = field(default_factory=dict)
    compared: set[str] = field(default_factory=set)
    distances: list[float] = field(default_factory=list)
    ulps: list[float] = field(default_factory=list)
    failing_samples: dict[int, None] = field(default_factory=dict)
    output_elements: int = 0
    outputs_usable: bool = True

    def add(self, result: TensorResult) -> None:
        if result.metrics:
            self.compared.add(result.tensor)
        if result.gated and result.status == "failed":
            first, count = self.failures.get(result.tensor, (result, 0))
            self.failures[result.tensor] = (first, count + 1)
        if result.gated and result.status == "not_dumped":
            self.lost.setdefault(result.tensor, result.sample)
        if not result.is_output:
            return
        if result.status == "failed" and result.stored and len(self.failing_samples) < 1000:
            self.failing_samples[result.sample] = None
        if result.status == "no_golden":
            self.without_golden.setdefault(result.tensor, result.sample)
        if result.metrics:
            self.distances.append(result.metrics.relative_euclidean_distance)
            if result.stored and is_float(result.stored.dtype) and result.metrics.max_ulp_error is not None:
                self.ulps.append(result.metrics.max_ulp_error)
            self.output_elements += result.metrics.element_count
        else:
            self.outputs_usable = False

    def sentences(self, samples: int) -> list[str]:
        sentences = []
        for name, (first, count) in self.failures.items():
            others = f" and {count - 1} more" if count > 1 else ""
            where = f" on sample {first.sample}{others}" if samples > 1 else ""
            sentences.append(f"{'output' if first.is_output else 'tensor'} {name!r}{where}: {first.reason}")
        return sentences


def _unchecked(tally: _Tally, pairing: Pairing) -> list[str]:
    found = [
        f"output {name!r} cannot be checked: {why}"
        if (why := pairing.goldens.skipped.get(name))
        else f"output {name!r} has no golden for sample {sample}"
        for name, sample in tally.without_golden.items()
    ]
    if not (tally.output_elements or found) and tally.outputs_usable:
        found.append("no output holds any value, so nothing was compared")
    for name in tally.lost.keys() & tally.compared:
        found.append(f"gates.tensors names {name!r}, but the device did not dump it on sample {tally.lost[name]}")
    for pattern in pairing.gates.tensors:
        if not any(matches(pattern, name) for name in (*tally.compared, *tally.failures)):
            found.append(f"gates.tensors names {pattern!r}, but no such tensor was compared")
    return found


def _dumps_against_outputs(pairing: Pairing) -> tuple[float | None, list[str]]:
    """How far the dumping execution's outputs are from the timed one's, and which differ past their limits."""
    distances, differing = [], []
    for name, sample in pairing.dumps.tensors.keys() & pairing.outputs.tensors.keys() & pairing.goldens.tensors.keys():
        sides = operand(pairing.dumps, name, sample), operand(pairing.outputs, name, sample)
        metrics, _, breaches = judge_pair(*sides, name, pairing.gates, pairing.precision)
        if metrics and metrics.non_finite_mismatch_count == metrics.actual_nan_count == metrics.golden_nan_count > 0:
            distances.append(0.0)  # NaN in the same places of both.
            continue
        distances.append(metrics.relative_euclidean_distance if metrics else math.inf)
        differing += [name] if breaches else []
    return _largest(distances), sorted(set(differing))


def reach_verdict(
    config: Config,
    pairing: Pairing,
    inputs: TensorFolder,
    labels: NDArray[Any] | None,
    speed: Speed,
    record: Callable[[TensorResult], None],
) -> Verdict:
    """Compares everything, handing each tensor's result to `record`."""
    tally = _Tally()
    for result in pairing.results():
        tally.add(result)
        record(result)
    failures, unchecked = tally.sentences(pairing.samples), _unchecked(tally, pairing)

    accuracy: dict[str, Score] = {}
    metrics: dict[str, Score] = {}
    if tally.outputs_usable and tally.output_elements:
        try:
            accuracy, metrics = task_scores(config, pairing, inputs, labels)
        except InputError as error:
            unchecked.append(str(error).removesuffix("."))
    failures += task_breaches(config.gates, accuracy, metrics)
    inaccurate = bool(failures)
    slow, unmeasured = speed_breaches(config.gates, speed)
    coverage = len(tally.compared) / max(len(pairing.names), 1)
    failures += slow + breach("coverage", coverage, config.gates.coverage, lower=True)

    dump_distance, differing = _dumps_against_outputs(pairing)
    note = (
        f"The dumping execution's {', '.join(differing)} differs from the timed one's (distance "
        f"{dump_distance or 0:.3g}), so the intermediate tensors may not show what ships."
    )
    return Verdict(
        failures=tuple(failures),
        unchecked=(*unchecked, *unmeasured),
        output_distance=_largest(tally.distances),
        output_ulps=_largest(tally.ulps),
        failing_samples=tuple(tally.failing_samples),
        inaccurate=inaccurate,
        outputs_usable=tally.outputs_usable,
        coverage=coverage,
        dump_distance=dump_distance,
        dump_agrees=None if dump_distance is None else not differing,
        accuracy=accuracy,
        metrics=metrics,
        kernel=default_kernel(),
        notes=(note,) if differing else (),
    )
