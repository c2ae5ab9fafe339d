import duckdb
import numpy as np
import onnx.reference
import pytest

from tests.project import ROOT


@pytest.mark.slow
def test_the_demo_passes_with_the_accuracy_of_onnxs_own_evaluator(served):
    done = served.cli("demo", "--store", "results")
    assert done.returncode == 0, done.stdout + done.stderr
    demo = ROOT / "configs" / "demo"
    (logits,) = onnx.reference.ReferenceEvaluator(str(demo / "digits.onnx")).run(
        None, {"image": np.load(demo / "images.npy")[:, 0]}
    )
    accuracy = np.mean(logits.argmax(axis=1) == np.load(demo / "labels.npy"))
    assert accuracy > 0.95
    pattern = str(served.folder / "results/reports/*/cases.parquet")
    rows = duckdb.execute("select effective_precision, golden_top1 from read_parquet(?)", [pattern]).fetchall()
    assert rows == [(precision, accuracy) for precision in ("fp32", "fp16", "int8", "fp32")]
    assert "planted-fault.onnx precision=fp32: failed\n  At fault: conv2 (Conv): one bad channel" in done.stdout
    assert "3 passed, 1 failed" in done.stdout
    assert f"{accuracy:.1%}" in done.stdout
    assert "\x1b" not in done.stdout + done.stderr


def test_a_failure_is_explained_and_exits_1(served):
    config = served.config(name="[red]net\x1b[2J", devices={"a": {"kind": "local"}, "b": {"kind": "local"}})
    done = served.cli("run", config, "--device", "b", "--set", "gates.peak_memory_mb=1", "--prefect-logs")
    assert done.returncode == 1
    assert "b: failed\n  What failed:\n    peak_memory_mb is" in done.stdout
    assert "[red]net[2J: 1 failed" in done.stdout
    assert "Inputs were synthetic (x)" in done.stdout
    assert "Task run 'build" in done.stderr


def test_check_lists_the_cases_without_prefect_or_a_store(project):
    done = project.cli("check", project.config(sweep={"dims.N": [1, 8]}), PYTHONPROFILEIMPORTTIME="1")
    assert done.returncode == 0
    assert all(text in done.stdout for text in ("host N=1", "host N=8", "synthetic: x", "is valid: 2 cases"))
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert imported & {"prefect", "onnx"} == {"onnx"}
    assert not (project.folder / ".goldrun").exists()


def test_a_mistake_exits_2_with_one_line(project):
    for command in ("check", "run"):
        done = project.cli(command, project.config(dims={}))
        assert done.returncode == 2
        assert done.stderr.splitlines()[-1].startswith("error: ")
        assert "Traceback" not in done.stderr
    assert project.cli("run", "absent.yaml").returncode == 2
