"""The disk, the cache, the app, the link and the server fail. A run then says why with status 3, or recovers."""

import json
import os
import re
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from tests.boards import Link, need
from tests.faults.watched import at_each_stage
from tests.project import GOLDRUN, ROOT, marked_processes, table, wait_until

OTHER_STAGES = ["inputs", "build", "golden", "deploy", "profile-timing", "convert", "compare", "diagnose"]
APP = """case $TROUBLE in
hangs) sleep 300 ;;
forks) sleep 300 & (sleep 300 &); exit 9 ;;
crashes) cp "$GOLDRUN_INPUTS/x.npy" "$GOLDRUN_OUTPUTS/y.npy"; kill -SEGV $$ ;;
floods) yes "the same line" ;;
esac"""


@pytest.mark.slow
@pytest.mark.parametrize("stages", [["profile-dumps", "publish"], pytest.param(OTHER_STAGES, marks=pytest.mark.long)])
def test_a_full_disk_and_a_read_only_store(served, unshare, stages):
    (disk := served.folder.parent / "disk").mkdir()
    command = [*unshare, "-m", sys.executable, "-m", "tests.faults.on_a_small_disk", served.config(), disk, *stages]
    runs = json.loads(subprocess.check_output(command, cwd=ROOT, env=os.environ | served.env))
    assert runs.pop("never")[::2] == [0, 1]
    for stage, (status, output, _) in runs.items():
        cause = "Read-only file system" if stage == "read-only" else "No space left on device"
        assert (status, cause in output, "Traceback" in output) == (3, True, False), (stage, output)


@pytest.mark.parametrize(
    ("kind", "stage", "harm"),
    [
        ("golden", "compare", "altered"),
        ("golden", "compare", "deleted"),
        *(
            pytest.param(kind, "deploy", harm, marks=pytest.mark.long)
            for kind in ("inputs", "build")
            for harm in ("altered", "deleted")
        ),
    ],
)
def test_a_cache_entry_that_is_damaged_in_mid_run_is_no_accuracy_failure(served, kind, stage, harm):
    def damage(started):
        files = (served.store.cache.root / kind).rglob("*.onnx" if kind == "build" else "*.npy")
        for path in list(files) if started == stage else ():
            content, middle = path.read_bytes(), path.stat().st_size * 9 // 10
            path.unlink() if harm == "deleted" else path.write_bytes(
                content[:middle] + b"@" * 8 + content[middle + 8 :]
            )

    with at_each_stage(damage):
        run = served.run()
    assert (run.exit_code, run.cases[0].culprits) == (3, ())
    assert re.search(f"cache/{kind}/.* was altered or deleted", run.cases[0].reason)


@pytest.mark.slow
def test_an_app_that_hangs_forks_crashes_or_floods(served):
    served.write("app.sh", APP), served.save("right/y.npy", [1.0])
    run = served.run(
        app={"kind": "native", "sources": "app.sh", "run": "sh app.sh"},
        inputs={"x": {"dtype": "float64", "shape": [1], "value": 1}},
        golden={"path": "right"},
        profile={"timeout_s": 1},
        devices={"host": {"kind": "local", "env": {"MARK": str(served.folder)}}},
        sweep={"devices.host.env.TROUBLE": ["hangs", "forks", "crashes", "floods"]},
    )
    causes = ["stopped at its time limit", "exited with status 9", "(139|signal 11)", "time limit.*\n  the same line"]
    assert all(re.search(cause, case.reason) for cause, case in zip(causes, run.cases, strict=True))
    assert (run.exit_code, {row["status"] for row in table(run, "cases")}) == (3, {"error"})
    assert max(path.stat().st_size for path in run.artifacts.rglob("*.log")) <= 1 << 20
    wait_until(lambda: not marked_processes(f"MARK={served.folder}"))


@pytest.mark.long
@pytest.mark.parametrize("comes_back", [True, False])
def test_a_link_that_is_cut_in_a_transfer(served, sshd, comes_back):
    link, tries = Link(sshd.port), []

    def cut(stage):
        if stage == "deploy" and not tries:  # Each further try announces the stage again.
            link.budget = link.bytes + 20_000
            tries.append(stage)
        link.is_up = link.is_up and (comes_back or stage != "lost")

    with at_each_stage(cut):
        run = served.run(devices={"board": sshd.device(link.port, python=sys.executable)})
    link.close()
    said = run.cases[0].notes[-1] if comes_back else run.cases[0].reason
    assert (run.exit_code, said[:15]) == ((0, "The link to the") if comes_back else (3, "Could not reach"))


@pytest.mark.long
def test_the_server_dies_in_mid_run(project):
    mark = f"MARK={project.folder}"
    command = [sys.executable, "-m", "tests.faults.watched", "run", project.config(), "--store", project.store.root]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=ROOT, env=os.environ | {"MARK": str(project.folder)}, **streams) as run:
        assert "@deploy\n" in iter(run.stdout.readline, "")
        (server,) = (
            pid for pid in marked_processes(mark) if b"server.main" in Path(f"/proc/{pid}/cmdline").read_bytes()
        )
        os.kill(int(server), signal.SIGKILL)
        output, errors = run.communicate(timeout=300)
    assert "Traceback" not in errors
    if run.returncode:
        assert (run.returncode, "Prefect server" in errors) == (3, True), errors
    else:
        assert "1 passed" in output
    wait_until(lambda: not marked_processes(mark))


@pytest.mark.long
def test_four_runs_at_once_on_a_new_machine_all_publish(project):
    env, config = os.environ | {"PREFECT_HOME": str(project.folder.parent / "new")}, project.config()
    runs = [subprocess.Popen([*GOLDRUN, "run", config], cwd=project.folder, env=env) for _ in range(4)]
    assert [run.wait(600) for run in runs] == [0] * 4
    assert len(list(project.folder.glob(".goldrun/reports/*/report.html"))) == 4


@pytest.mark.slow
@pytest.mark.usefixtures("server_url")
def test_a_run_with_its_own_server_reaches_only_loopback_and_loses_no_task(project, unshare):
    trace, home = project.folder.parent / "trace", Path(os.environ["PREFECT_HOME"])
    # None of the switches that this process inherited, and a proxy that would get any request that was not bypassed.
    env = {name: os.environ[name] for name in ("PATH", "PREFECT_HOME", "GOLDRUN_LOCKS")}
    env |= {"HOME": str(project.folder), "MARK": str(project.folder), "http_proxy": "http://127.0.0.2:9"}
    strace = [need("strace"), "-f", "--seccomp-bpf", "-o", trace, "-e", "trace=connect,sendto,sendmsg,sendmmsg"]
    with_loopback = [*unshare, "-n", "sh", "-c", f'{need("busybox")} ip link set lo up && exec "$@"', "sh"]
    config = project.config(sweep={"app.runtime": ["onnxruntime", "openvino"]})
    done = subprocess.run(
        [*with_loopback, *strace, *GOLDRUN, "run", config], cwd=project.folder, env=env, capture_output=True, text=True
    )
    assert (done.returncode, "Flow run" in done.stdout + done.stderr) == (0, False), done.stderr
    peers = set(re.findall(r'sin6?_port=htons\((\d+)\).*?"([^"]+)"', trace.read_text()))
    assert [address for _, address in peers] == ["127.0.0.1"]
    assert not marked_processes(f"MARK={project.folder}")
    (report,) = (project.folder / ".goldrun" / "reports").iterdir()
    query = "select state_type from task_run where start_time >= (select start_time from flow_run where name = ?)"
    with sqlite3.connect(home / "prefect.db") as database:
        states = database.execute(query, [report.name]).fetchall()
    assert (len(states) >= 18, set(states)) == (True, {("COMPLETED",)})
