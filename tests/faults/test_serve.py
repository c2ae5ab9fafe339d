"""`goldrun serve` with a part of it killed, or with its config broken."""

import os
import re
import signal
import subprocess
import time
from contextlib import ExitStack, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from uuid import uuid4

import httpx
import pytest

from goldrun.flows.server.serve_memory import ServeMemory
from goldrun.store.layout import Store
from tests.listener import ADDRESSES, listening
from tests.prefect_server import PrefectServer
from tests.project import GOLDRUN, MLP, WEIGHTS, marked_processes, wait_until

pytestmark = pytest.mark.long
SLOW = {"runs": 1_000_000, "warmup": 1_000_000, "dump_samples": 0}


class Lab:
    """The project's folder is the store, as with `--store .`."""

    def __init__(self, project, chat, stack):
        self.project, self.chat, self._stack = project, chat, stack
        self.name, self.output = f"n{uuid4().hex}", project.folder.parent / "output"
        self.began = datetime.now(UTC).isoformat()

    def config(self, **keys):
        keys = ADDRESSES | {"notify": {"url_env": "HOOK", "when": ["passed", "failed", "error"]}} | keys
        return self.project.config(
            name=self.name, devices={"host": {"kind": "local", "env": {"MARK": self.name}}}, **keys
        )

    def serve(self, *flags):
        """It is not supervised, which would clear away what this test looks for."""
        command = [*GOLDRUN, "serve", "net.yaml", "--store", ".", "--port", "0", *flags]
        env = os.environ | self.project.env | {"MARK": self.name}
        with self.output.open("wb") as output:
            process = subprocess.Popen(command, cwd=self.project.folder, env=env, stdout=output, stderr=output)
        self._stack.enter_context(process)
        self._stack.callback(process.kill)

        def address():
            assert process.poll() is None, self.output.read_text()
            return re.search(r"Serving at (\S+)\. ", self.output.read_text())

        self.url = f"{wait_until(address, 300)[1]}/api"
        return process

    def ask(self, path, **body):
        return httpx.post(f"{self.url}{path}", json=body, timeout=120).raise_for_status().json()

    def states(self, flow):
        runs = self.ask(
            "/flow_runs/filter", flows={"name": {"any_": [flow]}}, deployments={"name": {"any_": [self.name]}}
        )
        return [run["state_name"] for run in runs if run["state_type"] != "SCHEDULED"]

    def start_sweep(self):
        sweep = httpx.get(f"{self.url}/deployments/name/goldrun-sweep/{self.name}", timeout=120).json()
        self.ask(f"/deployments/{sweep['id']}/create_flow_run")

    def processes(self, words=""):
        found = []
        for pid in marked_processes(f"MARK={self.name}"):
            with suppress(OSError):
                if words in Path(f"/proc/{pid}/cmdline").read_text():
                    found.append(int(pid))
        return found

    def wait_for_timing(self):
        def app_runs():
            """Only the app works in a folder other than the project's."""
            with suppress(OSError):
                return any(Path(f"/proc/{pid}/cwd").readlink() != self.project.folder for pid in self.processes())

        wait_until(lambda: "Task run 'deploy" in self.output.read_text() and app_runs(), 180)

    def wait_for_post(self, words):
        return wait_until(lambda: self.chat.saying(words), 180, (words, self.chat.posts))


@pytest.fixture
def lab(project, monkeypatch, server_url):  # The server is there for a copy of its database.
    with ExitStack() as stack:
        yield Lab(project, stack.enter_context(listening(monkeypatch)), stack)


@pytest.mark.parametrize("has_own_server", [True, False])
def test_a_killed_serve_leaves_nothing_and_its_restart_reports_what_was_lost(lab, server_url, has_own_server):
    if not has_own_server:
        lab.project.env["PREFECT_API_URL"] = server_url
    foreign = [lab.project.write(name, "mine") for name in ("prefect-server.log", f"models/{lab.name}/v1/model.onnx")]
    config = lab.config(schedule=f"0 {(datetime.now(UTC).hour + 12) % 24} * * *", profile=SLOW)
    serve = lab.serve()
    wait_until(lambda: lab.chat.beats > 1)
    assert "Another `goldrun serve`" in lab.project.cli("serve", config, "--store", ".").stderr
    lab.start_sweep()
    if has_own_server:
        lab.wait_for_timing()
    else:  # The flow run's process has only just started.
        wait_until(lambda: lab.processes("prefect.engine"), 120)
    serve.kill()
    wait_until(lambda: not lab.processes(), 5)
    assert lab.chat.posts == []

    memory = ServeMemory(Store(lab.project.folder), config)
    memory.set_checked_until(datetime.now(UTC) - timedelta(days=11))
    serve = lab.serve()
    lab.wait_for_post(": 1 crashed, 11 missed")
    assert (lab.states("goldrun-sweep"), lab.states("goldrun-nightly")) == (["Crashed"], ["Missed"] * 11)
    if has_own_server:
        assert (
            lab.ask(
                "/flow_runs/count",
                flow_runs={"state": {"type": {"any_": ["RUNNING"]}}, "start_time": {"after_": lab.began}},
            )
            == 0
        )
    serve.terminate()
    assert serve.wait(90) == 0
    assert (len(lab.chat.posts), list(lab.project.folder.glob("reports/*"))) == (1, [])
    assert [path.read_text() for path in foreign] == ["mine", "mine"]
    assert not re.search("s3cr3t|Traceback", lab.output.read_text())


def test_a_killed_flow_run_and_one_that_a_stop_cuts_short_are_posted(lab, server_url):
    lab.project.env["PREFECT_API_URL"] = server_url
    lab.config(profile=SLOW)
    serve = lab.serve()
    lab.start_sweep()
    lab.wait_for_timing()
    os.kill(lab.processes("prefect.engine")[0], signal.SIGKILL)
    lab.wait_for_post(": 1 crashed")
    lab.start_sweep()
    wait_until(lambda: "Running" in lab.states("goldrun-sweep"), 120)
    serve.terminate()
    assert serve.wait(90) == 0
    assert len(lab.chat.posts) == 2
    assert re.search(": 1 (cancelled|crashed)\n", lab.chat.posts[1])
    wait_until(lambda: not lab.processes(), 5)


@pytest.mark.parametrize(("part", "words"), [("server.main", "server has died"), ("runner_process", "runner ended")])
def test_a_dead_server_or_runner_is_posted(lab, part, words):
    lab.config()
    serve = lab.serve()
    os.kill(lab.processes(part)[0], signal.SIGKILL)
    assert serve.wait(90) == 3
    assert len(lab.chat.saying(words)) == 1
    wait_until(lambda: not lab.processes(), 5)


def test_the_users_server_dying_stops_the_heartbeat_and_is_posted(lab, request):
    (server := PrefectServer.start(request.addfinalizer)).wait()
    lab.project.env["PREFECT_API_URL"] = server.url
    lab.config()
    lab.serve()
    wait_until(lambda: lab.chat.beats)
    os.killpg(server.pid, signal.SIGKILL)
    time.sleep(20)
    beats = lab.chat.beats
    lab.wait_for_post(f"{server.url} does not answer")
    assert lab.chat.beats == beats


def test_a_model_that_arrives_while_the_config_is_gone_is_validated_later_and_space_is_freed(lab):
    config = lab.config(validation={"budget_s": 0.01}, profile={"dump_samples": 0}, gc={"keep_runs": 0})
    (old := Store(lab.project.folder).artifacts("20200101T000000000-0000")).mkdir(parents=True)
    (old / "y.npy").write_text("1234")
    (lab.project.folder / "reports" / old.name).mkdir(parents=True)  # Only a run's own artifacts are freed.
    lab.serve("--watch")
    wait_until(lambda: not old.exists())
    moved = config.rename(config.with_name("elsewhere.yaml"))
    lab.wait_for_post("its config cannot be used")
    lab.project.model(MLP, WEIGHTS | {"b1": WEIGHTS["b1"] + 1})
    lab.wait_for_post("did not run")
    moved.rename(config)
    assert "against the baseline's" in lab.wait_for_post(": 1 failed")[0]
