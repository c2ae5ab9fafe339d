"""Holds a device against other hosts, through a concurrency limit of one on the Prefect server that they share.

These are Prefect's leases, taken through its client. Its `concurrency()` block never tells which lease it holds, so a
killed holder's could not be freed at once, and it runs unprotected if the limit was deactivated.
"""

import hashlib
import json
import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from uuid import UUID

import httpx
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.actions import GlobalConcurrencyLimitCreate, VariableCreate
from prefect.exceptions import ObjectNotFound, PrefectException

from goldrun.schemas.errors import ServerError
from goldrun.system.locks import across_hosts, holder_name, occupation, waited_too_long
from goldrun.system.progress import log
from goldrun.system.stopping import current_stop

#: This is the shortest lease that Prefect allows. A killed holder keeps the device for at most about this long.
_LEASE_S = 60
_RENEW_S = 15
_POLL_S = 0.5
_SERVER_ERRORS = (httpx.HTTPError, PrefectException)


def _process_table() -> str | None:
    """Returns a text that is equal for processes that can see each other's ids, or None on a system without /proc."""
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text() + str(Path("/proc/self/ns/pid").readlink())
    return None


def _limit_name(identity: str) -> str:
    return f"goldrun-device-{hashlib.sha256(identity.encode()).hexdigest()[:16]}"


def _holder(client: SyncPrefectClient, name: str) -> dict[str, Any]:
    variable = client.read_variable_by_name(name)
    holder: dict[str, Any] = json.loads(str(variable.value)) if variable else {}
    return holder


def lease_holder(identity: str) -> str | None:
    """Names who holds the device through the server, if anyone does."""
    name = _limit_name(identity)
    try:
        with get_client(sync_client=True) as client:
            is_held = client.read_global_concurrency_limit_by_name(name).active_slots
            return _holder(client, name).get("name", "another host") if is_held else None
    except ObjectNotFound:
        return None
    except _SERVER_ERRORS as error:
        raise ServerError(f"The Prefect server did not tell who holds the devices: {error}") from error


def _try_lease(client: SyncPrefectClient, name: str) -> UUID | None:
    try:
        answer = client.increment_concurrency_slots_with_lease([name], 1, "concurrency", _LEASE_S).json()
    except httpx.HTTPStatusError as error:
        if error.response.status_code != httpx.codes.LOCKED:
            raise
        return None
    if not answer["limits"]:
        raise ServerError(f"The concurrency limit {name}, which locks a device, is inactive. Activate or delete it.")
    return UUID(answer["lease_id"])


def _acquire(client: SyncPrefectClient, name: str, what: str, wait_s: float) -> UUID:
    with suppress(*_SERVER_ERRORS):  # It is usually there already.
        client.create_global_concurrency_limit(GlobalConcurrencyLimitCreate(name=name, limit=1))
    deadline, announced = time.monotonic() + wait_s, False
    while not (lease := _try_lease(client, name)):
        holder = _holder(client, name)
        if (table := holder.get("table")) and table == _process_table() and not Path(f"/proc/{holder['pid']}").exists():
            client.release_concurrency_slots_with_lease(UUID(holder["lease"]))
            if lease := _try_lease(client, name):
                break
        if time.monotonic() >= deadline:
            raise waited_too_long(wait_s, what, holder.get("name", "another host"))
        if not announced:
            log.info("waiting for %s, which %s has", what, holder.get("name", "another host"))
        announced = True
        current_stop.get().check()
        time.sleep(_POLL_S)
    return lease


def _record_holder(client: SyncPrefectClient, name: str, lease: UUID) -> None:
    own = {"name": holder_name(), "table": _process_table(), "pid": os.getpid(), "lease": str(lease)}
    with suppress(*_SERVER_ERRORS):
        client.delete_variable_by_name(name)
    client.create_variable(VariableCreate(name=name, value=json.dumps(own)))


@contextmanager
def device_lease(identity: str, what: str, wait_s: float) -> Iterator[None]:
    name = _limit_name(identity)
    done, lapsed = threading.Event(), threading.Event()

    def renew(renewed_at: float) -> None:
        while not done.wait(_RENEW_S):
            if time.time() - renewed_at > _LEASE_S:
                lapsed.set()
            with suppress(*_SERVER_ERRORS):
                client.renew_concurrency_lease(lease, _LEASE_S)
                renewed_at = time.time()

    def release() -> None:
        done.set()
        with suppress(*_SERVER_ERRORS):  # Then it runs out.
            client.release_concurrency_slots_with_lease(lease)

    with ExitStack() as stack:
        try:
            client = stack.enter_context(get_client(sync_client=True))
            lease, acquired_at = _acquire(client, name, what, wait_s), time.time()
            stack.callback(release)
            _record_holder(client, name, lease)
        except _SERVER_ERRORS as error:
            raise ServerError(f"The Prefect server did not lock {what}: {error}") from error
        threading.Thread(target=renew, args=(acquired_at,), daemon=True).start()
        yield
    if lapsed.is_set():
        raise ServerError(f"The lock on {what} could not be renewed, so another host may have used it meanwhile.")


@contextmanager
def sharing_devices(doing: str, *, through_server: bool) -> Iterator[None]:
    """Sets how devices are locked inside it. `doing` describes the work to whoever waits for one of them."""
    tokens = occupation.set(doing), across_hosts.set(device_lease if through_server else None)
    try:
        yield
    finally:
        occupation.reset(tokens[0])
        across_hosts.reset(tokens[1])
