import json
import math

import numpy as np
import pytest

import goldrun
from goldrun.checks.baseline.operators import slowed
from goldrun.checks.baseline.speed import compare_speed, critical_t
from goldrun.history.last_good import LastGoodModels, Watcher
from goldrun.schemas.config.unattended import ValidationConfig
from tests.project import MLP, WEIGHTS, mlp, table

#: The same answers, after a large product that changes nothing.
HEAVY = MLP.replace(
    "[dense1] hidden = Gemm(x,",
    """[spread] wide = Expand(x, rows)
    [burn] same = MatMul(wide, identity)
    [gather] x2 = ReduceMax<axes = [0]>(same)
    [dense1] hidden = Gemm(x2,""",
)
BRIEF = {"profile": {"dump_samples": 0}, "validation": {"budget_s": 0.01}}


def test_critical_values_match_the_printed_table():
    found = [critical_t(*pair) for pair in ((0.95, 1), (0.95, 2), (0.99, 5), (0.95, 10), (0.999, 29))]
    assert found == pytest.approx([12.706, 4.303, 4.032, 2.228, 3.659], abs=1e-3)


@pytest.mark.parametrize(
    ("ratio", "noise", "answers"),
    [(1, 0.02, {"unchanged"}), (1.1, 0.02, {"slower"}), (0.8, 0.05, {"faster"}), (1, 0.4, {"inconclusive"})],
)
def test_sampling_stops_when_it_knows_or_the_budget_ends(ratio, noise, answers):
    random, spent = np.random.default_rng(0), [0]

    def sample(rounds, left_s):
        rounds = max(min(rounds, math.ceil(left_s)), 1)
        spent[0] += rounds
        return (ratio * random.lognormal(0, noise, rounds)).tolist()

    found = [compare_speed(sample, ValidationConfig(budget_s=60), lambda: spent[0]) for _ in range(50)]
    assert sum(each.change in answers for each in found) >= 49
    assert sum(each.low < ratio < each.high for each in found) >= 48
    assert np.median([each.rounds for each in found]) == (60 if noise > 0.1 else pytest.approx(8, abs=2))


def test_a_noisy_profile_slows_no_operator_by_itself():
    assert slowed({"a": 4, "b": 6}, {"a": 8, "b": 12}, ratio=1) == ()
    assert slowed({"a": 4, "b": 6}, {"a": 12, "b": 12}, ratio=1.2) == ("a 4 -> 6 ms",)


@pytest.mark.slow
def test_a_slower_model_fails_with_the_operators_that_it_added(served):
    served.model(name="old.onnx")
    served.model(HEAVY, WEIGHTS | {"rows": np.int64([20_000, 8]), "identity": np.eye(8, dtype=np.float32)})
    config = served.config(profile={"dump_samples": 0, "operator_runs": 1})
    done = served.call("validate", config, "--baseline", "old.onnx")
    assert done.exit_code == 1, done.stdout + done.stderr
    assert "it is slower than the baseline: +" in done.stdout
    assert "added: spread (Expand), burn (MatMul), gather (ReduceMax)" in done.stdout
    assert "distance between the outputs: 0\n" in done.stdout


@pytest.mark.slow
def test_a_retrained_model_is_judged_by_its_task_or_else_by_its_distance(served):
    x = np.random.default_rng(1).standard_normal((10, 1, 8), np.float32)
    keys = {"inputs": {"x": {"file": served.save("x.npy", x)}}, **BRIEF}
    labelled = keys | {"task": {"labels": served.save("labels.npy", mlp(x)[2].argmax(axis=-1)[:, 0])}}
    old = served.model(name="old.onnx")

    def validate(factor, **keys):
        served.model(MLP, WEIGHTS | {"w2": WEIGHTS["w2"] * np.float32(factor)})
        run = goldrun.validate(served.config(**keys), old, served.store.root)
        return run.exit_code, *table(run, "cases")

    status, row = validate(2, **keys)
    assert (status, "output 'y' against the baseline's" in row["reason"]) == (1, True)
    assert json.loads(row["validation"])["distance"] == pytest.approx(1)
    status, row = validate(2, **labelled)
    assert (status, row["speed_change"], json.loads(row["validation"])["metrics"]["top1"]) == (
        0,
        "inconclusive",
        [1, 1],
    )
    status, row = validate(-1, **labelled | {"validation": {"budget_s": 0.01, "require_answer": True}})
    assert (status, "the drop in top1 from the baseline's 1 to 0" in row["reason"]) == (1, True)
    assert "require_answer" in row["reason"]


SIGNS = "def same(outputs, goldens):\n    return ((outputs[0]['y'] > 0) == (goldens[0]['y'] > 0)).mean()"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("new", "limit", "failed"),
    [
        ("(float[N, 8] y, float[N, 8] z) { y = Add(x, x) z = Abs(x) }", None, ()),
        ("(float[N, 8] y, float[N, 8] z) { y = Add(x, x) z = Abs(x) }", 0.5, ("baseline.y",)),
        ("(float[N, 8] y, float[N, 8] z) { y = Neg(x) z = Abs(x) }", None, ("baseline.same",)),
        ("(float[N, 8] y) { y = Identity(x) }", None, ("baseline.z", "baseline")),
        ("(float[N, 8] y, float[8, N] z) { y = Identity(x) z = Transpose(x) }", None, ("baseline.z", "baseline")),
    ],
    ids=["scaled", "scaled past a limit", "negated", "lost", "reshaped"],
)
def test_a_metric_is_measured_against_the_baseline_and_excuses_no_lost_output(served, new, limit, failed):
    old = "g (float[N, 8] x) => (float[N, 8] y, float[N, 8] z) { y = Identity(x) z = Abs(x) }"
    served.model(f"g (float[N, 8] x) => {new}"), served.write("mine.py", SIGNS)
    keys = BRIEF | {"task": {"metrics": "mine:same"}, "validation": {"budget_s": 0.01, "max_distance": limit}}
    (case,) = goldrun.validate(served.config(**keys), served.model(old, name="old.onnx"), served.store.root).cases
    assert (case.failed_checks, case.exit_code) == (failed, int(bool(failed))), case.reason
    assert case.validation.metrics == ({} if "baseline" in failed else {"same": (1, int("Neg" not in new))})


def test_a_baseline_that_does_not_fit_is_refused_before_anything_runs(project):
    project.model(MLP.replace("8] x)", "8] z)").replace("Gemm(x", "Gemm(z"), WEIGHTS, name="old.onnx")
    assert "takes 'z'" in project.mistake(validation={"baseline": "old.onnx"})
    assert "validation.baseline" in project.mistake(validation={"baseline": "absent.onnx"})


def test_the_watcher_waits_for_a_whole_copy_and_ignores_the_same_content(project):
    models, now, path = LastGoodModels(project.store, "net"), [0], project.model()
    same, other = path.read_bytes(), project.model(MLP, WEIGHTS | {"b1": -WEIGHTS["b1"]}, "b.onnx").read_bytes()
    with models.lock():
        models.settle_on(models.keep(models.facts_of(str(path))))
    watcher = Watcher(models, path, 3, lambda: now[0])

    def after(content, seconds):
        path.unlink(missing_ok=True)
        if content:
            path.write_bytes(content)
        seen = []
        for _ in range(seconds):
            seen.append(watcher.has_changed())
            now[0] += 1
        return seen

    assert not any(after(same, 8) + after(None, 8) + after(other[:500], 8) + after(other, 2) + after(same, 8))
    assert after(other, 8) == [False] * 3 + [True] + [False] * 4
