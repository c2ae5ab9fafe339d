"""A run sees one version of each file."""

import json

import numpy as np
import pytest

import goldrun
from goldrun.checks.fixing import FileFixer
from goldrun.history.series import read_series
from goldrun.schemas.config.cases import expand_cases, load_document
from goldrun.store.runs import run_ids
from tests.faults.watched import at_each_stage
from tests.project import MLP, WEIGHTS, artifact, mlp, table

X = np.random.default_rng(2).standard_normal((3, 1, 8), np.float32)
RIGHT = mlp(X)[2].argmax(axis=-1).ravel()
RETRAINED = WEIGHTS | {"w1": WEIGHTS["w1"] * np.float32(1.5)}


@pytest.fixture
def keys(served):
    served.model()
    served.write("mine.py", "def score(outputs):\n    import helper\n    return helper.VALUE")
    served.write("helper.py", "VALUE = 1")
    task = {"labels": served.save("labels.npy", RIGHT), "metrics": "mine:score"}
    return {"inputs": {"x": {"file": served.save("x.npy", X)}}, "task": task}


CHANGES = {
    "model": lambda project: project.model(MLP, RETRAINED, "new.onnx").replace(project.folder / "model.onnx"),
    "inputs": lambda project: project.save("x.npy", -X),
    "labels": lambda project: project.save("labels.npy", (RIGHT + 1) % 6),
    "metric": lambda project: project.write("mine.py", "def score(outputs): return 2"),
    "helper": lambda project: project.write("helper.py", "VALUE = 2"),
}


@pytest.mark.slow
@pytest.mark.parametrize("stage", ["inputs", "golden"])
def test_files_that_are_replaced_in_mid_run_change_nothing_in_any_case(served, keys, stage):
    def replace_all(started):
        for change in CHANGES.values() if started == stage else ():
            change(served)

    with at_each_stage(replace_all):
        run = served.run(**keys, sweep={"app.precision": ["fp32", "fp16"]})
    assert [(case.status, case.culprits) for case in run.cases] == [("passed", ())] * 2
    rows = table(run, "cases")
    assert [(row["top1"], json.loads(row["metrics"])) for row in rows] == [(1, {"score": 1})] * 2
    assert artifact(run, "outputs", "y", case=1, sample=2) == pytest.approx(mlp(X[2])[2], abs=0.05)
    assert rows[0]["model_hash"] == rows[1]["model_hash"] == rows[1]["golden_model_hash"]
    assert "model.onnx" in (run.report / "config.yaml").read_text().replace("model/model.onnx", "")


@pytest.mark.parametrize("changed", CHANGES)
def test_a_file_that_is_replaced_between_the_plans_of_two_cases_is_the_same_in_both(served, keys, changed):
    first, second = expand_cases(load_document(served.config(**keys, sweep={"app.precision": ["fp32", "fp16"]}), ()))
    fixer = FileFixer(served.store, "run")
    before = fixer.plan(first).digest
    CHANGES[changed](served)
    assert fixer.plan(second).digest == before != FileFixer(served.store, "next").plan(second).digest


@pytest.mark.slow
def test_a_reference_programs_own_log_is_no_changed_input_but_its_model_is(served):
    program = 'date +%N >ref.log; cp "$GOLDRUN_INPUTS/x.npy" "$GOLDRUN_OUTPUTS/y.npy"'
    served.write("ref.log", "an earlier run's")
    keys = {"golden": {"run": ["sh", "-c", program]}, "profile": {"dump_samples": 0}}
    assert served.run(**keys).exit_code == 1
    with at_each_stage(lambda stage: stage == "deploy" and CHANGES["model"](served)):
        assert "model.onnx has changed since the run started" in served.run(**keys).cases[0].reason


def test_goldens_that_change_in_mid_run_are_an_error_and_no_failure(served):
    served.save("right/y.npy", mlp(X[0])[2])
    with at_each_stage(lambda stage: stage == "deploy" and served.save("right/y.npy", mlp(X[1])[2])):
        run = served.run(inputs={"x": {"file": served.save("x.npy", X[0])}}, golden={"path": "right"})
    assert (run.exit_code, run.cases[0].reason[-45:]) == (3, "has changed since the run started. Run again.")


@pytest.mark.slow
@pytest.mark.parametrize("changed", [None, *CHANGES])
def test_a_resumed_run_keeps_a_result_only_if_no_file_has_changed(served, keys, changed):
    def interrupt(stage):
        if stage == "publish":
            raise KeyboardInterrupt

    config, stages = served.config(**keys, profile={"dump_samples": 0}), []
    with at_each_stage(interrupt), pytest.raises(KeyboardInterrupt):
        goldrun.run(config, served.store.root)
    CHANGES.get(changed, id)(served)
    with at_each_stage(stages.append):
        (case,) = goldrun.run(config, served.store.root, resume=True).cases
    assert ("deploy" in stages) == bool(changed)
    assert case.verdict.metrics["score"].actual == (2 if changed in ("metric", "helper") else 1)
    assert (case.verdict.accuracy["top1"].actual == 0) == (changed == "labels") or changed == "inputs"


@pytest.mark.parametrize("what", ["model", "input", "labels"])
def test_an_export_that_cannot_be_read_is_made_again(project, tmp_path, what):
    project.model(), project.save("input.npy", X[0]), project.save("labels.npy", [0])
    good = next(project.folder.glob(f"{what}.*"))
    # goldrun cannot see that the script depends on the marker.
    project.write("export.sh", f'[ -e {tmp_path}/mended ] && cp {good.name} "$1" || echo junk >"$1"')
    export = {"export": ["sh", "export.sh", "{output}"]}
    keys = {"model": {"app": {"model": export}}, "input": {"inputs": {"x": {"file": export}}}}.get(what)
    assert project.mistake(**keys or {"task": {"labels": export}})
    (tmp_path / "mended").touch()
    assert project.check(**keys or {"task": {"labels": export}})[0].error is None


def test_a_mistake_that_only_an_export_shows_is_still_a_config_error(served):
    with pytest.raises(goldrun.ConfigError, match=r"net.yaml:\d+: inputs.z: the model has no such input"):
        served.run(app={"model": {"export": ["cp", "model.onnx", "{output}"]}}, inputs={"z": {}})
    assert [*served.store.root.glob("reports/*"), *served.store.root.glob("artifacts/*/plan.json")] == []


def test_an_experiment_stays_out_of_the_nightlys_history(served):
    served.model(MLP, RETRAINED, "other.onnx")
    config = served.config(schedule="0 2 * * *", profile={"dump_samples": 0})
    flags = [[], ["--set", "app.model=other.onnx"], ["--experiment"], ["--set", "history.experiment=false"]]
    printed = [served.call("run", config, "--store", "store", *each).stdout for each in flags]
    ids = run_ids(served.store)
    (series,) = read_series(served.store, ids).values()
    assert [row["run_id"] for row in series.rows] == [ids[0], ids[3]]
    assert ["is an experiment" in text for text in printed] == [False, True, True, False]
