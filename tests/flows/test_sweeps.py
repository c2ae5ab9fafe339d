"""Sweeps: side by side, interrupted, waived, published elsewhere and posted."""

import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pyarrow.parquet as pq
import pytest
from pyarrow import fs

import goldrun
from goldrun.flows.server.leases import device_lease
from goldrun.report.remote import copy_report
from goldrun.schemas.config.unattended import Publish
from goldrun.schemas.errors import DeviceError, GoldrunError
from goldrun.system.process import supervised
from tests.boards import free_port
from tests.project import GOLDRUN, is_running, table, wait_until

BRIEF = {"dump_samples": 0}


def board(name, **keys):
    """A device of its own, although it is this machine."""
    return {"kind": "local", "lock": name, **keys}


@pytest.mark.slow
def test_devices_run_side_by_side_and_an_interrupted_sweep_resumes(served, tmp_path):
    """Each device's set-up waits for the other's. Then `b` hangs, until the file `go` exists."""
    meet = f"touch {tmp_path}/%s; until [ -e {tmp_path}/%s ]; do sleep 0.1; done"
    hang = f"[ -e {tmp_path}/go ] || {{ echo $$ >{tmp_path}/pid; sleep 600; }}"
    devices = {
        "a": board("a", setup=meet % ("a", "b")),
        "b": board("b", setup=[meet % ("b", "a"), hang], teardown=f"touch {tmp_path}/left"),
    }
    config = served.config(devices=devices, profile=BRIEF)
    with subprocess.Popen(
        [*GOLDRUN, "run", config, "--store", "store"],
        cwd=served.folder,
        env=os.environ | served.env,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as process:
        try:
            (result,) = wait_until(lambda: list(served.store.root.glob("artifacts/*/a-*/result.json")), 120)
            wait_until((tmp_path / "pid").exists)
        finally:
            process.send_signal(signal.SIGINT)
    assert (process.returncode, is_running((tmp_path / "pid").read_text().strip())) == (130, False)
    assert ((tmp_path / "left").exists(), list(served.store.root.glob("reports/*"))) == (True, [])

    with pytest.raises(goldrun.InputError, match="differs from the interrupted"):
        goldrun.run(config, served.store.root, settings={"seed": 1}, resume=True)
    (tmp_path / "go").touch()
    before = result.read_bytes()
    run = goldrun.run(config, served.store.root, resume=True)
    assert (run.run_id, run.passed, len(run.cases), result.read_bytes()) == (result.parts[-3], True, 2, before)


def test_a_result_for_another_model_is_not_resumed(served):
    from goldrun.checks.fixing import FileFixer
    from goldrun.checks.resume import keeps_result

    run = served.run(profile=BRIEF)
    (checked,), result = served.check(profile=BRIEF), run.artifacts / run.cases[0].case_id / "result.json"
    with served.store.working_on(run.run_id):
        keeps_result(FileFixer(served.store, run.run_id).plan(checked.case))
        assert result.exists()
        served.model("g (float[N, 8] x) => (float[N, 8] y) { y = Neg(x) }")
        keeps_result(FileFixer(served.store, run.run_id).plan(checked.case))
        assert not result.exists()


def test_a_waiver_excuses_a_failure_until_its_day_and_says_when_it_can_go(served):
    def waiver(limit, until):
        return {"case": {"gates.latency_p50_ms": limit}, "reason": "slow board", "until": until}

    waivers = [waiver([0, 1e6], "2999-01-01"), waiver(1e-9, "2020-01-01")]
    run = served.run(sweep={"gates.latency_p50_ms": [0, 1e6, 1e-9]}, waivers=waivers, profile=BRIEF)
    rows = table(run, "cases")
    assert [(row["status"], row["waived"]) for row in rows] == [("failed", True), ("passed", False), ("failed", False)]
    assert [case.exit_code for case in run.cases] == [0, 0, 1]
    for row, words in zip(rows, ("holds until 2999-01-01", "started to pass", "expired on 2020-01-01"), strict=True):
        assert (words in row["notes"][-1], json.loads(row["waiver"])["reason"]) == (True, "slow board")


@pytest.mark.slow
def test_two_dask_workers_give_the_rows_that_threads_do(served, tmp_path):
    devices = {name: board(name, setup=f"echo $PPID >>{tmp_path}/{name}") for name in "ab"}
    devices["b"]["set"] = {"app.precision": "fp16"}
    runs = [served.run(devices=devices, executor=kind) for kind in ("threads", "dask")]
    threads, dask = ([row | {"run_id": None} for row in table(run, "tensors")] for run in runs)
    assert (len(threads), runs[1].passed) == (6, True)
    assert threads == dask
    here, elsewhere = zip(*(map(int, (tmp_path / name).read_text().split()) for name in "ab"), strict=True)
    assert (set(here), len({*elsewhere, os.getpid()})) == ({os.getpid()}, 3)


HOLDER = """import time
from goldrun.flows.server.leases import device_lease, sharing_devices
with sharing_devices("the nightly", through_server=True), device_lease(%r, "it", 5):
    print(flush=True)
    time.sleep(600)
"""


@pytest.mark.slow
def test_the_server_locks_a_device_names_its_holder_and_frees_it_when_that_is_killed(served):
    identity = str(served.folder)
    command = [sys.executable, "-c", HOLDER % identity]
    with supervised(command, env=os.environ | served.env, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"\n"
        # The holder took no lock on this machine, like one on another host.
        run = served.run(devices={"a": board(identity, wait_s=0.5)}, profile=BRIEF)
        assert (run.exit_code, f"process {holder.pid} on " in run.cases[0].reason) == (3, True)
        assert "(the nightly) has" in run.cases[0].reason
        config = served.config(devices={"a": board(identity), "b": board(f"{identity} too")})
        held, free = json.loads(served.cli("devices", config, "--json").stdout)
        assert (held["state"], "(the nightly)" in held["held_by"], free["state"]) == ("busy", True, "ready")
    holder.stdout.close()
    with device_lease(identity, "it", 0), pytest.raises(DeviceError, match=f"process {os.getpid()} "):
        device_lease(identity, "it", 0).__enter__()


BLOCK_HOLDER = """import time
from prefect.concurrency.sync import concurrency
with concurrency(%r, strict=True, lease_duration=60):
    print(flush=True)
    time.sleep(600)
"""


def test_what_prefects_concurrency_block_lacks_for_a_device(served):
    """If this fails, Prefect's own block may have become enough, and `device_lease` could use it."""
    from prefect.client.orchestration import get_client
    from prefect.client.schemas.actions import GlobalConcurrencyLimitCreate
    from prefect.concurrency.sync import concurrency

    with get_client(sync_client=True) as client:
        client.create_global_concurrency_limit(GlobalConcurrencyLimitCreate(name="block-held", limit=1))
        client.create_global_concurrency_limit(GlobalConcurrencyLimitCreate(name="block-off", limit=0, active=False))
    command = [sys.executable, "-c", BLOCK_HOLDER % "block-held"]
    with supervised(command, env=os.environ | served.env, stdout=subprocess.PIPE) as holder, holder.stdout:
        assert holder.stdout.readline() == b"\n"
    # Its holder is dead, yet it is still held, and nothing says by whom or under which lease.
    with pytest.raises(TimeoutError) as caught, concurrency("block-held", strict=True, timeout_seconds=1):
        pass
    assert str(holder.pid) not in str(caught.value)
    # A limit that somebody has deactivated lets everyone in, although the block is strict.
    with concurrency("block-off", strict=True, timeout_seconds=5) as lease:
        assert lease is None


@contextmanager
def webhook(status):
    posts = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append((self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
            self.send_response(status)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/s3cr3t", posts
        server.shutdown()


@pytest.mark.slow
def test_a_failure_is_posted_and_the_address_appears_nowhere(served):
    config = served.config(
        name="<!channel> {{name}}", gates={"latency_p50_ms": 0}, notify={"url_env": "HOOK"}, profile=BRIEF
    )
    with webhook(500) as (url, posts):
        done = served.cli("run", config, "--store", "store", "--prefect-logs", HOOK=url)
    ((path, body),) = posts
    assert (done.returncode, path, body["subject"]) == (1, "/s3cr3t", "&lt;!channel&gt; { {name}}: 1 failed")
    assert "host: latency_p50_ms is" in body["text"]
    assert "not posted to $HOOK: status 500" in done.stderr
    files = [path.read_bytes() for path in served.store.root.rglob("*") if path.is_file()]
    assert not any(b"s3cr3t" in each for each in (*files, done.stdout.encode(), done.stderr.encode()))


def test_a_saved_block_is_found_by_name_and_a_pass_is_not_posted(served):
    from prefect.blocks.notifications import CustomWebhookNotificationBlock

    from goldrun.flows.server.notices import post
    from goldrun.schemas.config.unattended import Notify

    with webhook(200) as (url, posts):
        block = CustomWebhookNotificationBlock(
            name="n", url="{{hook}}", json_data={"m": "{{body}}"}, secrets={"hook": url}
        )
        block.save("lab", overwrite=True)
        for outcome in ("passed", "error"):
            post(Notify(block="custom-webhook/lab"), outcome, outcome, ["{{hook}}"])
    assert posts == [("/s3cr3t", {"m": "error\n{ {hook}}"})]


@pytest.fixture
def s3(monkeypatch):
    from moto.server import ThreadedMotoServer

    for name, value in {"ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test", "EC2_METADATA_DISABLED": "true"}.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    server = ThreadedMotoServer("127.0.0.1", port := free_port(), verbose=False)
    server.start()
    options = {"endpoint_override": f"127.0.0.1:{port}", "scheme": "http", "region": "us-east-1"}
    (system := fs.S3FileSystem(allow_bucket_creation=True, **options)).create_dir("bucket")
    yield system, "&".join(f"{key}={value}" for key, value in options.items())
    server.stop()


@pytest.mark.slow
def test_reports_reach_s3_and_a_broken_upload_shows_no_case(served, s3):
    system, query = s3
    run = served.run(publish=f"s3://bucket/lab?{query}", profile=BRIEF)
    assert run.passed
    assert pq.read_table(f"bucket/lab/reports/{run.run_id}/cases.parquet", filesystem=system).equals(
        pq.read_table(run.report / "cases.parquet")
    )
    copy_report(run.report, Publish(path=served.folder / "share"))
    assert len(list((served.folder / "share" / "reports" / run.run_id).iterdir())) == len(list(run.report.iterdir()))

    (run.report / "zz.parquet").symlink_to("nowhere")
    for target in (Publish(url=f"s3://bucket/cut?{query}"), Publish(path=served.folder / "cut")):
        with pytest.raises(GoldrunError, match="did not reach"):
            copy_report(run.report, target)
    assert system.get_file_info(f"bucket/cut/reports/{run.run_id}/cases.parquet").type == fs.FileType.NotFound
    assert list((served.folder / "cut" / "reports").iterdir()) == []

    lost = served.run(publish=f"s3://absent/lab?{query}", profile=BRIEF)
    assert (lost.exit_code, lost.cases[0].status, lost.report.exists()) == (3, "passed", True)
