import numpy as np
import pytest

import goldrun
from benchmarks.changes import nights, scores


def indices(values, **options):
    return [change.index for change in goldrun.detect_changes(values, **options)]


def test_small_steps_are_found_among_bad_nights_without_false_alarms():
    found, alarms = scores(seed=7, count=200)
    assert (found >= 0.95, alarms <= 0.01) == (True, True)


@pytest.mark.parametrize(
    ("values", "steps"),
    [
        ([], []),
        ([1, 9], []),
        ([3] * 30, []),
        ([0] * 30, []),
        ([1, 1, 1, 2, 2, 2], [3]),
        ([0] * 8 + [-1] * 8, [8]),
        ([1] * 10 + [2] * 10 + [1] * 10, [10, 20]),
        ([1] * 10 + [50, 50] + [1] * 10 + [50], []),
        ([1, None, 1, 1, np.nan, 2, np.inf, 2, 2], [5]),
        ([1] * 10 + [1.01] * 10, []),
        ([1, 1, 1.1, 1, 1.1, 1.1, 1, 1, 1, 1.1, 1, 1] * 3, []),
    ],
)
def test_series_with_a_plain_answer(values, steps):
    assert indices(values) == steps


def test_two_noisy_steps_have_their_levels_whatever_the_unit():
    values = nights(np.random.default_rng(3), None) * np.repeat([1, 1.2, 0.9], 20)
    first, second = goldrun.detect_changes(values)
    assert [first.index, second.index] == indices(values * 1e-9) == [20, 40]
    assert [first.before, first.after, second.after] == pytest.approx([40, 48, 36], rel=0.02)
    assert indices(values, min_effect=0.5) == []


def test_what_is_no_series_is_refused():
    for values in (["slow"], [[1, 2], [3, 4]]):
        with pytest.raises(goldrun.InputError):
            goldrun.detect_changes(values)
