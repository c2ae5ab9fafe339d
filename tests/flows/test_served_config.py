"""What `serve` does for a config, step by step and on a real server. tests/faults/test_serve.py runs the command."""

import shutil
from datetime import UTC, datetime, timedelta
from uuid import uuid4

import pytest
from prefect import flow
from prefect.blocks.notifications import CustomWebhookNotificationBlock
from prefect.client.orchestration import get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.flow_engine import run_flow
from prefect.states import Running

from goldrun.flows import nightly as uses
from goldrun.flows.server import lost_runs, served_config
from goldrun.flows.server.deployments import deployments_for, read_deployments
from goldrun.flows.server.serve_memory import ServeMemory
from goldrun.flows.server.served_config import ServedConfig
from goldrun.flows.server.serving import free_space
from goldrun.history.last_good import LastGoodModels
from goldrun.schemas.errors import ConfigError
from tests.listener import ADDRESSES, listening
from tests.project import MLP, WEIGHTS

DAY = timedelta(days=1)


@pytest.fixture
def chat(monkeypatch):
    monkeypatch.setattr(served_config, "_SETTLE_S", 0)
    with listening(monkeypatch) as listener:
        yield listener


@pytest.fixture
def client(served):
    with get_client(sync_client=True) as client:
        yield client


def start(project, path=None, **keys):
    """Does what `serve` does before its runner polls. Each config has its own name, as the server is shared."""
    project.store.create()
    keys = {"name": f"n{uuid4().hex}", "profile": {"dump_samples": 0}, **ADDRESSES, **keys}
    config = ServedConfig(path or project.config(**keys), project.store, watch=True)
    config.connect()
    with get_client(sync_client=True) as client:
        config.close_open_runs(client)
    for deployment in deployments_for(config.settings, project.store.root):
        deployment.apply()
    return config


def runs_of(client, config, kind):
    deployment = read_deployments(client, config.name)[kind.name]
    return client.read_flow_runs(flow_run_filter=FlowRunFilter(deployment_id={"any_": [deployment.id]}))


def plan(client, config, since, until):
    """Has the server plan the runs of that time, as its scheduler would have."""
    nightly = read_deployments(client, config.name)[uses.nightly.name]
    window = {
        "start_time": since.isoformat(),
        "end_time": until.isoformat(),
        "min_time": (until - since).total_seconds(),
    }
    client.request("POST", "/deployments/{id}/schedule", path_params={"id": nightly.id}, json=window | {"min_runs": 1})


def far_from_now():
    return f"0 {(datetime.now(UTC).hour + 12) % 24} * * *"


@pytest.mark.parametrize("damage", ["name: [", None, "notify: {url_env: UNSET}"], ids=["yaml", "moved", "address"])
def test_a_broken_config_is_posted_even_after_a_restart_and_its_model_waits(served, client, chat, damage):
    config = start(served)
    whole, store = config.path.read_text(), str(served.store.root)
    config.path.unlink()
    if damage:
        config.path.write_text(whole.replace("notify:\n  url_env: HOOK", damage))
    for _ in range(2):
        config.follow_config()
    assert len(chat.saying("its config cannot be used")) == 1
    config = start(served, config.path)
    assert len(chat.saying("its config cannot be used")) == 2
    if damage and "UNSET" in damage:
        return

    new = served.model(MLP, WEIGHTS | {"b1": -WEIGHTS["b1"]}, "new.onnx")
    assert served.call("notify", "net.yaml", "--model", new).exit_code == 0
    assert uses.nightly.fn(str(config.path), store).is_failed()
    assert uses.validate.fn(str(config.path), store, str(new)).is_failed()
    assert len(chat.saying("did not run")) == 2
    config.follow_model(client)
    assert runs_of(client, config, uses.validate) == []
    config.path.write_text(whole)
    for _ in range(2):
        config.follow_config()
        config.follow_model(client)
    assert [run.parameters["model"] for run in runs_of(client, config, uses.validate)] == [str(new)]
    assert not any(b"s3cr3t" in path.read_bytes() for path in served.store.root.rglob("*") if path.is_file())


def test_a_broken_config_that_was_never_served_is_refused(project):
    with pytest.raises(ConfigError):
        ServedConfig(project.write("net.yaml", "name: ["), project.store, watch=False)


@pytest.mark.parametrize("remembers", [True, False], ids=["own", "registered by the release"])
def test_eleven_missed_nights_are_skipped_and_posted_once(served, client, chat, remembers):
    config, now = start(served, schedule=far_from_now()), datetime.now(UTC)
    plan(client, config, now - 11 * DAY, now - 8 * DAY)
    assert [run.state_name for run in runs_of(client, config, uses.nightly)] == ["Scheduled"] * 3
    memory = ServeMemory(served.store, config.path)
    memory.set_checked_until(now - 11 * DAY)
    if not remembers:
        shutil.rmtree(memory.folder)
    for chat.status in (500, 200, 200):
        start(served, config.path).post_lost_runs(client)
    assert [run.state_name for run in runs_of(client, config, uses.nightly)] == ["Missed"] * 11
    assert [text.splitlines()[0] for text in chat.posts] == [f"{config.name}: 11 missed"]


@pytest.mark.parametrize("day", ["2024-03-31", "2024-10-27"])
def test_a_night_on_which_the_clocks_change_is_not_taken_for_missed(served, client, chat, day):
    config = start(served, schedule={"cron": "30 2 * * *", "timezone": "Europe/Berlin"})
    noon = datetime.fromisoformat(f"{day}T12:00Z")
    plan(client, config, noon - 2 * DAY, noon + DAY)
    nightly = read_deployments(client, config.name)[uses.nightly.name]
    lost_runs.record_unscheduled(client, nightly, noon - 2 * DAY, noon + 2 * DAY, "why")
    assert [run.state_name for run in runs_of(client, config, uses.nightly)].count("Missed") == 1


def test_a_night_that_the_server_never_planned_is_missed_unless_it_was_paused(served, client, chat):
    config = start(served, schedule=far_from_now())
    for days in (1, 3):
        ServeMemory(served.store, config.path).set_checked_until(datetime.now(UTC) - days * DAY)
        config.check_schedule(client)
        config.post_lost_runs(client)
        config.pause(client)
    assert len(chat.posts) == len(chat.saying(": 1 missed")) == 1


def test_a_late_night_gives_way_to_the_next(served, client, chat):
    config, now = start(served, schedule=far_from_now()), datetime.now(UTC)
    plan(client, config, now - 2 * DAY, now)
    config.path.unlink()
    for run in runs_of(client, config, uses.nightly):
        run_flow(uses.nightly, flow_run=run, return_type="state")
    runs = sorted(runs_of(client, config, uses.nightly), key=lambda run: run.expected_start_time)
    assert [run.state_name for run in runs] == ["Missed", "Failed"]


def test_only_its_own_abandoned_runs_are_closed_and_a_block_needs_no_server_later(served, client, chat):
    others = client.create_flow_run(flow(lambda: None, name="not-ours"), state=Running())
    CustomWebhookNotificationBlock(name="n", url=chat.url, json_data={"text": "{{body}}"}).save("own", overwrite=True)
    config = start(served, notify={"block": "custom-webhook/own"})
    sweep = read_deployments(client, config.name)[uses.sweep.name]
    ours = client.create_flow_run_from_deployment(sweep.id, state=Running())
    config = start(served, config.path)
    CustomWebhookNotificationBlock.delete("own")
    config.post_lost_runs(client)
    assert [client.read_flow_run(run.id).state_name for run in (ours, others)] == ["Crashed", "Running"]
    assert len(chat.saying("goldrun serve ended while it ran")) == 1


def test_a_model_that_stays_unreadable_is_posted_and_a_failed_heartbeat_hides_its_address(
    served, client, chat, monkeypatch
):
    warnings, config = [], start(served)
    monkeypatch.setattr(served_config, "_UNREADABLE_MODEL_S", 0)
    monkeypatch.setattr(served_config.log, "warning", lambda text, *values: warnings.append(text % values))
    served.write("model.onnx", "cut")
    for _ in range(3):
        config.follow_model(client)
    assert len(chat.posts) == len(chat.saying("is not an ONNX model")) == 1
    chat.status = 500
    config.send_heartbeat()
    assert (chat.beats, warnings[-1]) == (1, "The heartbeat did not reach $MONITOR: status 500.")


def test_a_model_that_passes_only_by_a_waiver_does_not_become_the_last_good_one(served, chat):
    config = start(served, waivers=[{"reason": "known", "until": "2999-01-01"}], validation={"budget_s": 0.01})
    models = LastGoodModels(served.store, config.name)
    first = models.good.read_bytes()
    served.model(MLP, WEIGHTS | {"b1": WEIGHTS["b1"] + 1})
    state = uses.validate.fn(str(config.path), str(served.store.root))
    assert (state.is_completed(), "1 waived" in state.message, models.good.read_bytes()) == (True, True, first)


def test_gc_keeps_what_any_config_of_the_store_keeps(project):
    def serve(name, **keys):
        path = project.config(name=name, **keys).rename(project.folder / f"{name}.yaml")
        ServedConfig(path, project.store, watch=False).connect()

    def ages():
        return [age for age, folder in folders.items() if folder.exists()]

    project.store.create()
    now = datetime.now(UTC)
    folders = {age: project.store.artifacts(f"{now - age * DAY:%Y%m%dT%H%M%S}000-0000") for age in (1, 5, 9, 20, 40)}
    for folder in folders.values():
        folder.mkdir()
        (folder / "plan.json").write_text("[]")
    serve("a", gc={"keep_days": 0, "keep_runs": 3})
    serve("b")
    assert ("b.yaml shares the store" in free_space(project.store), ages()) == (True, [1, 5, 9, 20, 40])
    serve("b", gc={"keep_days": 30, "keep_runs": 0})
    assert (free_space(project.store), ages()) == (None, [1, 5, 9, 20])
    serve("b", gc={"keep_days": 2, "keep_runs": 0})
    assert (free_space(project.store), ages()) == (None, [1, 5, 9])
