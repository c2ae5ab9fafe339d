"""Sums up the nightlies of a served zoo that were due at one time, once the last of them has its verdict."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.objects import FlowRun

from goldrun.flows import nightly as served_flows
from goldrun.flows.server.deployments import read_deployments
from goldrun.flows.server.lost_runs import scheduled_for
from goldrun.flows.server.notices import post_zoo
from goldrun.flows.server.serve_memory import ServeMemory, ServeSettings
from goldrun.report.zoo import headline_of, sum_up
from goldrun.schemas.errors import EXIT_INFRASTRUCTURE
from goldrun.schemas.zoos import Member, Zoo
from goldrun.store.layout import Store, new_run_id
from goldrun.system.locks import host_work
from goldrun.system.progress import log

#: After this long, a night is summed up without the configs that have no verdict yet.
_LONGEST_NIGHT = timedelta(hours=12)


def _runs_due(client: SyncPrefectClient, name: str, due: datetime) -> Iterator[FlowRun]:
    if nightly := read_deployments(client, name).get(served_flows.nightly.name):
        yield from scheduled_for(client, nightly.id, due)


def _members(
    client: SyncPrefectClient, store: Store, served: Mapping[str, ServeSettings], due: datetime
) -> list[Member] | None:
    """Returns None while a nightly that was due then may still bring a verdict."""
    members = []
    for name, each in served.items():
        memory = ServeMemory(store, each.config)
        # The server is asked first, since a nightly leaves its member before it ends.
        run = None if due in memory.nights() else next(_runs_due(client, name, due), None)
        if member := memory.nights().get(due):
            members.append(member)
        elif run and run.state:
            if not run.state.is_final() and datetime.now(UTC) - due < _LONGEST_NIGHT:
                return None
            problem = f"Its nightly left no verdict, and is {run.state.name}. {run.state.message or ''}".strip()
            members.append(Member(each.config, each.name, EXIT_INFRASTRUCTURE, problem=problem, notify=each.notify))
    return members


def sum_up_nights(
    client: SyncPrefectClient, store: Store, served: Mapping[str, ServeSettings], left_out: Sequence[Member]
) -> None:
    """`served` goes by the deployments' names. The configs that were `left_out` at the start are in every summary."""
    memories = [ServeMemory(store, each.config) for each in served.values()]
    for due in sorted({due for memory in memories for due in memory.nights()}):
        if (members := _members(client, store, served, due)) is not None:
            with host_work():
                summary = sum_up(store, Zoo(new_run_id(), due.isoformat(), (*members, *left_out)))
            log.info("%s. Summary: %s", headline_of(summary.entries), summary.folder, extra={"lasting": True})
            post_zoo(summary)
            for member in members:
                if member == (memory := ServeMemory(store, member.config)).nights().get(due):
                    memory.forget_night(due)
