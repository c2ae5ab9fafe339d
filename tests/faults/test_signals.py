"""A signal at a seeded moment of a seeded stage. `make faults` sends a hundred."""

import os
import random
import signal
import subprocess
import sys
import time

import pyarrow.parquet as pq
import pytest
from prefect import task_engine

import goldrun
from goldrun.system.hashing import folder_digests
from tests.project import ROOT, marked_processes, wait_until

SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT)
#: With the longest wait after each one's start, in seconds.
STAGES = {
    "checking": 3, "starting": 0.4, "resolve": 0.05, "inputs": 0.03, "build": 0.03, "golden": 0.6, "deploy": 0.3,
    "profile-timing": 0.6, "profile-operators": 0.7, "profile-dumps": 0.6, "convert": 0.02, "compare": 0.04,
    "diagnose": 0.08, "passed": 0.1, "publish": 0.6,
}  # fmt: skip
FILES = {"cases", "tensors", "ops", "timings", "counters", "samples", "config", "report", "junit", "summary"}
FILES |= {"steps", "first_ops"}
#: Each group shares a store. The first is the quick part.
GROUPS = [range(3), range(3, 25), *(range(first, first + 25) for first in (25, 50, 75))]


def kept(store):
    return {(part, *item) for part in ("reports", "goldens") for item in folder_digests(store.root / part).items()}


def interrupt(command, env, stage, delay_s, signal_):
    with subprocess.Popen(command, cwd=ROOT, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as run:
        assert f"@{stage}\n" in iter(run.stdout.readline, ""), run.stderr.read()
        time.sleep(delay_s)
        run.send_signal(signal_)
        errors = run.communicate(timeout=120)[1]
    return run.returncode, errors


@pytest.mark.slow
@pytest.mark.parametrize("rounds", [GROUPS[0], *(pytest.param(each, marks=pytest.mark.long) for each in GROUPS[1:])])
def test_a_signal_loses_nothing_and_leaves_nothing(served, sshd, rounds):
    mark, board = f"{served.folder.parent}/mark", served.folder / "on the board"
    own = {"env": {"MARK": mark}, "wait_s": 20}
    devices = {"host": {"kind": "local", **own}, "board": sshd.device(python=sys.executable, workdir=str(board), **own)}
    config = served.config(devices=devices, profile={"operator_runs": 1})
    assert goldrun.run(config, served.store.root, devices=["host"]).passed
    assert served.call("approve", "latest", "--yes", "--store", "store").exit_code == 0
    for number in rounds:
        draw = random.Random(number)
        stage, device, signal_ = draw.choice(list(STAGES)), draw.choice(list(devices)), SIGNALS[number % 3]
        # One run in five has a server of its own, and half of those are stopped while that starts.
        has_own, delay_s = number % 5 == 4, draw.uniform(0, STAGES[stage])
        stage, delay_s = ("starting", draw.uniform(0, 8)) if number % 10 == 9 else (stage, delay_s)
        what, before = f"round {number}: {signal_.name} {delay_s:.2f} s into {stage} on {device}", kept(served.store)
        # A new seed and an empty build cache, so that it is stopped while it fills the cache too.
        for seal in served.store.cache.root.glob("build/*.sha256"):
            seal.unlink()
        arguments = ["run", config, "--store", served.store.root, "--device", device, "--set", f"seed={number + 1}"]
        env = {**os.environ, **({} if has_own else served.env), "MARK": mark}
        status, errors = interrupt(
            [sys.executable, "-m", "tests.faults.watched", *arguments], env, stage, delay_s, signal_
        )

        assert status in (-signal_, 128 + signal_, 0), (what, errors)
        assert "Traceback" not in errors, what
        wait_until(lambda: not (marked_processes(f"MARK={mark}") or list(board.glob("goldrun-run-*"))), 30, what)
        assert before <= kept(served.store), what
        for report in (served.store.root / "reports").iterdir():
            assert {path.name.partition(".")[0] for path in report.iterdir()} == FILES, what
            assert pq.read_table(report / "cases.parquet")["status"].to_pylist() == ["passed"], what
        again = goldrun.run(config, served.store.root, devices=[device], settings={"seed": number + 1})
        assert again.passed, (what, again.cases[0].reason)
        assert [path.name for path in (served.store.root / "work").iterdir()] == ["sweep.lock"], what


@pytest.mark.parametrize("stage", ["build", "publish"])
def test_ctrl_c_while_prefect_sets_up_a_task_still_ends_the_run(served, monkeypatch, stage):
    create = task_engine._create_task_run_locally

    def interrupted(task, **options):
        if task.name == stage:
            raise KeyboardInterrupt
        return create(task=task, **options)

    monkeypatch.setattr(task_engine, "_create_task_run_locally", interrupted)
    with pytest.raises(KeyboardInterrupt):
        goldrun.run(served.config(profile={"dump_samples": 0, "operator_runs": 0}), served.store.root)
    assert not list(served.store.root.glob("reports/*"))
