"""Tells how an error develops over the steps, and which steps are worth replaying."""

import numpy as np
from numpy.typing import NDArray

from goldrun.schemas.dtypes import Precision
from goldrun.schemas.looping import Course, Moment, Trend

Reals = NDArray[np.float64]

#: A distance jumps if it is so many times the largest before it, and so many times the precision's usual one.
_JUMP = 10
_USUAL_DISTANCE: dict[Precision, float] = {"fp32": 1e-6, "fp16": 1e-3, "bf16": 5e-3, "int8": 1e-2, "int4": 2e-2}
#: It grows if the last third of the steps has so many times the error of the first third, and of the second.
_OVER_THE_FIRST, _OVER_THE_SECOND = 2, 1.2
_FEWEST_STEPS = 9


def with_nan_as_worst(errors: Reals) -> Reals:
    return np.where(np.isnan(errors), np.inf, errors)


def _first(flags: NDArray[np.bool_]) -> int | None:
    return int(flags.argmax()) if flags.any() else None


def _jump(distances: Reals, precision: Precision) -> int | None:
    before = np.maximum(np.maximum.accumulate(distances)[:-1], _USUAL_DISTANCE[precision])
    step = _first(distances[1:] > _JUMP * before)
    return None if step is None else step + 1


def _trend(distances: Reals) -> Trend | None:
    if len(distances) < _FEWEST_STEPS or not np.isfinite(distances).all():
        return None
    first, second, last = (float(np.median(third)) for third in np.array_split(distances, 3))
    return "grows" if last > max(_OVER_THE_FIRST * first, _OVER_THE_SECOND * second) else "settles"


def course_of(
    measure: str,
    sample: int,
    errors: Reals,
    distances: Reals,
    failed: NDArray[np.bool_],
    limit: float | None,
    precision: Precision,
) -> Course:
    """The `errors` are what is gated. The trend comes from the `distances`, which vary less from step to step."""
    errors, distances = with_nan_as_worst(errors), with_nan_as_worst(distances)
    worst, jump = int(errors.argmax()), _jump(distances, precision)
    trend = _trend(distances)
    if jump is not None and (jump, trend) != (1, "grows"):  # Any drift starts in step 1, the first that reads a state.
        trend = "jumps"
    return Course(measure, sample, len(errors), worst, float(errors[worst]), limit, _first(failed), jump, trend)


def suspect_moments(course: Course) -> list[Moment]:
    """Lists the steps to replay, in their order. A step that spoils only the state shows in the next one's outputs."""
    onsets = [step for step in (course.jump, course.first_past_limit) if step is not None]
    steps = {0, course.worst_step, *onsets, *(step - 1 for step in onsets if step)}
    return [Moment(course.sample, step) for step in sorted(steps)]
