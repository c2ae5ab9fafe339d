"""What the Prefect server records of a real run: its subflows, the edges between its tasks, and its retries."""

import dataclasses
import pickle
import sys
from pathlib import PurePath

import httpx
import pytest
from pydantic import BaseModel

from tests.boards import Link
from tests.faults.watched import at_each_stage
from tests.project import wait_until

#: Each stage with those that it follows. An edge that a longer path implies is left out.
#: A device's task holds its cases.
RUN = {"resolve": set(), "device": {"resolve"}, "case": {"device"}, "publish": {"device"}}
CASE = {
    "inputs": set(),
    "golden": {"inputs"},
    "build": {"inputs"},
    "trial": {"build"},
    "compare": {"trial", "golden"},
    "diagnose": {"compare"},
}
TRIAL = {
    "deploy": set(),
    "profile-timing": {"deploy"},
    "profile-operators": {"profile-timing"},
    "profile-dumps": {"profile-timing"},
    "convert": {"profile-operators", "profile-dumps"},
}


class Record:
    """Reads one run from the server."""

    def __init__(self, url, run):
        self.url = url
        (self.run,) = self.query("flow_runs", flow_runs={"name": {"any_": [run.run_id]}})

    def query(self, what, **filters):
        return httpx.post(f"{self.url}/{what}/filter", json=filters).json()

    def subflows(self, parent):
        return self.query(
            "flow_runs", flow_runs={"parent_flow_run_id": {"any_": [parent["id"]]}}, sort="START_TIME_ASC"
        )

    def tasks(self, flow_run, count):
        """Tasks reach the server as events, a little after they have ended."""

        def recorded():
            found = self.query("task_runs", flow_runs={"id": {"any_": [flow_run["id"]]}})
            return (
                len(found) >= count and all(each["state_type"] in ("COMPLETED", "FAILED") for each in found) and found
            )

        return wait_until(recorded)

    def edges(self, flow_run, count):
        """Returns the graph that the UI draws, without the edges that longer paths imply."""
        names = {each["id"]: each["name"].rpartition("-")[0] for each in self.tasks(flow_run, count)}
        nodes = httpx.get(f"{self.url}/flow_runs/{flow_run['id']}/graph-v2").json()["nodes"]
        names |= {id_: node["label"].split()[0].removeprefix("goldrun-") for id_, node in nodes if id_ not in names}
        parents = {
            names[id_]: {names[each["id"]] for each in (*node["parents"], *node["encapsulating"])}
            for id_, node in nodes
        }

        def ancestors(name):
            return {older for parent in parents[name] for older in (parent, *ancestors(parent))}

        return {name: own - {older for each in own for older in ancestors(each)} for name, own in parents.items()}


def test_the_servers_record_of_a_run_is_the_designs_graph(served, server_url):
    record = Record(server_url, served.run(profile={"operator_runs": 1}))
    (case,) = record.subflows(record.run)
    (trial,) = record.subflows(case)
    assert record.edges(record.run, len(RUN)) == RUN
    assert record.edges(case, len(CASE)) == CASE
    assert record.edges(trial, len(TRIAL)) == TRIAL


def test_goldens_are_made_while_the_build_is(served, tmp_path):
    """The build waits for the reference program, which waits for the build."""
    meet = f"touch {tmp_path}/%s; until [ -e {tmp_path}/%s ]; do sleep 0.05; done"
    served.write("app/app.sh", copy := 'cp "$GOLDRUN_INPUTS/x.npy" "$GOLDRUN_OUTPUTS/y.npy"')
    app = {"kind": "native", "sources": "app", "run": "sh app.sh", "build_timeout_s": 30}
    run = served.run(
        app=app | {"build": ["sh", "-c", meet % ("build", "golden")]},
        golden={"run": ["sh", "-c", f"{meet % ('golden', 'build')}; {copy}"], "timeout_s": 30},
        inputs={"x": "float32 [2]"},
    )
    assert run.passed, run.cases[0].reason


def test_an_export_runs_inside_the_resolve_task(served):
    stages, export = [], {"export": ["cp", "model.onnx", "{output}"]}
    with at_each_stage(stages.append):
        assert served.run(app={"model": export}).passed
    assert stages.index("resolve") < stages.index("exporting:") < stages.index("inputs")


@pytest.mark.slow
def test_a_lost_link_is_a_retry_that_the_server_records(served, server_url, sshd):
    link, stages = Link(sshd.port), []

    def cut_once(stage):
        if stage == "profile-timing" and stage not in stages:
            link.budget = link.bytes + 2000
        stages.append(stage)

    with at_each_stage(cut_once):
        run = served.run(devices={"board": sshd.device(link.port, python=sys.executable)}, profile={"dump_samples": 0})
    link.close()
    assert (run.passed, run.cases[0].notes[-1]) == (
        True,
        "The link to the device 'board' was lost, and a step took 2 tries.",
    )
    record = Record(server_url, run)
    (trial,) = record.subflows(record.subflows(record.run)[0])
    tasks = record.tasks(trial, 4)
    assert {each["state_name"] for each in tasks} == {"Completed"}
    (timing,) = (each for each in tasks if each["name"].startswith("profile-timing"))
    states = httpx.get(f"{server_url}/task_run_states/", params={"task_run_id": timing["id"]}).json()
    assert (timing["run_count"], "AwaitingRetry" in [state["name"] for state in states]) == (2, True)


def assert_frozen_data(value):
    if isinstance(value, BaseModel):
        assert value.model_config["frozen"]
    elif dataclasses.is_dataclass(value):
        assert value.__dataclass_params__.frozen, type(value)
        assert_frozen_data(vars(value))
    elif isinstance(value, dict | tuple | list):
        for each in value.values() if isinstance(value, dict) else value:
            assert_frozen_data(each)
    else:
        assert isinstance(value, str | bytes | int | float | PurePath | None), type(value)


@pytest.mark.slow
def test_every_loop_is_made_of_trials_whose_tasks_get_only_frozen_records(served, server_url):
    from prefect.runtime import task_run

    given = []
    served.model(name="old.onnx")
    with at_each_stage(lambda _: given.append(task_run.parameters)):
        run = served.run(
            samples=2,
            profile={"dump_samples": 2, "dump_budget_mb": 200 / 2**20},
            validation={"baseline": "old.onnx", "budget_s": 0.01},
        )
    assert (run.passed, sum(map(bool, given)) > 20) == (True, True)
    assert_frozen_data(given)
    assert pickle.loads(pickle.dumps(given)) == given
    record = Record(server_url, run)
    assert [each["name"] for each in record.subflows(record.subflows(record.run)[0])] == [
        "measure",
        "batch",
        "batch",
        "baseline",
    ]
