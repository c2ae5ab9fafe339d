"""Diagnosis in whole runs."""

import json

import numpy as np
import pytest
import yaml

import goldrun
from goldrun.diagnosis.hidden import most_that_can_be_watched
from goldrun.diagnosis.search import smallest_set
from tests.project import MLP, WEIGHTS, artifact, table

NORM = """norm (float[N, 8] x) => (float[N, 8] y) {
    [square] s = Mul(x, x)
    [mean] m = ReduceMean<axes = [1]>(s)
    [root] r = Sqrt(m)
    [divide] d = Div(x, r)
    [negate] y = Neg(d)
}"""


def altered(project, **weights):
    project.model(name="original.onnx")
    project.model(MLP, WEIGHTS | weights)
    return {"golden": {"model": "original.onnx"}}


def reproduce(project, culprit):
    return goldrun.run(
        culprit.reproducer / "config.yaml", project.store.root, settings={"profile": {"operator_runs": 0}}
    )


def test_the_summary_leads_with_the_operator_and_its_reproducer_fails(served):
    config = served.config(**altered(served, w1=WEIGHTS["w1"] * np.float32(1.02)))
    done = served.call("run", config, "--store", "store")
    assert done.exit_code == 1
    assert done.stdout.splitlines()[1].startswith("Next: Look at dense1.")
    lines = done.stdout.partition("\nhost: failed\n")[2].strip().splitlines()
    assert lines[0] == "At fault: dense1 (Gemm): wrong scale"
    assert "weights were 1.02 times" in lines[1]
    assert lines[1].endswith("2 later tensors inherit the error.")
    again = goldrun.run(served.folder / lines[2].split(": ")[1], served.store.root)
    assert (again.exit_code, [row["op"] for row in table(again, "tensors")]) == (1, ["dense1"])


@pytest.mark.slow
def test_the_squaring_is_blamed_for_overflow_and_the_search_repairs_it(served):
    served.model(NORM)
    keys = {"app": {"precision": "fp16"}, "inputs": {"x": {"value": [300, -300] * 4}}}
    run = served.run(**keys, diagnose={"search": True})
    assert (run.exit_code, artifact(run, "outputs", "y").tolist()) == (1, [[0] * 8])
    rows = [(row["op"], row["culprit"], row["diagnosis"]) for row in table(run, "tensors")]
    assert rows == [
        ("square", True, "overflow"),
        *((op, False, "inherited") for op in ("mean", "root", "divide", "negate")),
    ]
    (culprit,) = run.cases[0].culprits
    assert "reaches 90000, and float16 ends at 65504" in culprit.evidence
    assert reproduce(served, culprit).exit_code == 1

    remedy = json.loads(table(run, "cases")[0]["remedy"])
    assert (sorted(remedy["keep_float"]), remedy["latency_after_ms"] > 0) == (["mean", "root", "square"], True)
    repaired = served.run(**keys | {"app": keys["app"] | yaml.safe_load(remedy["config_lines"])["app"]})
    assert (repaired.passed, repaired.cases[0].culprits) == (True, ())
    assert artifact(repaired, "outputs", "y").tolist() == [[-1, 1] * 4]


@pytest.mark.slow
def test_the_search_keeps_an_int8_product_with_an_outlier_in_float(served):
    first = WEIGHTS["w1"].copy()
    first[0] = 0
    served.model(MLP, WEIGHTS | {"w1": first})
    run = served.run(
        app={"precision": "int8"}, inputs={"x": {"value": [900, 1, -1, 0.5, 1, -1.5, 1, 1]}}, diagnose={"search": True}
    )
    (case,) = run.cases
    assert (case.status, case.diagnosis.remedy.keep_float) == ("failed", ("dense1",))
    assert [(each.operator, each.kind) for each in case.culprits] == [("dense1", "rounding")]


@pytest.mark.slow
def test_a_culprit_is_reported_and_fails_passing_outputs_only_if_asked(served):
    keys = altered(served, b1=WEIGHTS["b1"] + np.float32(1e-3)) | {"gates": {"relative_euclidean_distance": 0.1}}
    run = served.run(**keys, sweep={"diagnose.fail_on_culprit": [False, True]})
    assert [(case.status, case.culprits[0].kind) for case in run.cases] == [("passed", "offset"), ("failed", "offset")]


@pytest.mark.slow
def test_a_fault_that_dumping_hides_is_narrowed_to_its_fused_group(served):
    # Folded into the weights, the gain overflows float32. Applied after the convolution, it does not.
    served.model(
        """g (float[1, 1, 2, 2] x) => (float[1, 1, 2, 2] y) {
            [before] a = Abs(x)
            [conv] c = Conv(a, w)
            [gain] g = Mul(c, k)
            [after] n = Neg(g)
            [last] y = Abs(n)
        }""",
        {"w": np.full((1, 1, 1, 1), 1e30, np.float32), "k": np.float32(1e10)},
    )
    run = served.run(inputs={"x": {"value": 1e-35}})
    (case,) = run.cases
    assert (case.status, table(run, "cases")[0]["hidden_by_dumping"]) == ("failed", True)
    assert [(each.piece, each.kind) for each in case.culprits] == [(("conv", "gain"), "nan")]
    assert any("goes away only when 'c' is dumped" in note for note in case.notes)
    assert not any("amplify" in note for note in case.notes)


def test_a_model_that_amplifies_a_fusions_rounding_blames_no_operator_and_says_so(served):
    # Folding the gain into the weights changes the last bit, which is more than a turn of the sine.
    served.model(
        """g (float[1, 1, 8, 8] x) => (float[1, 1, 8, 8] y) {
            c = Conv(x, w)
            phase = Mul(c, k)
            y = Sin(phase)
        }""",
        {"w": np.full((1, 1, 1, 1), 0.7, np.float32), "k": np.float32(3.3e8)},
    )
    (case,) = served.run().cases
    assert (case.status, case.culprits) == ("failed", ())
    assert any("The model amplifies rounding" in note and "Sin_2 (Sin) turns" in note for note in case.notes)
    assert not any("goes away only when" in note for note in case.notes)


@pytest.mark.slow
def test_an_operator_that_turns_rounding_into_a_failure_amplifies_and_is_no_culprit(served):
    text = "g (float[8, 8] x) => (float[8, 8] y) { phase = Mul(x, k) [wave] s = Sin(phase) y = Neg(s) }"
    served.model(text, {"k": np.float32(333)})
    run = served.run(app={"precision": "fp16"})
    assert (run.cases[0].status, run.cases[0].culprits) == ("failed", ())
    assert [row["op"] for row in table(run, "tensors", diagnosis="amplifies")] == ["wave"]
    assert not any("add up" in note for note in run.cases[0].notes)


@pytest.mark.slow
def test_errors_are_said_to_add_up_with_the_figures_that_show_it(served):
    (case,) = served.run(app={"precision": "fp16"}, dims={"N": 16}, gates={"relative_euclidean_distance": 1e-5}).cases
    (note,) = (note for note in case.notes if "their errors add up" in note)
    assert f"and the device by {case.verdict.output_distance:.2g}" in note


@pytest.mark.slow
def test_a_failing_sample_that_was_not_dumped_is_dumped_for_the_diagnosis(served):
    served.model(NORM)
    x = np.float32([[[1] * 8], [[300] * 8]])
    (case,) = served.run(app={"precision": "fp16"}, inputs={"x": {"file": served.save("x.npy", x)}}).cases
    assert [(each.operator, each.sample, each.kind) for each in case.culprits] == [("square", 1, "overflow")]


def test_the_searches_find_exactly_what_is_needed():
    names = [f"n{index}" for index in range(175)]
    hiders = {"n40", "n41", "n170"}
    assert set(names) - set(most_that_can_be_watched(names, hiders.isdisjoint)) == hiders
    assert most_that_can_be_watched(names, lambda _: False) is None
    assert smallest_set(names, lambda kept: {"n2", "n11"} <= set(kept), 24) == ["n2", "n11"]
    assert smallest_set(names, lambda kept: False, 24) is None


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"app": {"keep_float": "dense3"}}, "matches no operator. Did you mean 'dense"),
        ({"golden": {"path": "."}, "diagnose": {"fail_on_culprit": True}}, "needs goldens from a model"),
    ],
)
def test_mistakes(project, keys, message):
    assert message in project.mistake(**keys)


def test_a_logarithm_of_what_underflowed_says_so(served):
    served.model("g (float[4] x) => (float[4] y) { power = Mul(x, x) [decibels] y = Log(power) }")
    (case,) = served.run(app={"precision": "fp16"}, inputs={"x": {"value": [1, 2, 1e-4, 1e-4]}}).cases
    assert [each.operator for each in case.culprits] == ["decibels"]
    assert case.culprits[0].evidence.endswith("2 values of 'power' have underflowed to 0")
