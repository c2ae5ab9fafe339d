"""The ranking by effect, its causes, and the search and the export that follow from it."""

import hashlib
import json
import os
import signal
import subprocess

import numpy as np
import onnxruntime
import pytest
import yaml

from benchmarks.bisection import FLOAT_BETWEEN_INTEGERS, weights_with_an_outlier
from goldrun.checks.outputs.parts import Part
from goldrun.diagnosis.leads import Lead, Tried
from goldrun.diagnosis.ranges import cause_in
from goldrun.diagnosis.tournament import Tournament
from goldrun.schemas.quantisation import Grid
from tests.project import GOLDRUN, table

_random = np.random.default_rng(5)
CHAIN = """g (float[6, 32] x) => (float[6, 32] y) {
    [first] a = MatMul(x, w1)
    [tanh] b = Tanh(a)
    [gain] c = Mul(b, gains)
    [second] d = MatMul(c, w2)
    [sine] e = Sin(d)
    [third] y = MatMul(e, w3)
}"""
#: Channel 7 is 40 times the rest, and `second` ignores it.
WEIGHTS = {name: _random.standard_normal((32, 32), np.float32) / 5 for name in ("w1", "w2", "w3")}
WEIGHTS["gains"] = np.where(np.arange(32) == 7, 40, 1).astype(np.float32)
WEIGHTS["w2"][7] = 0
X = _random.standard_normal((3, 6, 32), np.float32)


def chain(project):
    project.model(CHAIN, WEIGHTS)
    return {"app": {"precision": "int8"}, "inputs": {"x": {"file": project.save("x.npy", X)}}}


def over_all_samples(values):
    step = np.ptp(values) / 255
    return np.rint(values / step) * step


def exact_and_with_second_rounded():
    c = np.tanh(X @ WEIGHTS["w1"]) * WEIGHTS["gains"]
    steps = np.abs(WEIGHTS["w2"]).max(0) / 127
    rounded = over_all_samples(over_all_samples(c) @ (np.rint(WEIGHTS["w2"] / steps) * steps))
    return np.sin(c @ WEIGHTS["w2"]) @ WEIGHTS["w3"], np.sin(rounded) @ WEIGHTS["w3"]


@pytest.mark.slow
def test_a_failure_without_a_culprit_leads_with_the_operator_whose_input_has_an_outlier(served):
    keys = chain(served)
    printed = served.call("run", served.config(**keys, gates={"relative_euclidean_distance": 0.05}), "--store", "s")
    lines = printed.stdout.partition("\nhost: failed\n")[2].strip().splitlines()
    assert (printed.exit_code, lines[0][:35]) == (1, "The case fails by rounding: second ")
    assert "'c' has an outlier channel that sets the scale: channel 7" in lines[1]
    assert "diagnose.search=true" in printed.stdout.splitlines()[1]

    (case,) = json.loads(served.call("report", "--store", "s", "--json").stdout)["cases"]
    exact, rounded = exact_and_with_second_rounded()
    distances = np.linalg.norm(rounded - exact, axis=(1, 2)) / np.linalg.norm(exact, axis=(1, 2))
    assert case["ranking"]["effects"][0]["effect"] == pytest.approx(np.sqrt(np.mean(distances**2)), rel=0.05)
    assert sum(case["ranking"]["effects"][0]["cause"]["histogram"]["counts"]) == 6 * 32

    refused = served.call("export", "--store", "s", "--out", "out")
    assert (refused.exit_code, "did not pass" in refused.stderr, (served.folder / "out").exists()) == (2, True, False)
    assert served.call("export", "--store", "s", "--out", "out", "--force").exit_code == 0
    assert json.loads((served.folder / "out" / "export.json").read_text())["passed"] is False
    (built,) = (served.folder / "s").glob("cache/build/*/model/recipe.json")
    built.with_name("model.onnx").write_bytes(b"another")
    assert "no longer the build" in served.call("export", "--store", "s", "--out", "new", "--force").stderr
    assert not any((served.folder / "new").iterdir())


@pytest.mark.slow
def test_float16_is_ranked_from_the_dumps(served):
    # Rounding 1000 + x loses most of x. The other operators lose only their last bit.
    text = "g (float[64] x) => (float[64] y) { [neg] a = Neg(x) [lift] b = Add(a, k) [drop] c = Sub(b, k) y = Tanh(c) }"
    served.model(text, {"k": np.float32(1000)})
    x = X[0, :2].ravel().astype(np.float16).astype(np.float32)
    inputs = {"x": {"file": served.save("x.npy", x)}}
    run = served.run(app={"precision": "fp16"}, inputs=inputs, gates={"relative_euclidean_distance": 0.01})
    rounded = np.tanh((1000 - x).astype(np.float16).astype(np.float32) - 1000)
    expected = np.linalg.norm(rounded - np.tanh(-x)) / np.linalg.norm(np.tanh(-x))
    assert run.cases[0].diagnosis.ranking.effects[0].operator == "lift"
    assert table(run, "tensors", tensor="b")[0]["effect"] == pytest.approx(expected, rel=0.01)


@pytest.mark.slow
def test_the_search_meets_a_task_gate_and_its_very_build_is_exported(served):
    served.write("mine.py", "def gap(outputs, goldens): return float(abs(outputs[0]['y'] - goldens[0]['y']).max())")
    gates = {"relative_euclidean_distance": None, "metrics": {"gap": {"max": 0.1}}}
    keys = chain(served) | {"task": {"metrics": "mine:gap"}, "gates": gates}
    run = served.run(**keys, diagnose={"search": True, "search_recipes": "static", "search_margin": 1})
    found = run.cases[0].diagnosis
    assert (run.cases[0].failed_checks, len(found.attempts)) == (("task.gap",), 1)
    assert yaml.safe_load(found.remedy.config_lines) == {"app": {"keep_float": ["second"]}}

    out = served.folder / "release"
    assert served.call("export", "--store", served.store.root, "--out", out).exit_code == 0
    model, exact = out / "build" / "model" / "model.onnx", exact_and_with_second_rounded()[0]
    assert (
        out / "SHA256SUMS"
    ).read_text() == f"{hashlib.sha256(model.read_bytes()).hexdigest()}  build/model/model.onnx\n"
    options = onnxruntime.SessionOptions()
    for key, value in json.loads((out / "export.json").read_text())["load_options"].items():
        options.add_session_config_entry(key, value)
    assert 0 < np.abs(onnxruntime.InferenceSession(model, options).run(None, {"x": X[0]})[0] - exact[0]).max() < 0.1
    assert (out / "report" / "report.html").exists()
    assert "is in the way" in served.call("export", "--store", served.store.root, "--out", out).stderr


def test_clipping_that_the_goldens_share_is_given_as_no_cause(served):
    """ONNX Runtime quantises these float weights by itself, and only that sets it apart from the goldens."""
    served.model(FLOAT_BETWEEN_INTEGERS, weights_with_an_outlier())
    ranking = served.run(gates={"relative_euclidean_distance": 0.02}).cases[0].diagnosis.ranking
    assert [(each.operator, each.cause) for each in ranking.effects] == [("conv", None)]


@pytest.mark.slow
def test_the_search_takes_another_recipe_where_calibration_clips(served):
    served.model("g (float[6, 32] x) => (float[6, 32] y) { [dense] y = MatMul(x, w1) }", {"w1": WEIGHTS["w1"]})
    app = {"precision": "int8", "runtime": "openvino", "calibration": {"x": {"file": served.save("small.npy", X / 4)}}}
    run = served.run(app=app, inputs={"x": {"file": served.save("x.npy", X)}}, diagnose={"search": True})
    found = run.cases[0].diagnosis
    assert {each.kind for each in found.culprits} <= {"rounding"}
    assert (found.ranking.explains, found.ranking.effects[0].cause.kind) == (True, "clipped")
    assert [(each.settings, each.keep_float, each.passed) for each in found.attempts] == [
        ({"recipe": "dynamic"}, (), True)
    ]


@pytest.mark.slow
def test_ctrl_c_leaves_the_best_build_so_far(served):
    # A build's files are kept before the next step starts, whether that is another trial or the report.
    gates, search = (
        {"relative_euclidean_distance": 0.05},
        {"search": True, "search_margin": 4, "search_recipes": "static"},
    )
    command = [*GOLDRUN, "run", served.config(**chain(served), gates=gates, diagnose=search)]
    with subprocess.Popen(
        command,
        cwd=served.folder,
        env=os.environ | served.env,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),  # A background job ignores it.
    ) as run:
        line = next(line for line in run.stderr if "the best so far" in line)
        run.send_signal(signal.SIGINT)
        run.stderr.read()
    (kept,) = served.folder.glob(".goldrun/artifacts/*/*/remedy")
    assert (run.returncode, str(kept) in line) == (130, True)
    assert "second" in yaml.safe_load((kept / "lines.yaml").read_text())["app"]["keep_float"]
    assert onnxruntime.InferenceSession(kept / "build" / "model" / "model.onnx").get_inputs()[0].name == "x"


@pytest.mark.slow
def test_a_spent_time_budget_starts_no_build(served):
    keys = chain(served) | {"gates": {"relative_euclidean_distance": 0.05}}
    (case,) = served.run(**keys, diagnose={"search": True, "search_s": 1e-6}).cases
    assert (case.diagnosis.attempts, any("stopped at diagnose.search_s" in note for note in case.notes)) == ((), True)


NOISE = _random.uniform(-1, 1, (400, 16)).astype(np.float32)
BOXES = np.broadcast_to(np.arange(16) < 4, NOISE.shape)


@pytest.mark.parametrize(
    ("values", "reach", "kind", "words"),
    [
        (NOISE, 1, "steps", "steps of 0.0078"),
        (NOISE, 0.5, "clipped", "to -0.5 to 0.5"),
        (np.where(BOXES, 600 * NOISE, NOISE), 600, "two_ranges", "indices 4 to 15 of axis 1 stay within 1,"),
        (NOISE * np.where(np.arange(16) == 9, 30, 1), 30, "outlier_channel", "channel 9 reaches"),
        (NOISE, 20, "rare_values", "up to 20"),
    ],
)
def test_each_planted_cause_is_named(values, reach, kind, words):
    parts = [Part(BOXES), Part(~BOXES)] if kind == "two_ranges" else []
    found = cause_in("t", values.astype(np.float32), Grid(reach / 127.5, -reach, reach), parts, -1)
    assert (found.kind, words in found.words) == (kind, True), found.words


@pytest.mark.parametrize("understated", [1, 2, 3])
def test_a_lead_comes_near_the_fewest_operators_although_the_effects_mislead(understated):
    """The true errors of the later operators are larger than the ranking says."""
    effects = 0.8 ** np.arange(60)
    errors = np.sqrt(np.append(np.cumsum((effects * np.linspace(1, understated**3, 60))[::-1] ** 2)[::-1], 1e-9))
    lead = Lead({}, {}, {f"n{place}": effect for place, effect in enumerate(effects)})
    while (count := lead.next_count()) is not None:
        lead.tried[count] = Tried(errors[count] <= 0.1, min(0.1 / errors[count], 4))
    fewest = int(np.argmax(errors <= 0.1))
    assert fewest <= min(count for count, each in lead.tried.items() if each.passed) <= 1.2 * fewest
    assert len(lead.tried) <= 6


def test_operators_that_the_first_sample_hides_reach_the_top():
    hidden = 0.7 ** np.arange(40)
    shown = np.full(40, 0.1)
    shown[[25, 33]] = 2, 3
    tournament = Tournament(dict(enumerate(hidden)))
    tournament.play(lambda numbers: {number: shown[number] for number in numbers}, 16)
    assert list(tournament.effects.values()) == pytest.approx(np.sqrt((hidden**2 + shown**2) / 2))


def test_a_build_whose_samples_differ_widely_needs_more_headroom():
    def next_count(wanted):
        lead = Lead({}, {}, {f"n{place}": 0.5**place for place in range(10)})
        lead.tried[0] = Tried(True, 2, wanted)
        return lead.next_count()

    assert (next_count(1.5), next_count(4)) == (None, 2)
