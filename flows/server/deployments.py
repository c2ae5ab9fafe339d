"""Describes a served config's deployments, and the event that starts a validation."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from prefect import Flow
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.responses import DeploymentResponse
from prefect.deployments.runner import RunnerDeployment
from prefect.events import DeploymentEventTrigger, Event
from prefect.exceptions import ObjectNotFound
from prefect.schedules import Cron
from prefect.types.entrypoint import EntrypointType

from goldrun.flows import nightly as served_flows
from goldrun.flows.server.serve_memory import ServeSettings
from goldrun.store.layout import slug

MODEL_CHANGED = "goldrun.model.changed"


def _resource(name: str) -> dict[str, str]:
    return {"prefect.resource.id": f"goldrun.model.{name}"}


def emit_model_changed(client: SyncPrefectClient, name: str, model: str = "", baseline: str = "") -> None:
    """Sends the event directly. Prefect's queue of events would not say if the server never got it."""
    event = Event(event=MODEL_CHANGED, resource=_resource(name), payload={"model": model, "baseline": baseline})
    client.request("POST", "/events", json=[event.model_dump(mode="json")])


def deployments_for(settings: ServeSettings, store: Path, *, in_zoo: bool = False) -> Iterator[RunnerDeployment]:
    name = slug(settings.name)

    def deployment(flow: Flow[Any, Any], more: dict[str, Any] | None = None, **options: Any) -> RunnerDeployment:
        parameters = {"config": str(settings.config), "store": str(store), **(more or {})}
        return RunnerDeployment.from_flow(
            flow, name, parameters=parameters, entrypoint_type=EntrypointType.MODULE_PATH, **options
        )

    if when := settings.schedule:
        yield deployment(served_flows.nightly, {"in_zoo": in_zoo}, schedules=[Cron(when.cron, timezone=when.timezone)])
    if settings.has_one_model:
        text = {
            key: {"__prefect_kind": "jinja", "template": f"{{{{ event.payload.{key} }}}}"}
            for key in ("model", "baseline")
        }
        trigger = DeploymentEventTrigger(expect={MODEL_CHANGED}, match=_resource(name), parameters=text)
        yield deployment(served_flows.validate, triggers=[trigger], paused=False)
    yield deployment(served_flows.sweep)


def read_deployments(client: SyncPrefectClient, name: str) -> dict[str, DeploymentResponse]:
    """Returns those of a config's deployments that the server has, by their flow's name."""
    found = {}
    for flow in (served_flows.nightly, served_flows.validate, served_flows.sweep):
        with suppress(ObjectNotFound):
            found[flow.name] = client.read_deployment_by_name(f"{flow.name}/{slug(name)}")
    return found
