import json
import os
import time

import numpy as np
import pytest

from benchmarks.changes import write_run
from goldrun.data.prepare import prepare_inputs
from goldrun.history.regression import baseline_rows, judge, limits_from
from goldrun.schemas.config.unattended import HistoryConfig
from goldrun.store.gc import collect_garbage
from goldrun.store.layout import new_run_id
from tests.project import table
from tests.stored import case, write_report


@pytest.fixture
def stored(project):
    """Twenty nights. From the twelfth, a new driver slows one operator and spoils another's result."""
    random, ids = np.random.default_rng(0), []
    for night in range(20):
        late = night >= 12
        case = {"latency_p50_ms": (10 + 2 * late) * random.normal(1, 0.01), "output_distance": 1e-3 * (1 + 9 * late)}
        case |= {"hardware": json.dumps({"nvidia_driver": "560" if late else "550", "cpu": "x"}), "case_id": "board"}
        ops = [{"name": "k1", "operators": ["conv"], "raw_time": 6e9 + 2e9 * late}, {"name": "fc", "raw_time": 4e9}]
        tensors = [{"tensor": "a", "local_error": 1e-4}, {"tensor": "b", "local_error": 1e-4 + 1e-2 * late}]
        tables = {
            "cases": [case, *[{"case_id": "old", "latency_p50_ms": 5.0}] * (night < 19)],
            "ops": [row | {"case_id": "board", "level": "op"} for row in ops],
            "tensors": [row | {"case_id": "board"} for row in tensors],
        }
        ids.append(write_run(project.store.root, night, **tables))
    return ids


def test_history_dates_each_step_once_with_what_moved(project, stored):
    write_run(project.store.root, 20, cases=[{"case_id": "board", "latency_p50_ms": 99.0, "baseline_model_hash": "a"}])
    (project.store.report(stored[0]) / "cases.parquet").write_text("damaged")
    done = project.cli("history", "--store", "store")
    assert (done.returncode, stored[0] in done.stderr) == (0, True)
    assert [line.split()[:4] for line in done.stdout.splitlines()[2:4]] == [
        ["net", "board", "19", "passed"],
        ["net", "old", "18", "passed"],
    ]
    speed, accuracy = done.stdout.split("\n\n")[1:]
    assert speed.startswith("2024-01-13 net, board: latency_p50_ms ")
    assert speed.splitlines()[1:] == ["  operators: conv 6 -> 8 ms", "  also changed: nvidia driver 550 -> 560"]
    assert "output_distance 0.001 -> 0.01" in accuracy
    assert "  tensors: b 0.0001 -> 0.01\n" in accuracy
    trends = json.loads(project.cli("history", "net", "--store", "store", "--json").stdout)
    assert [step["run_id"] for trend in trends for step in trend["steps"]] == [stored[12]] * 2
    assert "Did you mean 'net'" in project.cli("history", "nett", "--store", "store").stderr


def test_what_moved_is_shown_with_its_module_although_earlier_runs_had_none(project):
    for night, module in enumerate((None, "stem.conv")):
        op = {"level": "op", "name": "node_3", "raw_time": 6e9 + 2e9 * night}
        tensor = {"tensor": "conv2d", "local_error": 1e-4 + 1e-2 * night}
        ops, tensors = ([row | {"case_id": "host", "module": module}] for row in (op, tensor))
        write_report(project.store, night, [case(latency_p50_ms=6.0 + 2 * night)], ops=ops, tensors=tensors)
    shown = project.call("diff", "previous", "latest", "--store", "store").stdout
    assert "node_3 in stem.conv 6 -> 8 ms" in shown
    assert "conv2d in stem.conv 0.0001 -> 0.01" in shown


def test_diff_shows_both_sides_and_a_case_that_vanished(project, stored):
    lines = project.cli("diff", "20240102", "latest", "--store", "store").stdout.splitlines()
    assert lines[0] == f"Comparing {stored[1]} (A) with {stored[-1]} (B)."
    assert [line.split()[:3] for line in lines[4:6]] == [["board", "passed", "passed"], ["old", "passed", "vanished"]]
    assert "  operators: conv 6 -> 8 ms" in lines
    done = project.cli("diff", "2024011", "latest", "--store", "store")
    assert (done.returncode, "10 runs match" in done.stderr) == (2, True)


def test_previous_is_the_same_configs_and_diff_says_what_it_compares(project):
    rows = [case(name="voice", git_commit="a" * 40), case(name="ocr"), case(name="ocr")]
    rows += [case(name="voice", experiment=True), case(name="new")]
    ids = [write_report(project.store, night, [row]).name for night, row in enumerate(rows[:4])]

    def sides(*runs):
        found = json.loads(project.call("diff", *runs, "--store", "store", "--json").stdout)
        return ids.index(found["a"]), ids.index(found["b"])

    assert [sides("previous", "latest"), sides("previous", "ocr"), sides(ids[2], "previous")] == [
        (0, 3),
        (1, 2),
        (2, 1),
    ]
    assert project.call("diff", "previous", "latest", "--store", "store").stdout.splitlines()[1] == (
        "A is a run of voice on 2026-03-01 02:00 UTC at commit aaaaaaaa. "
        "B is an experiment of voice on 2026-03-04 02:00 UTC."
    )
    assert "two different configs" in project.call("diff", "ocr", "voice", "--store", "store").stdout
    write_report(project.store, 4, rows[4:])
    done = project.call("diff", "previous", "latest", "--store", "store")
    assert (done.exit_code, "is the first of new" in done.stderr) == (2, True)


def test_history_names_a_failure_that_is_too_young_to_be_a_step(project):
    for night in range(10):
        failure = {"status": "failed", "reason": "output y is off", "output_distance": 0.3} if night >= 8 else {}
        facts = {"git_commit": "ab"[night >= 8] * 40, "hardware": '{"cpu": "x"}'}
        write_report(project.store, night, [case(**facts, **failure)])
    assert project.call("history", "--store", "store").stdout.split("\n\n")[1:] == [
        "2026-03-09 net, host: failing for 2 runs, from 20260309T020000000-0000\n"
        "  output y is off\n  also changed: commit aaaaaaaa -> bbbbbbbb\n"
    ]


def rows_of(latencies, **columns):
    common = {"status": "passed", "waived": False, "history": "steady", "inputs_hash": "same"}
    return [common | {"run_id": str(n), "latency_p50_ms": each, **columns} for n, each in enumerate(latencies)]


def standing(rows, tonight, *reruns, accepted=(), inputs="same"):
    limits = limits_from(rows, baseline_rows(rows, accepted, 20), inputs, HistoryConfig(), {"loss"})
    figures = [each if isinstance(each, dict) else {"latency_p50_ms": each} for each in (tonight, *reruns)]
    return limits and judge(figures[0], limits, 2, iter(figures[1:]).__next__, lambda name: "").status


def test_tonight_is_worse_only_by_enough_and_again():
    steady = rows_of([10, 10.1, 9.9, 14, 10, 10.05, 9.95, 10])
    assert [standing(steady, 10.4), standing(steady, 5)] == ["steady"] * 2
    assert [standing(steady, 11, 10.1), standing(steady, 11, 11, 10)] == ["unconfirmed"] * 2
    assert standing(steady, 11, 11, 11) == "regressed"
    assert standing(rows_of([10, 12, 9, 11, 8, 12, 9]), 11) == "steady"
    assert not standing(steady[:4], 20)


def test_a_regression_stays_one_until_it_is_accepted():
    rows = rows_of([10] * 5 + [12] * 30)
    for row in rows[5:]:
        row |= {"status": "failed", "history": "regressed"}
    assert standing(rows, 12, 12, 12) == "regressed"
    assert [standing(rows, 12, accepted={"34"}), standing(rows, 13, 13, 13, accepted={"34"})] == ["steady", "regressed"]


@pytest.mark.parametrize(
    ("tonight", "status"),
    [
        ({"top1": 0.89}, "steady"),
        ({"top1": 0.88}, "regressed"),
        ({"loss": 0.5}, "steady"),
        ({"loss": 1.1}, "regressed"),
        ({"output_distance": 0.03}, "regressed"),
    ],
)
def test_accuracy_is_held_only_against_the_same_inputs(tonight, status):
    rows = rows_of([10] * 6, top1=0.9, output_distance=0.01, metrics='{"loss": 1}')
    assert standing(rows, *[tonight] * 3) == status
    assert standing(rows, tonight, inputs="others") == "steady"


@pytest.mark.slow
def test_a_real_run_is_rerun_fails_and_passes_once_accepted(served):
    keys = {"schedule": "0 2 * * *", "profile": {"dump_samples": 0}}
    case_id = served.check(**keys)[0].case.id
    for night in range(5):
        write_run(served.store.root, night, cases=[{"case_id": case_id, "latency_p50_ms": 1e-6}])
    run = served.run(**keys)
    (row,) = table(run, "cases")
    assert (run.exit_code, row["history"], row["baseline_latency_ms"]) == (1, "regressed", 1e-6)
    assert "and on rerunning" in row["reason"]
    assert served.cli("accept", "latest", "--store", "store", "--reason", "a larger model").returncode == 0
    keys["history"] = {"min_effect": 1, "reruns": 5}
    (later,) = table(served.run(**keys), "cases")
    assert (later["status"], later["baseline_latency_ms"]) == ("passed", row["latency_p50_ms"])


@pytest.mark.slow
def test_a_task_metric_that_turns_nan_is_a_regression(served):
    served.write("scores.py", "def score(outputs):\n    return float('nan')\n")
    keys = {"history": {"gate": True}, "profile": {"dump_samples": 0}, "task": {"metrics": ["scores:score"]}}
    context = served.context(**keys)
    inputs_hash = prepare_inputs(context.input_plan, 0, served.store.cache).digest
    for night in range(5):
        write_report(served.store, night, [case(context.case.id, inputs_hash=inputs_hash, metrics='{"score": 0.9}')])
    assert "regression: score is nan" in served.run(**keys).cases[0].reason


def test_gc_frees_only_what_is_old_and_unused(project, stored):
    store, running = project.store, new_run_id()
    kept = [project.write(f"store/{path}", "x") for path in ("goldens/net/a/b", "artifacts/mine/x", "accepted/a")]
    for run_id in (*stored[:5], running):
        project.write(f"store/artifacts/{run_id}/case/dumps/a.npy", "1234")
    old, used, fresh = (store.cache.get("build", key, lambda folder: (folder / "a").touch()).folder for key in "abc")
    for folder in (old, used):
        os.utime(folder.with_suffix(".sha256"), (0, time.time() - 30 * 86_400))
    store.cache.get("build", "b", None)
    assert project.cli("gc", "--store", "store", "--dry-run").stdout.endswith("runs: 3, cache entries: 1).\n")
    assert (collect_garbage(store, 14, 3, dry_run=False).bytes, [each.exists() for each in (old, used, fresh)]) == (
        12,
        [False, True, True],
    )
    with store.working_on(running):
        assert collect_garbage(store, 0, 0, dry_run=False).busy
    assert {path.name for path in (store.root / "artifacts").iterdir()} == {running, "mine"}
    assert all(path.exists() for path in (*kept, fresh, *(store.report(each) / "cases.parquet" for each in stored)))
