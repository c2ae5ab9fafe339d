"""What every runtime promises, on its real toolchain and in each runner that it has."""

import json
import os
import re
import subprocess
import sys

import pytest

import goldrun
from goldrun.schemas.config.plugins import MODEL_RUNTIMES
from goldrun.schemas.dtypes import FINEST_FIRST
from tests.boards import need
from tests.diagnosis.test_whole_runs import reproduce
from tests.faults.conftest import unshare  # noqa: F401
from tests.project import GOLDRUN, table
from tests.runtimes.toolchains import ENVIRONMENTS, SUBJECTS, images

#: Each precision's rounding moves the model's output by less than this.
MOST_DISTANCE = {"fp32": 1e-5, "fp16": 3e-3, "bf16": 3e-2, "int8": 6e-2}


@pytest.fixture(params=SUBJECTS)
def name(request):
    return request.param


def test_every_built_in_runtime_is_a_subject():
    assert set(MODEL_RUNTIMES) < set(SUBJECTS)


@pytest.mark.slow
def test_a_sound_model_passes_at_every_precision_with_its_tensors_compared(served, name):
    subject = SUBJECTS[name]
    keys = {"app": subject.app(served), "sweep": {"app.precision": list(subject.precisions)}}
    run = served.run(
        **keys, devices=(devices := subject.devices()), inputs=images(served), profile={"operator_runs": 1}
    )
    assert [(case.reason, case.culprits) for case in run.cases] == [(None, ())] * len(subject.precisions) * len(devices)
    rows = table(run, "cases")
    for row in rows:
        facts = json.loads(row["runtime"])
        assert (facts["runtime"], facts.get("runner") == "C") == (name, row["device"] == "bare")
        assert row["output_distance"] < MOST_DISTANCE[row["precision"]]
        assert row["coverage"] >= (0.7 if row["precision"] == "int8" else 0.9)
        assert (row["timed_whole_process"], row["dump_agrees"], row["build_bytes"] > 1000) == (False, True, True)
        # Some profilers count whole microseconds, in which each operator of so small a model may take none.
        (total,), operators = (table(run, "ops", case_id=row["case_id"], level=level) for level in ("total", "op"))
        assert (total["raw_time"] > 0, len(operators) > 1) == (True, True)
    # A toolchain that ignored the precision would be no further off at its coarsest.
    assert len(subject.precisions) == 1 or rows[-1]["output_distance"] > 3 * rows[0]["output_distance"]


@pytest.mark.slow
def test_over_ssh_and_in_batches_it_names_a_fault_whose_reproducer_runs_on_it(served, sshd, dropbear, name):
    """The C runner's board has nothing but busybox."""
    subject, board = SUBJECTS[name], sshd.device(python=sys.executable, env={"GOLDRUN_ENVIRONMENTS": str(ENVIRONMENTS)})
    run = served.run(
        app=subject.app(served, factor=1.2),
        golden=subject.write(served, "right"),
        inputs=images(served),
        devices=subject.devices(board, dropbear.device()),
        profile={"dump_budget_mb": 6500 / 2**20},
    )
    assert len(run.cases) == 1 + subject.runs_in_c
    for case in run.cases:
        assert (case.status, [each.kind for each in case.culprits]) == ("failed", ["scale"]), case.reason
        assert "conv2" in case.culprits[0].operator
        assert (case.verdict.coverage, any("in batches" in note for note in case.notes)) == (1, True)
        (again,) = reproduce(served, case.culprits[0]).cases
        assert (again.status, again.device) == ("failed", case.device), again.reason
        assert again.timing.runtime == case.timing.runtime


@pytest.mark.slow
def test_it_validates_a_model_against_its_predecessor(served, name):
    subject, brief = SUBJECTS[name], {"profile": {"dump_samples": 0}, "validation": {"budget_s": 0.01}}
    config = served.config(
        app=subject.app(served, factor=1.2), inputs=images(served), devices=subject.devices(), **brief
    )
    old = served.folder / subject.write(served, "old")["model"]
    cases = goldrun.validate(config, old, served.store.root).cases
    assert [bool(case.validation) for case in cases] == [True] * len(subject.devices()), cases[-1].reason
    assert all(0.05 < case.validation.distance < 0.3 and 0.1 < case.validation.speed.ratio < 10 for case in cases)


@pytest.mark.slow
def test_doctor_tries_it_and_check_refuses_the_precisions_that_it_lacks(project, name):
    app, inputs = SUBJECTS[name].app(project), images(project)
    done = project.call("doctor", project.config(app=app, inputs=inputs, devices=(devices := SUBJECTS[name].devices())))
    tried = re.findall(f"ran (a tiny model|the app): {name}", done.stdout)
    assert (done.exit_code, len(tried)) == (0, len(devices)), done.output
    for precision in set(FINEST_FIRST).difference(SUBJECTS[name].precisions, SUBJECTS[name].others):
        mistake = project.mistake(app=app | {"precision": precision}, inputs=inputs)
        assert f"app.precision: the runtime has no {precision}" in mistake


@pytest.mark.slow
def test_doctor_tries_the_runtime_of_a_pytorch_model_on_a_tiny_one(project):
    pytest.importorskip("torch")
    project.write("net.py", "import torch\ndef build(): return torch.nn.ReLU()")
    config = project.config(app={"kind": "torch", "model": "net:build"}, inputs={"input": {"shape": [2]}})
    done = project.call("doctor", config)
    assert (done.exit_code, "ran a tiny model: onnxruntime" in done.stdout) == (0, True), done.output
    done = project.call("doctor", project.config(app={"kind": "torch", "model": "net:build"}))
    assert (done.exit_code, "inputs.input.shape: the shape is not declared" in done.stderr) == (2, True), done.output


@pytest.mark.slow
@pytest.mark.usefixtures("server_url")
def test_no_runtime_attempts_a_connection(project, unshare):  # noqa: F811
    """A whole run has only loopback, and none of the switches that this process inherited."""
    is_ci, trace = "GOLDRUN_CI" in os.environ, project.folder.parent / "trace"
    present = [each for each in SUBJECTS.values() if is_ci or not each.missing]
    apps = [{"kind": "onnx", **each.app(project)} for each in present]
    config = project.config(sweep={"app": apps}, inputs=images(project), profile={"operator_runs": 1})
    env = {key: os.environ[key] for key in ("PATH", "PREFECT_HOME", "GOLDRUN_LOCKS", "PYTHONPATH") if key in os.environ}
    strace = [need("strace"), "-f", "--seccomp-bpf", "-o", trace, "-e", "trace=connect,sendto,sendmsg,sendmmsg"]
    with_loopback = [*unshare, "-n", "sh", "-c", f'{need("busybox")} ip link set lo up && exec "$@"', "sh"]
    done = subprocess.run(
        [*with_loopback, *strace, *GOLDRUN, "run", config, "--json"],
        cwd=project.folder,
        env=env | {"HOME": str(project.folder), "GOLDRUN_ENVIRONMENTS": str(ENVIRONMENTS)},
        capture_output=True,
        text=True,
    )
    assert [each["status"] for each in json.loads(done.stdout)["cases"]] == ["passed"] * len(apps), done.stderr
    # The one peer is goldrun's own Prefect server. A name that was looked up would show as a second.
    peers = set(re.findall(r'sin6?_port=htons\((\d+)\).*?"([^"]+)"', trace.read_text()))
    assert [address for _, address in peers] == ["127.0.0.1"]
