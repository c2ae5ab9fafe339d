"""Whole runs against a real Prefect server."""

import asyncio
import json
import sys

import duckdb
import httpx
import numpy as np
import pyarrow.parquet as pq
import pytest

from goldrun import ConfigError
from tests.faults.watched import at_each_stage
from tests.project import MLP, WEIGHTS, artifact, mlp, table, wait_until

X = np.random.default_rng(5).standard_normal((4, 1, 8), np.float32)


@pytest.mark.slow
def test_a_run_publishes_what_numpy_predicts(served):
    labels = mlp(X)[2].argmax(axis=-1).ravel()
    labels[3] = (labels[3] + 1) % 6
    run = served.run(
        inputs={"x": {"file": served.save("x.npy", X)}},
        task={"labels": served.save("labels.npy", labels)},
        profile={"warmup": 2, "runs": 7, "operator_runs": 3, "dump_samples": 2},
    )
    assert run.passed
    assert artifact(run, "outputs", "y", sample=3) == pytest.approx(mlp(X[3])[2], rel=1e-4)
    assert artifact(run, "dumps", "hidden", sample=1) == pytest.approx(mlp(X[1])[0], rel=1e-4)

    (case,) = table(run, "cases")
    assert (case["status"], case["samples"], case["top1"], case["coverage"]) == ("passed", 4, 0.75, 1)
    assert (case["synthetic_inputs"], case["dump_agrees"], case["kernel"][:2]) == (False, True, "c-")
    assert json.loads(case["runtime"])["provider"] == "CPUExecutionProvider"
    assert min(case["load_ms"], case["peak_memory_mb"]) > 0

    timings = table(run, "timings")
    assert [row["warmup"] for row in timings] == [True] * 2 + [False] * 7
    assert case["latency_p50_ms"] == sorted(row["latency_ms"] for row in timings[2:])[3]
    assert case["first_inference_ms"] == timings[0]["latency_ms"]

    tensors = [(row["sample"], row["tensor"], row["op"], row["is_output"]) for row in table(run, "tensors")]
    whole = [("hidden", "dense1", False), ("active", "relu", False), ("y", "dense2", True)]
    assert tensors == [(s, *row) for s in range(4) for row in (whole if s < 2 else whole[2:])]

    ops = table(run, "ops")
    assert sum(row["time"] for row in ops if row["level"] in ("op", "idle")) == pytest.approx(1)
    assert "MatMul" in {row["op_type"] for row in ops}
    assert ops[0]["raw_flops"] == (2 * 8 + 1) * 16 + 16 + 2 * 16 * 6


@pytest.mark.slow
def test_every_table_is_versioned_and_duckdb_reads_across_runs(served):
    runs = [served.run(profile={"operator_runs": 1}) for _ in range(2)]
    assert sorted(path.name for path in (served.store.root / "reports").iterdir()) == [run.run_id for run in runs]
    for name in ("cases", "tensors", "ops", "timings", "counters"):
        assert pq.read_schema(runs[0].report / f"{name}.parquet").metadata[b"goldrun.format_version"] == b"1"
        pattern = str(served.store.root / "reports" / "*" / f"{name}.parquet")
        found = duckdb.execute("select distinct run_id, case_id from read_parquet(?) order by 1", [pattern]).fetchall()
        assert found == [(run.run_id, runs[0].cases[0].case_id) for run in runs if name != "counters"]

    first, second = (table(run, "cases")[0] for run in runs)
    assert [(row["build_cached"], row["golden_cached"]) for row in (first, second)] == [(False, False), (True, True)]
    assert first["latency_p50_ms"] != second["latency_p50_ms"]
    assert first["synthetic_inputs"]
    assert "synthetic" in first["notes"][0]


@pytest.mark.slow
def test_a_damaged_build_or_golden_is_remade_not_trusted(served):
    (case,) = served.run().cases
    np.save(case.goldens.folder / "0" / "y.npy", np.zeros((1, 6), np.float32))
    (case.build.folder / "model" / "model.onnx").write_bytes(b"junk")
    (case,) = served.run().cases
    assert (case.status, case.build.cached, case.goldens.cached) == ("passed", False, False)


@pytest.mark.slow
def test_an_altered_weight_fails_from_its_operator_on(served):
    served.model(name="original.onnx")
    served.model(MLP, WEIGHTS | {"w2": WEIGHTS["w2"] * np.float32(1.01)})
    run = served.run(golden={"kind": "reference", "model": "original.onnx"})
    assert run.exit_code == 1
    assert [row["status"] for row in table(run, "tensors")] == ["passed", "passed", "failed"]
    assert table(run, "cases")[0]["output_distance"] == pytest.approx(0.01, rel=1e-3)


def test_a_model_that_lost_an_output_fails(served):
    served.model(MLP.replace("=> (", "=> (float[N, 16] active, "), WEIGHTS, name="original.onnx")
    run = served.run(golden={"model": "original.onnx"})
    assert (run.exit_code, run.cases[0].reason) == (1, "output 'active': the device did not produce it")


def test_goldens_from_a_directory(served):
    hidden, _, y = mlp(X)
    served.save("goldens/hidden.npy", hidden[0])
    served.save("goldens/y.npy", y)
    keys = {"inputs": {"x": {"file": served.save("x.npy", X)}}, "golden": {"kind": "directory", "path": "goldens"}}
    run = served.run(**keys)
    assert run.passed
    assert [row["status"] for row in table(run, "tensors", sample=0)] == ["passed", "no_golden", "passed"]
    served.save("goldens/y.npy", y[::-1])
    assert served.run(**keys).exit_code == 1


@pytest.mark.slow
def test_a_case_that_errors_gets_its_row_and_the_others_go_on(served):
    hang = served.write("hang", "#!/bin/sh\nexec sleep 300\n", 0o755)
    devices = {
        "broken": {"kind": "local", "python": "/no/python"},
        "silent": {"kind": "local", "python": "true"},
        "hung": {"kind": "local", "python": str(hang)},
        "good": {"kind": "local", "python": sys.executable},
    }
    run = served.run(devices=devices, profile={"timeout_s": 5})
    rows = table(run, "cases")
    assert [row["status"] for row in rows] == ["error", "error", "error", "passed"]
    for row, cause in zip(rows, ["No such file", "left no result", "raise profile.timeout_s"], strict=False):
        assert cause in row["reason"]
    assert run.exit_code == 3
    assert served.run(devices={k: devices[k] for k in ("broken", "good")}, gates={"latency_p50_ms": 0}).exit_code == 1
    assert not any(path.is_dir() for path in (served.store.root / "work").iterdir())


def test_a_failed_export_is_one_cases_error(served):
    run = served.run(
        sweep={"app.model": [{"export": ["false", "{output}"]}, {"export": ["cp", "model.onnx", "{output}"]}]}
    )
    assert ([case.status for case in run.cases], run.exit_code) == (["error", "passed"], 3)


def test_a_report_that_cannot_be_finished_is_not_visible(served, monkeypatch):
    import goldrun
    from goldrun.report import writing as report

    def disk_full(timing):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(report, "timing_rows", disk_full)
    with pytest.raises(goldrun.GoldrunError, match="No space left"):
        served.run()
    assert not list((served.store.root / "reports").iterdir())


def test_prefect_sees_a_subflow_for_each_case_with_its_stages_and_artifacts(served, server_url):
    run = served.run(sweep={"gates.latency_p50_ms": [1000, 0]}, profile={"operator_runs": 1})

    def query(what, **filters):
        return httpx.post(f"{server_url}/{what}/filter", json=filters).json()

    (parent,) = query("flow_runs", flow_runs={"name": {"any_": [run.run_id]}})
    subflows = query("flow_runs", flow_runs={"parent_flow_run_id": {"any_": [parent["id"]]}}, sort="START_TIME_ASC")
    assert [subflow["state_name"] for subflow in subflows] == ["Completed", "GateFailed"]

    (trial,) = query("flow_runs", flow_runs={"parent_flow_run_id": {"any_": [subflows[0]["id"]]}})

    def finished_stages():
        found = query("task_runs", flow_runs={"id": {"any_": [subflows[0]["id"], trial["id"]]}})
        return len(found) == 11 and {task["name"].rpartition("-")[0] for task in found}

    assert wait_until(finished_stages) == {
        *("inputs", "build", "golden", "goldrun-trial", "deploy", "profile-timing", "profile-operators"),
        *("profile-dumps", "convert", "compare", "diagnose"),
    }
    artifacts = query("artifacts", artifacts={"flow_run_id": {"any_": [parent["id"]]}})
    assert {each["type"] for each in artifacts} == {"markdown", "table"}


def test_an_interruption_leaves_no_subflow_pending(served, server_url):
    def interrupt(stage):
        if stage == "deploy":
            raise KeyboardInterrupt

    with at_each_stage(interrupt), pytest.raises(KeyboardInterrupt):
        served.run(sweep={"seed": [1, 2, 3]})
    (run_id,) = (path.name for path in (served.store.root / "artifacts").iterdir())

    def flow_runs(**only):
        return httpx.post(f"{server_url}/flow_runs/filter", json={"flow_runs": only}).json()

    (parent,) = flow_runs(name={"any_": [run_id]})
    states = {each["name"]: each["state_name"] for each in flow_runs(parent_flow_run_id={"any_": [parent["id"]]})}
    assert states.pop("host seed=1") == "Crashed"
    assert states == {}


def test_a_mistake_that_an_export_reveals_is_raised_in_a_notebook_too(served):
    async def cell():
        served.run(inputs={"x": {"images": {"export": ["mkdir", "{output}"]}}})

    with pytest.raises(ConfigError, match="cannot hold an image"):
        asyncio.run(cell())
