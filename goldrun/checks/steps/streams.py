"""Holds every step of a loop's outputs against the reference's, which has followed its own state."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from goldrun.checks.gates import DISTANCE, settings_for, tensor_breaches
from goldrun.checks.outputs.judge import OutputJudge
from goldrun.checks.outputs.plain import Judgement, is_integral, judge_plainly
from goldrun.checks.steps.course import Reals, course_of, with_nan_as_worst
from goldrun.schemas.looping import Course
from goldrun.schemas.tensors import TensorKey
from goldrun.store.parquet import Row
from goldrun.tensors.npy import ArrayFile
from goldrun.tensors.operand import Operand

#: A step's golden is near zero if it is so many times smaller than the whole sample's.
_NEAR_ZERO = 3


def step_of(stacked: Operand, step: int) -> Operand:
    array = stacked.array
    return replace(stacked, array=array.item(step) if isinstance(array, ArrayFile) else array[step, ...])


def _root_mean_square(operand: Operand) -> float:
    total, count = 0.0, math.prod(operand.shape)
    for block in operand.values(0, count):
        total += float(np.square(np.abs(block[np.isfinite(block)]), dtype=np.float64).sum())
    return math.sqrt(total / max(count, 1))


@dataclass(frozen=True)
class StepErrors:
    """One output on one sample. A large or growing state has only its last step."""

    distances: Reals
    failed: NDArray[np.bool_]


@dataclass
class StepJudge(OutputJudge):
    """Its outputs have one more leading axis. An output's judgement is that of its worst step."""

    errors: dict[tuple[int, str], StepErrors] = field(default_factory=dict, init=False)

    def _usual_size(self, name: str, golden: Operand) -> tuple[float, float]:
        """Returns the size under which a step's golden is near zero, and the one that its error then counts against."""
        settings = settings_for(self.gates, name)
        if "typical_size" in settings:
            return (given := settings["typical_size"] or 0), given
        if DISTANCE in settings or self.gates.preset != "default" or is_integral(golden):
            return 0, 0  # A limit that the config sets means what it says.
        return (whole := _root_mean_square(golden)) / _NEAR_ZERO, whole

    def _judge_steps(self, name: str, actual: Operand, golden: Operand) -> Iterator[Judgement]:
        limits, (least, usual) = self.limits(name, integral=is_integral(golden)), self._usual_size(name, golden)
        for step in range(-actual.shape[0], 0):
            right = step_of(golden, golden.shape[0] + step)
            found = judge_plainly(step_of(actual, actual.shape[0] + step), right, limits)
            if found.metrics and least and _root_mean_square(right) < least:
                metrics = replace(
                    found.metrics, relative_euclidean_distance=found.metrics.root_mean_square_error / usual
                )
                found = Judgement(metrics, found.divergence, tensor_breaches(metrics, found.divergence, limits))
            yield found

    def judge_one(self, name: str, sample: int, actual: Operand, golden: Operand) -> Judgement:
        if actual.shape[1:] != golden.shape[1:] or not golden.shape or actual.shape[0] not in (1, golden.shape[0]):
            return judge_plainly(actual, golden, {})
        distances, failed, worst, worst_rank = [], [], Judgement(None, None, []), (False, -1.0)
        for found in self._judge_steps(name, actual, golden):
            distance = found.metrics.relative_euclidean_distance if found.metrics else math.inf
            distances.append(0.0 if math.isnan(distance) and not found.breaches else distance)
            failed.append(bool(found.breaches))
            if (rank := (failed[-1], math.inf if math.isnan(distances[-1]) else distances[-1])) > worst_rank:
                worst, worst_rank, worst_step = found, rank, len(failed) - 1
        self.errors[sample, name] = StepErrors(np.array(distances), np.array(failed))
        if not worst.breaches:
            return worst
        if len(failed) == 1:
            return replace(worst, breaches=[f"after the last step, {'; '.join(worst.breaches)}"])
        others = f"{sum(failed)} of {len(failed)} steps fail, from step {failed.index(True)} on"
        return replace(worst, breaches=[f"at step {worst_step}, {'; '.join(worst.breaches)} ({others})"])

    def judge(self, sample: int, outputs: Mapping[str, Operand]) -> dict[str, Judgement]:
        goldens = self._goldens_of(sample, [x for x in outputs if TensorKey(x, sample) in self.goldens.tensors])
        return {name: self.judge_one(name, sample, outputs[name], golden) for name, golden in goldens.items()}

    def _by_step(self, sample: int, steps: int) -> tuple[list[str], Reals, NDArray[np.bool_]]:
        """Returns the outputs, and a row of distances and one of failures for each."""
        own = {name: each for (number, name), each in self.errors.items() if number == sample}
        distances, failed = np.zeros((len(own), steps)), np.zeros((len(own), steps), bool)
        for row, each in enumerate(own.values()):
            distances[row, -len(each.failed) :], failed[row, -len(each.failed) :] = each.distances, each.failed
        return list(own), with_nan_as_worst(distances), failed

    def worst_step(self, sample: int, name: str, steps: int) -> int | None:
        if (found := self.errors.get((sample, name))) is None:
            return None
        return steps - len(found.failed) + int(with_nan_as_worst(found.distances).argmax())

    def rows(self, sample: int, steps: int) -> Iterator[Row]:
        names, distances, failed = self._by_step(sample, steps)
        for step in range(steps):
            found = (
                {"tensor": names[distances[:, step].argmax()], "distance": distances[:, step].max()} if names else {}
            )
            yield {"sample": sample, "step": step, "passed": not failed[:, step].any(), **found}

    def course(self, steps: list[int]) -> Course | None:
        """`steps` has each sample's number of them."""

        def badness(key: tuple[int, str]) -> tuple[bool, float]:
            return bool(self.errors[key].failed.any()), float(with_nan_as_worst(self.errors[key].distances).max())

        if not self.errors:
            return None
        sample, name = max(self.errors, key=badness)
        _, distances, failed = self._by_step(sample, steps[sample])
        largest, limit = distances.max(axis=0), self.limits(name, integral=False).get(DISTANCE)
        return course_of("the distance", sample, largest, largest, failed.max(axis=0), limit, self.precisions.of(name))
