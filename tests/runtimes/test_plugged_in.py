"""A runtime from another package, which only builds and runs, gets everything else from goldrun."""

import json
import tomllib

import numpy as np
import pytest

import goldrun
from goldrun.schemas.config.plugins import installed
from tests.checks.baseline.test_validate import HEAVY
from tests.diagnosis.test_whole_runs import NORM, altered, reproduce
from tests.project import ROOT, WEIGHTS, artifact, mlp, table

PACKAGE = ROOT / "tests" / "runtime_plugin"
NUMPY = {"runtime": "numpy"}


def install(entry_points, folder, monkeypatch):
    """Writes what pip would record of a package, and puts it on the path."""
    (record := folder / "plugin-1.dist-info").mkdir()
    (record / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    lines = (f"[{group}]\n{name} = {target}\n" for group, each in entry_points.items() for name, target in each.items())
    (record / "entry_points.txt").write_text("".join(lines))
    monkeypatch.syspath_prepend(folder)
    installed.cache_clear()


@pytest.fixture(autouse=True)
def _plugin(tmp_path, monkeypatch):
    entry_points = tomllib.loads((PACKAGE / "pyproject.toml").read_text())["project"]["entry-points"]
    install(entry_points | {"goldrun.models": {"text": "tests.text_model:TextModel"}}, tmp_path, monkeypatch)
    monkeypatch.syspath_prepend(PACKAGE)
    yield
    installed.cache_clear()


def test_it_is_one_short_file_on_public_names():
    lines = (PACKAGE / "numpy_runtime.py").read_text().splitlines()
    assert len(lines) < 120
    assert [line.split()[1] for line in lines if line.startswith("from goldrun")] == ["goldrun.plugins"]


@pytest.mark.slow
def test_it_gets_dumps_and_a_diagnosis_whose_reproducer_runs_on_it(served):
    x = np.random.default_rng(0).standard_normal((1, 8), np.float32)
    keys = altered(served, w2=WEIGHTS["w2"] * np.float32(1.02))
    run = served.run(app=NUMPY, inputs={"x": {"file": served.save("x.npy", x)}}, **keys)
    (case,) = run.cases
    assert artifact(run, "dumps", "active") == pytest.approx(mlp(x)[1], rel=1e-4)
    assert (case.verdict.coverage, [(each.operator, each.kind) for each in case.culprits]) == (1, [("dense2", "scale")])
    again = reproduce(served, case.culprits[0])
    assert (again.exit_code, again.cases[0].timing.runtime) == (1, NUMPY)


@pytest.mark.slow
def test_it_gets_dumps_in_batches(served):
    run = served.run(app=NUMPY, profile={"dump_budget_mb": 100 / 2**20}, **altered(served, b1=WEIGHTS["b1"] + 1))
    (case,) = run.cases
    assert (case.verdict.coverage, case.culprits[0].operator) == (1, "dense1")
    assert any("taken in batches" in note for note in case.notes)


@pytest.mark.slow
def test_it_gets_the_precision_search(served):
    served.model(NORM)
    run = served.run(
        app=NUMPY | {"precision": "fp16"}, inputs={"x": {"value": [300, -300] * 4}}, diagnose={"search": True}
    )
    assert [(each.operator, each.kind) for each in run.cases[0].culprits] == [("square", "overflow")]
    assert sorted(json.loads(table(run, "cases")[0]["remedy"])["keep_float"]) == ["mean", "root", "square"]


@pytest.mark.slow
def test_it_gets_validation(served):
    old = served.model(name="old.onnx")
    served.model(HEAVY, WEIGHTS | {"rows": np.int64([200_000, 8]), "identity": np.eye(8, dtype=np.float32)})
    config = served.config(app=NUMPY, profile={"dump_samples": 0}, validation={"confidence": 0.9})
    (case,) = goldrun.validate(config, old, served.store.root).cases
    assert (case.failed_checks, case.validation.speed.change) == (("baseline.speed",), "slower")
    assert case.validation.distance < 1e-6


def test_a_precision_that_it_lacks_is_refused_and_doctor_tries_it(project):
    assert "app.precision: the runtime has no int8. Use one of: fp32, fp16." in project.mistake(
        app=NUMPY | {"precision": "int8"}
    )
    assert "ran a tiny model: numpy" in project.call("doctor", project.config(app=NUMPY)).stdout


@pytest.mark.slow
def test_another_package_adds_a_kind_of_model(served):
    for name, factor in (("right.txt", 2), ("wrong.txt", 3)):
        served.write(
            name, f"g (float[N, 4] x) => (float[N, 4] y) <float k = {{{factor}}}> {{ a = Mul(x, k) y = Abs(a) }}"
        )
    run = served.run(app={"kind": "text", "model": "right.txt"}, inputs={"x": {"value": -1}})
    assert (run.passed, artifact(run, "dumps", "a").tolist()) == (True, [[-2] * 4]), run.cases[0].reason
    old = served.folder / "right.txt"
    config = served.config(app={"kind": "text", "model": "wrong.txt"}, validation={"budget_s": 0.01})
    assert goldrun.validate(config, old, served.store.root).cases[0].validation.distance == pytest.approx(0.5)
