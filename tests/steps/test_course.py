import numpy as np
import pytest

from goldrun.checks.steps.course import course_of, suspect_moments

_STEPS = np.arange(90)
_NOISE = np.random.default_rng(0).uniform(0.7, 1.3, 90)


def course(distances, limit=0.01):
    return course_of("the distance", 0, distances, distances, ~(distances <= limit), limit, "fp16")


@pytest.mark.parametrize(
    ("distances", "trend"),
    [
        (1e-3 * _NOISE, "settles"),
        (2e-3 * (1 - np.exp(-_STEPS / 3)) * _NOISE, "settles"),
        (2e-4 * _STEPS * _NOISE, "grows"),
        (np.where(_STEPS < 40, 1e-3, 0.2) * _NOISE, "jumps"),
        (1e-3 * _NOISE[:5], None),
    ],
)
def test_the_trend_is_told(distances, trend):
    assert course(distances).trend == trend


def test_a_nan_is_the_worst_step_and_is_replayed_with_the_step_before_it():
    found = course(np.where(_STEPS == 40, np.nan, 1e-3))
    assert (found.worst_step, found.first_past_limit, found.jump) == (40, 40, 40)
    assert [each.step for each in suspect_moments(found)] == [0, 39, 40]
