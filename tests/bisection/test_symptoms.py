import math

import pytest

from goldrun.bisection.symptoms import Observation, find_symptom, judge, judge_speed
from goldrun.schemas.baselines import SpeedRatio
from goldrun.schemas.bisections import Symptom
from goldrun.schemas.config.root import Config
from goldrun.schemas.errors import InputError

CONFIG = Config.model_validate({"name": "net", "app": {"kind": "onnx", "model": "net.onnx"}})
SAME, SLOWER = SpeedRatio("unchanged", 1.01, 1, 1.02, 6), SpeedRatio("slower", 1.21, 1.2, 1.22, 6)


def seen(*failed, **figures):
    return Observation(True, True, True, dict.fromkeys(failed, "why"), figures={"top1": 0.9, **figures})


def symptom(bad, speed=SAME, *checks, good=()):
    return find_symptom(seen(*good), bad, lambda: speed, CONFIG, checks)


def test_a_new_gate_comes_before_a_slowdown_and_that_before_a_figure_unless_a_check_is_named():
    bad = seen("tensors.y", "coverage", top1=0.8)
    assert symptom(bad, SLOWER, good=["coverage"]) == Symptom("gate", ("tensors.y",))
    assert (
        symptom(bad, SLOWER, "speed")
        == symptom(bad, SLOWER, "history.latency_p50_ms")
        == symptom(seen(top1=0.8), SLOWER)
    )
    assert symptom(bad, SLOWER, "speed") == Symptom("slowdown", ratio=1.21)
    figure = symptom(bad, SLOWER, "history.top1")
    assert [judge(figure, seen(top1=value))[0] for value in (0.95, 0.89, 0.88, math.nan)] == [
        "good",
        "good",
        "bad",
        "bad",
    ]


def test_a_gate_on_latency_is_timed_in_turns_and_is_followed_by_itself_only_if_that_shows_nothing():
    bad = seen("speed.latency_p99_ms")
    assert [symptom(bad, speed).kind for speed in (SLOWER, SAME)] == ["slowdown", "gate"]


def test_a_slowdown_is_split_half_way():
    found = (judge_speed(Symptom("slowdown", ratio=1.21), SpeedRatio("inconclusive", x, 1, 2, 9)) for x in (1.09, 1.11))
    assert [(judgement, "too noisy" in words) for judgement, words in found] == [("good", True), ("bad", True)]


def test_what_does_not_build_or_run_is_skipped_unless_that_is_what_the_bad_end_does():
    unbuilt, crashed = Observation(problem="cc failed:\n a.c:1: error: no\n 1 | x"), Observation(True, problem="signal")
    answers = {
        each.kind: [judge(each, other)[0] for other in (unbuilt, crashed, seen())]
        for each in map(symptom, (seen("tensors.y"), crashed, unbuilt))
    }
    assert answers == {
        "gate": ["skipped", "skipped", "good"],
        "crash": ["skipped", "bad", "good"],
        "build": ["bad", "good", "good"],
    }
    assert unbuilt.obstacle == "it does not build: a.c:1: error: no"


def test_a_gate_that_could_not_be_checked_is_no_pass():
    unchecked = Observation(True, True, True, unchecked={"tensors.y": "no golden"})
    assert judge(Symptom("gate", ("tensors.y",)), unchecked)[0] == "skipped"


def test_ends_that_do_not_differ_are_refused_with_what_was_seen():
    with pytest.raises(InputError, match=r"Both fail tensors.y, so try an earlier --good. Its latency is \+1.0%"):
        symptom(seen("tensors.y"), good=["tensors.y"])
    with pytest.raises(InputError, match=r"in task\. It alone fails tensors.y, which --check leaves out"):
        symptom(seen("tensors.y"), SLOWER, "task")
