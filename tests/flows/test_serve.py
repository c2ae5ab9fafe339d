"""One `goldrun serve` with a server of its own, which every other command here must find by itself."""

import os
import re
import signal
from contextlib import ExitStack

import httpx
import pyarrow.parquet as pq
import pytest

from goldrun.system.process import supervised
from tests.project import GOLDRUN, MLP, WEIGHTS, wait_until


def reports(project, name):
    rows = (
        row
        for path in sorted(project.store.root.glob("reports/*/cases.parquet"))
        for row in pq.read_table(path).to_pylist()
    )
    return [row for row in rows if row["name"] == name]


@pytest.mark.slow
@pytest.mark.usefixtures("server_url")  # For a copy of its database.
def test_a_schedule_fires_an_event_validates_and_a_worker_takes_its_devices_case(project, tmp_path):
    def config(name, **keys):
        return project.config(name=name, profile={"dump_samples": 0}, **keys).rename(project.folder / f"{name}.yaml")

    def start(*arguments):
        output = (tmp_path / arguments[0]).open("wb")
        with output:
            return stack.enter_context(
                supervised(
                    [*GOLDRUN, *arguments],
                    cwd=project.folder,
                    env=os.environ | project.env,
                    stdout=output,
                    stderr=output,
                )
            )

    def flow_runs(name):
        return httpx.post(f"{url}/api/flow_runs/filter", json={"flows": {"name": {"any_": [name]}}}).json()

    project.model(name="own.onnx")
    nightly = config("nightly", app={"model": "own.onnx"}, schedule={"cron": "* * * * *", "timezone": "Asia/Tokyo"})
    changing = config("changing", validation={"budget_s": 0.01})
    pooled = config("pooled", executor="workers", devices={"a": {"kind": "local"}, "b": {"kind": "local", "wait_s": 1}})
    assert project.cli("notify", changing).returncode == 3

    with ExitStack() as stack:
        server = start("serve", nightly, changing, "--store", "store", "--port", "0", "--watch")

        def address():
            assert server.poll() is None, (tmp_path / "serve").read_text()
            return re.search(r"Serving at (\S+)\. ", (tmp_path / "serve").read_text())

        url = wait_until(address, 240)[1]
        assert "<html" in httpx.get(url, follow_redirects=True).text
        start("worker", "--device", "a")
        project.model(MLP, WEIGHTS | {"b1": WEIGHTS["b1"] + 1})
        wait_until(lambda: any(run["state_type"] != "SCHEDULED" for run in flow_runs("goldrun-nightly")), 120)
        (scheduled,) = httpx.post(
            f"{url}/api/deployments/filter", json={"flows": {"name": {"any_": ["goldrun-nightly"]}}}
        ).json()
        httpx.post(f"{url}/api/deployments/{scheduled['id']}/pause_deployment").raise_for_status()

        done = project.cli("run", pooled, "--store", "store")
        assert (done.returncode, "starting a Prefect server" in done.stderr) == (3, False)
        assert [(row["device"], row["status"]) for row in reports(project, "pooled")] == [
            ("a", "passed"),
            ("b", "error"),
        ]
        assert "goldrun worker --pool goldrun --device b" in done.stdout
        assert {run["work_queue_name"] for run in flow_runs("goldrun-case") if run["state_type"] == "COMPLETED"} >= {
            "a"
        }

        night = wait_until(lambda: reports(project, "nightly"), 120)[0]
        assert (night["status"], night["history"]) == ("passed", "too_short")
        site = re.search(r"The dashboard is at (http://\S+)", (tmp_path / "serve").read_text())[1]
        wait_until(lambda: all(name in httpx.get(site).text for name in ("nightly", "pooled")))
        (watched,) = wait_until(lambda: reports(project, "changing"), 120)
        assert (watched["status"], "against the baseline's" in watched["reason"]) == ("failed", True)

        # A model that failed is no baseline, so the first one is still known as good.
        assert project.cli("notify", changing, "--model", "own.onnx").returncode == 0
        wait_until(lambda: "Unchanged" in [run["state_name"] for run in flow_runs("goldrun-validate")], 120)
        server.send_signal(signal.SIGTERM)
        assert server.wait(60) == 0
        with pytest.raises(httpx.ConnectError):
            httpx.get(url)
