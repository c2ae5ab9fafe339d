"""Finds the served runs that gave no verdict, and records them in Prefect as missed, crashed or cancelled.

Prefect's database is the list of what is still to be posted: a run gets a tag once it has been.
"""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from itertools import takewhile
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from cronsim import CronSim
from prefect import State
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.schedules import CronSchedule
from prefect.context import FlowRunContext
from prefect.states import Cancelled, Crashed

NOT_SERVED = "goldrun serve was not running"
_POSTED = "goldrun-posted"
_MISSED = "Missed"
_UNDER_WAY = ["PENDING", "RUNNING", "CANCELLING"]
#: Each missed time costs a request, so only this many of the latest get a flow run of their own.
_MOST_RECORDED = 50
_TOLERATED_DELAY = timedelta(minutes=15)


def _read_runs(client: SyncPrefectClient, **conditions: Any) -> list[FlowRun]:
    runs: list[FlowRun] = []
    while page := client.read_flow_runs(flow_run_filter=FlowRunFilter(**conditions), offset=len(runs)):
        runs += page
    return runs


def _missed(time: datetime, why: str) -> State[Any]:
    return Cancelled(name=_MISSED, message=f"The run of {time.astimezone(UTC):%Y-%m-%d %H:%M} UTC was missed: {why}.")


def skip_overdue(client: SyncPrefectClient, nightly: UUID, now: datetime) -> datetime:
    """Marks the schedule's waiting runs as missed, or they would all start at once. Returns the first one's time."""
    waiting = {"state": {"type": {"any_": ["SCHEDULED"]}}, "next_scheduled_start_time": {"before_": now}}
    first = now
    for run in _read_runs(client, deployment_id={"any_": [nightly]}, **waiting):
        if run.auto_scheduled and (due := run.expected_start_time):
            client.set_flow_run_state(run.id, _missed(due, NOT_SERVED), force=True)
            first = min(first, due)
    return first


def _scheduled_times(nightly: DeploymentResponse, since: datetime, until: datetime) -> Iterator[datetime]:
    for each in nightly.schedules:
        if each.active and isinstance(each.schedule, CronSchedule):
            start = datetime.fromtimestamp(since.timestamp(), ZoneInfo(each.schedule.timezone or "UTC"))
            times = CronSim(each.schedule.cron, start)
            yield from takewhile(lambda time: time <= until, times)


def _clock_change(time: datetime) -> timedelta:
    """Returns how far the clocks change near that time. Prefect may then put a run at the other reading."""
    before, after = (time + timedelta(hours=hours) for hours in (-3, 3))
    return abs((after.utcoffset() or timedelta()) - (before.utcoffset() or timedelta()))


def record_unscheduled(
    client: SyncPrefectClient, nightly: DeploymentResponse, since: datetime, until: datetime, why: str
) -> None:
    """Adds a missed run for each of the schedule's times that has none. Prefect plans only a few runs ahead."""
    if not (times := sorted(_scheduled_times(nightly, since, until))):
        return
    window = {"after_": since - timedelta(hours=2), "before_": until + timedelta(hours=2)}
    runs = _read_runs(client, deployment_id={"any_": [nightly.id]}, expected_start_time=window)
    planned = [run.expected_start_time for run in runs if run.expected_start_time and run.auto_scheduled]
    times = [time for time in times if not any(abs(time - each) <= _clock_change(time) for each in planned)]
    recorded = times[-_MOST_RECORDED:]
    for time in recorded:
        state = _missed(time, why)
        if time == recorded[0] and len(times) > len(recorded):
            state.message = f"{state.message} So were {len(times) - len(recorded)} before it."
        name = f"missed-{time.astimezone(UTC):%Y%m%dT%H%M}"
        client.create_flow_run_from_deployment(
            nightly.id, state=state, name=name, idempotency_key=f"{nightly.id} {name}"
        )


def scheduled_for(client: SyncPrefectClient, nightly: UUID, due: datetime) -> list[FlowRun]:
    runs = _read_runs(client, deployment_id={"any_": [nightly]}, expected_start_time={"after_": due, "before_": due})
    return [run for run in runs if run.auto_scheduled]


def time_due() -> datetime | None:
    """Returns the time for which a schedule planned the current flow run, or None if somebody started that."""
    context = FlowRunContext.get()
    run = context.flow_run if context else None
    return run.expected_start_time if run and run.auto_scheduled else None


def missed_if_overtaken() -> State[Any] | None:
    """Returns a final state for the current flow run if it is so late that a later one is due, as after a suspend."""
    context, due, now = FlowRunContext.get(), time_due(), datetime.now(UTC)
    if not (context and (run := context.flow_run) and due) or now - due < _TOLERATED_DELAY:
        return None
    with get_client(sync_client=True) as client:
        window = {"after_": due + timedelta(seconds=1), "before_": now}
        later = _read_runs(client, deployment_id={"any_": [run.deployment_id]}, expected_start_time=window)
    return _missed(due, "the next was due before it could start") if any(r.auto_scheduled for r in later) else None


def close_abandoned(client: SyncPrefectClient, deployments: Sequence[UUID]) -> None:
    """Marks the runs that Prefect takes to be under way as crashed. No runner may be serving the deployments."""
    for run in _read_runs(client, deployment_id={"any_": deployments}, state={"type": {"any_": _UNDER_WAY}}):
        client.set_flow_run_state(run.id, Crashed(message="goldrun serve ended while it ran."), force=True)


def unposted(client: SyncPrefectClient, deployments: Sequence[UUID]) -> list[FlowRun]:
    """Returns the runs that ended without a verdict and so could not post one, the oldest first."""
    ended = {"deployment_id": {"any_": deployments}, "state": {"type": {"any_": ["CRASHED", "CANCELLED"]}}}
    runs = [run for run in _read_runs(client, **ended) if _POSTED not in run.tags]
    return sorted(runs, key=lambda run: run.expected_start_time or datetime.now(UTC))


def close_subflows(client: SyncPrefectClient, runs: Sequence[FlowRun]) -> None:
    """Ends the subflows of runs that have ended, which a killed process leaves running in Prefect's UI."""
    while runs:
        parents = {"any_": [run.id for run in runs]}
        runs = _read_runs(client, parent_flow_run_id=parents, state={"type": {"any_": ["SCHEDULED", *_UNDER_WAY]}})
        for run in runs:
            client.set_flow_run_state(run.id, Crashed(message="Its parent flow run has ended."), force=True)


def mark_posted(client: SyncPrefectClient, runs: Sequence[FlowRun]) -> None:
    for run in runs:
        client.update_flow_run(run.id, tags=[*run.tags, _POSTED])
