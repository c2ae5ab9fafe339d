from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from goldrun.checks.decision import decide
from goldrun.schemas.config.unattended import Waiver
from goldrun.schemas.outcomes import Outcome
from tests.project import MLP, WEIGHTS, table

TODAY = date(2030, 6, 1)
SLOW, WRONG = Outcome("speed.latency_p50_ms", "failed", "slow"), Outcome("tensors.y", "failed", "wrong")
RIGHT, UNSEEN = Outcome("tensors.y", "passed"), Outcome("tensors.z", "unchecked", "unseen")
DOWN = Outcome("case", "unchecked", "down", 3)


def waiver(check=(), until="2030-06-01"):
    return Waiver(check=list(check), reason="known", until=until)


@pytest.mark.parametrize(
    ("outcomes", "waivers", "expected"),
    [
        ([RIGHT], [], ("passed", 0)),
        ([RIGHT, UNSEEN], [], ("error", 2)),
        ([UNSEEN, DOWN], [waiver()], ("error", 3)),
        ([SLOW, DOWN], [], ("failed", 1)),
        ([SLOW, WRONG], [waiver()], ("failed", 0)),
        ([SLOW, UNSEEN], [waiver()], ("failed", 1)),
        ([SLOW], [waiver(until="2030-05-31")], ("failed", 1)),
        ([SLOW], [waiver(until="2030-05-31"), waiver()], ("failed", 0)),
        ([SLOW, RIGHT], [waiver(["speed"])], ("failed", 0)),
        ([SLOW, RIGHT], [waiver(["Speed.latency_p*"])], ("failed", 0)),
        ([SLOW, WRONG], [waiver(["speed"])], ("failed", 1)),
        ([SLOW, WRONG], [waiver(["speed"]), waiver(["tensors.y"])], ("failed", 0)),
        ([SLOW, WRONG], [waiver(["speed"]), waiver(["tensors.y"], "2030-01-01")], ("failed", 1)),
        ([Outcome("tensors.y.1", "failed", "wrong")], [waiver(["tensors.y"])], ("failed", 1)),
    ],
)
def test_the_status_and_the_exit_status(outcomes, waivers, expected):
    decision = decide(outcomes, waivers, TODAY)
    assert (decision.status, decision.exit_code) == expected


@given(st.lists(st.sampled_from([SLOW, WRONG, RIGHT, UNSEEN, DOWN]), min_size=1), st.randoms(use_true_random=False))
def test_the_order_of_the_checks_decides_nothing(outcomes, random):
    both = [decide(each, [waiver(["speed"])], TODAY) for each in (outcomes, random.sample(outcomes, len(outcomes)))]
    assert len({(each.status, each.exit_code) for each in both}) == 1
    assert (both[0].exit_code == 0) == (set(outcomes) <= {SLOW, RIGHT})


def test_each_waiver_is_remarked_on():
    waivers = [waiver(["tensors.y"]), waiver(["speed.latency"]), waiver(["speed"])]
    assert sorted(decide([SLOW, RIGHT], waivers, TODAY).remarks) == [
        "The case's waiver names speed.latency, but no such check was made: known",
        "The waiver of speed holds until 2030-06-01: known",
        "tensors.y has started to pass, so its waiver can go: known",
    ]


def test_a_waiver_of_the_speed_does_not_excuse_wrong_answers(served):
    served.model(MLP, WEIGHTS | {"w2": -WEIGHTS["w2"]}, "wrong.onnx")
    run = served.run(
        golden={"model": "model.onnx"},
        sweep={"app.model": ["model.onnx", "wrong.onnx"]},
        gates={"latency_p50_ms": 0},
        profile={"dump_samples": 0},
        waivers=[{"check": "speed", "reason": "slow board", "until": "2999-01-01"}],
    )
    assert [(row["waived"], row["failed_checks"]) for row in table(run, "cases")] == [
        (True, ["speed.latency_p50_ms"]),
        (False, ["tensors.y", "speed.latency_p50_ms"]),
    ]


def test_a_check_that_does_not_exist_is_refused(project):
    message = project.mistake(waivers=[{"check": "sped", "reason": "slow", "until": "2999-01-01"}])
    assert ("waivers.0.check" in message, "Did you mean 'speed'?" in message) == (True, True)
