"""Several configs in one `run`, `check` or `serve`."""

import json
import threading
from datetime import UTC, datetime, timedelta
from uuid import uuid4
from xml.etree import ElementTree

import pytest
import yaml
from prefect.client.orchestration import get_client
from prefect.flow_engine import run_flow
from prefect.states import Crashed, Pending

from goldrun.flows import nightly, zoo
from goldrun.flows.server import outbox, served_config
from goldrun.flows.server.deployments import deployments_for
from goldrun.flows.server.served_zoo import ServedZoo
from goldrun.schemas.config.folders import find_configs
from goldrun.schemas.errors import ConfigError
from goldrun.store.runs import run_ids
from tests.flows.test_served_config import far_from_now, plan, runs_of
from tests.listener import listening
from tests.project import QUICK


@pytest.fixture
def chat(monkeypatch):
    with listening(monkeypatch) as listener:
        yield listener


def write_zoo(project, suffix="", **shared):
    """One config passes, one fails a gate, one has no model, and one is no YAML."""
    project.model()
    base = {"app": {"kind": "onnx", "model": "../model.onnx"}, "dims": {"N": 1}, "notify": {"url_env": "HOOK"}}
    project.write("zoo/lab.yaml", yaml.safe_dump(base | {"profile": QUICK | {"dump_samples": 0}} | shared))
    own = {"sound": "", "slow": "gates: {latency_p50_ms: 0}", "lost": "app: {model: absent.onnx}", "cut": "app: ["}
    for name, text in own.items():
        project.write(f"zoo/{name}.yaml", f"name: {name}{suffix}\nextends: lab.yaml\n{text}")


@pytest.mark.slow
def test_a_folder_has_one_summary_one_junit_file_and_one_notification(served, chat):
    write_zoo(served)
    done = served.call("run", "zoo", "--store", "store", "--out", "public")
    assert (done.exit_code, len(run_ids(served.store))) == (1, 2)
    assert "4 configs: 1 failed, 2 did not run, 1 passed" in done.stdout
    root = ElementTree.parse(served.folder / "public" / "junit.xml").getroot()
    assert [root.get(key) for key in ("tests", "failures", "errors")] == ["4", "1", "2"]
    kinds = {suite.get("name"): [each.tag for each in suite[0] if each.tag != "system-out"] for suite in root}
    assert kinds == {"slow": ["failure"], "cut.yaml": ["error"], "lost": ["error"], "sound": []}
    (text,) = chat.posts
    assert text.startswith("4 configs: 1 failed, 2 did not run, 1 passed\n")
    for told in (text, done.stdout, (served.folder / "public" / "summary.md").read_text()):
        assert all(words in told for words in ("slow, host: ", "absent.onnx does not exist", "not valid YAML"))

    served.write("public/junit.xml", "mine")
    refused = served.call("run", "zoo", "--store", "store", "--out", "public")
    assert (refused.exit_code, "in the way" in refused.stderr, len(run_ids(served.store))) == (2, True, 2)


@pytest.mark.slow
def test_an_interrupted_zoo_keeps_its_finished_runs_and_a_passing_one_posts_nothing(served, chat, monkeypatch):
    write_zoo(served)
    command = "run", "zoo/sound.yaml", "zoo/slow.yaml", "--set", "gates.latency_p50_ms=null", "--store", "store"
    assert served.call(*command, "--resume").exit_code == 2
    run_member = zoo._run_member

    def interrupted(store, loaded, path, **options):
        if path.stem == "slow":
            raise KeyboardInterrupt
        return run_member(store, loaded, path, **options)

    with monkeypatch.context() as patch:
        patch.setattr(zoo, "_run_member", interrupted)
        assert served.call(*command).exit_code == 130
    (first,) = run_ids(served.store)
    found = json.loads(served.call(*command, "--resume", "--json").stdout)
    assert [each["run"]["run_id"] for each in found["configs"]] == run_ids(served.store)
    assert (found["exit_code"], found["configs"][0]["run"]["run_id"], chat.posts) == (0, first, [])


def test_check_reports_every_config(project):
    write_zoo(project)
    done = project.call("check", "zoo", "--store", "store")
    assert (done.exit_code, done.stdout.splitlines()[-1]) == (2, "Valid configs: 2 of 4.")
    found = json.loads(project.call("check", "zoo/sound.yaml", "zoo/lost.yaml", "--json").stdout)["configs"]
    assert [(each["exit_code"], len(each["cases"])) for each in found] == [(0, 1), (2, 0)]


def test_configs_run_side_by_side_unless_they_share_hardware():
    needs, busy, together, results = (
        {"a": {"x"}, "b": {"x", "y"}, "c": {"z"}, "d": {"y"}},
        set(),
        threading.Barrier(3),
        [],
    )

    def work(name):
        assert not busy & needs[name]
        busy.update(needs[name])
        if name != "b":
            together.wait(30)
        busy.difference_update(needs[name])
        return name

    zoo.share_hardware(needs, work, results.append)
    assert (sorted(results), results.index("b") > results.index("d")) == (list("abcd"), True)


def serve(project, client):
    project.store.create()
    served = ServedZoo(find_configs([str(project.folder / "zoo")]).paths, project.store, watch=False, is_zoo=True)
    served.connect(client)
    for deployment in (
        d for each in served.configs for d in deployments_for(each.settings, project.store.root, in_zoo=True)
    ):
        deployment.apply()
    return served


@pytest.mark.slow
def test_a_served_night_is_posted_once_when_its_last_nightly_has_ended(served, chat):
    write_zoo(served, suffix := uuid4().hex, schedule=far_from_now())
    served.write("zoo/third.yaml", f"name: third{suffix}\nextends: lab.yaml")
    with get_client(sync_client=True) as client:
        configs, now = serve(served, client), datetime.now(UTC)
        configs.outbox.flush(at_once=True)
        assert [text.splitlines()[0] for text in chat.posts] == [f"cut.yaml, lost{suffix}: not served"]
        for each in configs.configs:
            plan(client, each, now, now + timedelta(days=1))
        *others, last = (runs_of(client, each, nightly.nightly)[0] for each in configs.configs)
        for run in others:
            run.state = client.set_flow_run_state(run.id, Pending(), force=True).state  # Or it waits for its time.
            run_flow(nightly.nightly, flow_run=run, parameters=run.parameters, return_type="state")
            configs.sum_up_nights(client)
        assert (len(chat.posts), len(run_ids(served.store))) == (1, 2)
        client.set_flow_run_state(last.id, Crashed(message="Out of memory."), force=True)
        for _ in range(2):
            configs.sum_up_nights(client)
    _, night = chat.posts
    assert (night.splitlines()[0], "Out of memory" in night) == ("5 configs: 1 failed, 3 did not run, 1 passed", True)
    (junit,) = served.store.root.glob("zoos/*/junit.xml")
    assert len(ElementTree.parse(junit).getroot()) == 5


def test_a_broken_base_is_one_message_and_a_copied_config_does_not_take_the_name(served, chat, monkeypatch):
    for module, wait in ((served_config, "_SETTLE_S"), (outbox, "_GATHER_S"), (outbox, "POST_AGAIN_S")):
        monkeypatch.setattr(module, wait, 0)
    write_zoo(served, suffix := uuid4().hex)
    with get_client(sync_client=True) as client:
        serve(served, client)
        served.write("zoo/copy.yaml", (served.folder / "zoo" / "sound.yaml").read_text())
        configs = serve(served, client)
    assert [each.path.stem for each in configs.configs] == ["slow", "sound"]
    served.write("zoo/lab.yaml", "app: [")
    for chat.status in (500, 200, 200):
        for each in configs.configs:
            each.follow_config()
        configs.outbox.flush()
    (text,) = chat.saying("cannot be used")
    assert (text.startswith(f"slow{suffix}, sound{suffix}: its config"), text.count("lab.yaml")) == (True, 1)
    assert len(chat.saying("has the same name as")) == 1


def test_serve_refuses_a_zoo_of_which_nothing_can_be_served(project):
    with pytest.raises(ConfigError, match="not valid YAML"):
        ServedZoo([project.write("net.yaml", "name: [")], project.store, watch=False, is_zoo=True)
