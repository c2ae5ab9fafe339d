"""`loop` on a small recurrent model, against the same model in NumPy."""

import json
import sys

import numpy as np
import pytest

import goldrun
from tests.project import artifact, table
from tests.runtimes.toolchains import SUBJECTS
from tests.steps.models import stream_in_numpy, streaming

CELL = """cell (float[1, 4] x, float[1, 4] h) => (float[1, 4] y, float[1, 4] h_next) {
    [keep] kept = Mul(h, decay)
    [add] h_next = Add(kept, x)
    [read] y = Tanh(h_next)
}"""
CELL_IN_PYTORCH = """import torch


class Cell(torch.nn.Module):
    def forward(self, x, h):
        h_next = h * 0.75 + x
        return {"y": torch.tanh(h_next), "h_next": h_next}


def build():
    return Cell()
"""
X = np.random.default_rng(4).standard_normal((6, 1, 4), np.float32)


def cell_in_numpy(x, decay=0.75):
    return np.tanh([sum(decay**age * x[step - age] for age in range(step + 1)) for step in range(len(x))])


def cell(project, x=X, decay=0.75, name="model.onnx"):
    project.model(CELL, {"decay": np.float32(decay)}, name=name)
    inputs = {"x": {"file": project.save("x.npy", x)}, "h": {"shape": [1, 4]}}
    return {"loop": {"state": {"h": "h_next"}, "over": "x"}, "inputs": inputs}


@pytest.mark.slow
@pytest.mark.parametrize("name", SUBJECTS)
def test_every_runtime_follows_its_own_state(served, name):
    subject, keys = SUBJECTS[name], cell(served)
    app = subject.app(served, "unused") | {"model": "model.onnx"}
    if app.get("kind") == "torch":
        app["model"] = f"{served.write('cell.py', CELL_IN_PYTORCH).name}:build"
    run = served.run(app=app, **keys, devices=subject.devices(), profile={"dump_samples": 0})
    assert run.passed, [case.reason for case in run.cases]
    for case in range(len(run.cases)):
        np.testing.assert_allclose(artifact(run, "outputs", "y", case), cell_in_numpy(X), atol=5e-3)


@pytest.mark.slow
def test_a_stream_over_ssh_has_a_row_for_each_step_and_a_real_time_factor(served, sshd):
    keys = streaming(served)
    keys |= {"loop": keys["loop"] | {"step_ms": 10}, "devices": {"board": sshd.device(python=sys.executable)}}
    run = served.run(**keys, gates={"real_time_factor": 100}, profile={"operator_runs": 1})
    (row,), steps = table(run, "cases"), table(run, "steps")
    assert (row["status"], row["coverage"]) == ("passed", 1), row["reason"]
    expected = stream_in_numpy(np.load(served.folder / "x.npy"))
    np.testing.assert_allclose(artifact(run, "outputs", "y"), expected, atol=1e-5)
    assert [(each["step"], each["passed"]) for each in steps] == [(step, True) for step in range(30)]
    assert row["real_time_factor"] == pytest.approx(np.mean([each["latency_ms"] for each in steps]) / 10)


@pytest.mark.slow
def test_a_drift_that_no_single_step_shows_fails_from_the_step_that_passes_the_limit(served):
    x = np.full((60, 1, 4), 0.01, np.float32)
    cell(served, x, 1.0, "right.onnx")
    keys = cell(served, x, 0.999) | {"golden": {"model": "right.onnx"}}
    run = served.run(**keys, gates={"relative_euclidean_distance": 0.01, "ignore": ["h_next"]})
    distances = np.abs(cell_in_numpy(x, 0.999) / cell_in_numpy(x, 1.0) - 1)[:, 0, 0]
    (row,) = table(run, "cases")
    course = json.loads(row["course"])
    assert (row["status"], course["trend"]) == ("failed", "grows")
    assert (course["first_past_limit"], course["worst_step"]) == (np.argmax(distances > 0.01), distances.argmax())
    np.testing.assert_allclose([each["distance"] for each in table(run, "steps")], distances, atol=1e-5)


def test_goldens_from_a_folder_hold_every_step(served):
    keys, expected = cell(served), cell_in_numpy(X).astype(np.float32)
    expected[4] *= 1.5
    served.save("goldens/0/y.npy", expected)
    golden = {"kind": "directory", "path": "goldens"}
    run = served.run(**keys, golden=golden, gates={"ignore": ["h_next"]}, profile={"dump_samples": 0})
    assert [each["step"] for each in table(run, "steps", passed=False)] == [4], run.cases[0].reason
    assert run.exit_code == 1


def test_a_validation_holds_every_step_against_the_old_models(served):
    cell(served, decay=0.5, name="old.onnx")
    config = served.config(**cell(served), profile={"dump_samples": 0}, validation={"budget_s": 0.01})
    (case,) = goldrun.validate(config, served.folder / "old.onnx", served.store.root).cases
    assert (case.status, "from step 1 on" in case.reason) == ("failed", True), case.reason


@pytest.mark.slow
def test_the_memory_on_the_device_does_not_grow_with_the_steps(served):
    """Ninety more steps of this model's input and outputs take 71 MB."""
    served.model(CELL.replace("[1, 4]", "[1, 65536]"), {"decay": np.float32(0.5)})
    keys = {"loop": {"state": {"h": "h_next"}, "over": "x"}, "sweep": {"loop.steps": [10, 100]}}
    run = served.run(**keys, profile={"dump_samples": 0})
    few, many = (row["peak_memory_mb"] for row in table(run, "cases"))
    assert many - few < 10


def test_doctor_and_export_take_a_loop(served):
    config = served.config(**cell(served), profile={"dump_samples": 0})
    done = served.call("doctor", config)
    assert done.exit_code == 0, done.output
    run = goldrun.run(config, served.store.root)
    done = served.call("export", run.run_id, "--out", "shipped", "--store", served.store.root)
    assert done.exit_code == 0, done.output
    assert any(
        path.read_bytes() == (served.folder / "model.onnx").read_bytes()
        for path in served.folder.glob("shipped/**/*.onnx")
    )


@pytest.mark.parametrize(
    ("loop", "words"),
    [
        ({"state": {"h_next": "h"}}, "Write the input first"),
        ({"state": {"h": "hnext"}}, "no output 'hnext'"),
        ({"state": {"h*": "h_next"}}, "another number of *"),
        ({"over": "h"}, "is fed by loop.state too"),
        ({"over": "xx"}, "no input 'xx'"),
        ({"over": []}, "needs to know how long to run"),
    ],
)
def test_a_mistake_is_named(project, loop, words):
    keys = cell(project)
    assert words in project.mistake(**keys | {"loop": keys["loop"] | loop})
