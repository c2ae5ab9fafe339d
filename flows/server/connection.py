"""Connects to the user's Prefect server or, without one, runs a real one on loopback for as long as it is needed.

Prefect's own ephemeral server would not do: it loses task states at exit, races on its first migration and
outlives a killed client.
"""

import logging
import os
import select
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from subprocess import Popen
from typing import Any

import certifi
import httpx
from prefect.client.orchestration import get_client
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker, PrefectConsoleHandler
from prefect.settings import (
    PREFECT_API_SSL_CERT_FILE,
    PREFECT_API_URL,
    PREFECT_CLIENT_MAX_RETRIES,
    get_current_settings,
    temporary_settings,
)

from goldrun.flows.server.boot import (
    FOR_ONE_RUN,
    START_LOCK,
    URL_FILE,
    Boot,
    Meanwhile,
    booting,
    prefect_home,
    served_url,
)
from goldrun.flows.server.kept import ask_to_end, idle_minutes, may_keep, url_of, using_kept_server
from goldrun.schemas.errors import ServerError
from goldrun.system.collector import resume_after_imports
from goldrun.system.locks import host_work, locked
from goldrun.system.outputs import replacing
from goldrun.system.progress import log
from goldrun.tasks._stage import started_task_runs

NO_SHARED_SERVER = "No Prefect server is running. Start `goldrun serve`, or set PREFECT_API_URL."
_START_S = 300
_DRAIN_S = 15
_KEPT_ANSWER_S = 10

#: With leases in memory, a restart would leave every device that was in use locked for ever.
_FOR_SERVING = {"PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE": "prefect.server.concurrency.lease_storage.filesystem"}


@contextmanager
def _console_logs(*, show: bool) -> Iterator[None]:
    """Hides Prefect's logs from the terminal. They still reach the server."""
    consoles = [handler for handler in logging.getLogger().handlers if isinstance(handler, PrefectConsoleHandler)]
    levels = {handler: handler.level for handler in (*consoles, *logging.getLogger("prefect._internal").handlers)}
    for handler in () if show else levels:
        handler.setLevel(logging.CRITICAL + 1)
    try:
        yield
    finally:
        for handler, level in levels.items():
            handler.setLevel(level)


def _wait_until_healthy(boot: Boot, log_file: Path) -> None:
    # The socket is already listening, so this one request waits until the server answers or dies.
    try:
        httpx.get(f"{boot.url}/health", timeout=_START_S, trust_env=False, verify=False).raise_for_status()
    except httpx.HTTPError as error:
        cause = next((line for line in reversed(boot.log().splitlines()) if "Error" in line), str(error))
        raise ServerError(
            f"The Prefect server did not start: {cause[:300]}\nIts log is {log_file}. "
            "If its database is at fault, set PREFECT_HOME to a new folder."
        ) from error


def _send_queued() -> None:
    EventsWorker.drain_all(timeout=_DRAIN_S)
    APILogWorker.drain_all(timeout=_DRAIN_S)


def _drain(task_runs: list[str]) -> None:
    """Waits until the server has recorded the task runs' final states, which it would lose if it stopped now."""
    _send_queued()
    final = {"id": {"any_": task_runs}, "state": {"type": {"any_": ["COMPLETED", "FAILED", "CRASHED"]}}}
    deadline = time.monotonic() + _DRAIN_S
    with get_client(sync_client=True) as client:
        while time.monotonic() < deadline:
            if client.request("POST", "/task_runs/count", json={"task_runs": final}).json() == len(task_runs):
                return
            time.sleep(0.1)


def _home() -> Path:
    (home := get_current_settings().home).mkdir(parents=True, exist_ok=True)
    return home


def _import_flows() -> None:
    import goldrun.flows.run  # noqa: F401

    resume_after_imports()


def _start(boot: Boot, log_file: Path, meanwhile: Meanwhile | None = None) -> None:
    """Lets the server open its database, and waits for it to answer."""
    log.info("starting a Prefect server")
    boot.release()
    _import_flows()
    if meanwhile:
        with suppress(ConnectionError), socket.create_connection(("127.0.0.1", boot.port)) as question:
            question.sendall(b"GET /api/health HTTP/1.0\r\n\r\n")
            meanwhile(lambda: bool(select.select([question], [], [], 0)[0]))
    with host_work():
        _wait_until_healthy(boot, log_file)
    # From now on it does bookkeeping only, and should give way to anything that is being timed.
    with suppress(OSError):
        os.setpriority(os.PRIO_PGRP, boot.process.pid, 19)


def _one_certificate() -> Path:
    """Each of Prefect's clients loads all trusted certificates, in 30 ms, even for plain HTTP. It insists on one."""
    if not (path := _home() / "goldrun-unused.pem").exists():
        first, end, _ = certifi.contents().partition("-----END CERTIFICATE-----")
        with replacing(path) as partial:
            partial.write_text(f"{first}{end}\n")
    return path


def _use_server(stack: ExitStack, url: str, *, comes_back: bool = True) -> None:
    """Makes one of goldrun's own servers the current one. Each request to a dead one would wait a minute for it."""
    stack.enter_context(_bypassing_proxies())
    own: dict[Any, Any] = {PREFECT_API_URL: url, PREFECT_API_SSL_CERT_FILE: str(_one_certificate())}
    stack.enter_context(temporary_settings(own if comes_back else own | {PREFECT_CLIENT_MAX_RETRIES: 2}))


def _join_kept_server(stack: ExitStack) -> bool:
    if not (record := stack.enter_context(using_kept_server(prefect_home()))):
        return False
    try:
        httpx.get(f"{url_of(record)}/health", timeout=_KEPT_ANSWER_S, trust_env=False, verify=False).raise_for_status()
    except httpx.HTTPError:
        ask_to_end(record)  # It ends if it ever wakes up, and no other run waits for it.
        return False
    _use_server(stack, url_of(record), comes_back=False)
    stack.callback(_send_queued)
    return True


def _keep(boot: Boot) -> None:
    boot.keep(prefect_home())
    log.info(
        "The Prefect server stays for %g idle minutes, to speed up the next runs. `goldrun serve --stop` ends it.",
        idle_minutes(),
        extra={"lasting": True},
    )


@contextmanager
def _own_server(log_file: Path, boot: Boot | None, meanwhile: Meanwhile | None) -> Iterator[None]:
    def keep_log() -> None:
        with suppress(OSError):
            log_file.write_text(server.log(), "utf-8")

    with ExitStack() as stack:
        if not boot and _join_kept_server(stack):
            yield
            return
        server = boot or stack.enter_context(booting(FOR_ONE_RUN, home=_home(), can_stay=may_keep()))
        stack.callback(keep_log)
        _start(server, log_file, meanwhile)
        _use_server(stack, server.url, comes_back=False)
        if server.can_stay:
            _keep(server)
            stack.callback(_send_queued)
        task_runs = stack.enter_context(started_task_runs())
        try:
            yield
        finally:
            if not server.stays and server.process.poll() is None:
                with suppress(httpx.HTTPError):
                    _drain(task_runs[-500:])


@contextmanager
def _bypassing_proxies() -> Iterator[None]:
    """Exempts loopback from the user's HTTP proxy, which could not reach it."""
    before = os.environ.get("no_proxy")
    os.environ["no_proxy"] = ",".join(filter(None, (before or os.environ.get("NO_PROXY"), "127.0.0.1")))
    try:
        yield
    finally:
        del os.environ["no_proxy"]
        os.environ.update({} if before is None else {"no_proxy": before})


def _join_server(stack: ExitStack) -> str | None:
    """Connects to the configured server, or else the one that `goldrun serve` runs. Returns its address, if any."""
    if not (url := get_current_settings().api.url) and (url := served_url(get_current_settings().home)):
        _use_server(stack, url)
    if url:
        with get_client(sync_client=True) as client:
            if error := client.api_healthcheck():
                raise ServerError(
                    f"The Prefect server at {url} does not answer: {error}. "
                    "Start it, or take PREFECT_API_URL out of your environment and your Prefect profile, so that "
                    "goldrun runs its own."
                )
    return url


@contextmanager
def prefect_server(
    log_file: Path, boot: Boot | None, *, show_logs: bool, meanwhile: Meanwhile | None = None
) -> Iterator[bool]:
    """Provides a server for the flows called inside it, and yields whether other processes share that server."""
    with ExitStack() as stack:
        stack.enter_context(_console_logs(show=show_logs))
        if not (url := _join_server(stack)):
            stack.enter_context(_own_server(log_file, boot, meanwhile))
        _import_flows()
        yield bool(url)


@contextmanager
def shared_server() -> Iterator[str]:
    """Yields the address of a server that outlasts this process, or raises ServerError if there is none."""
    with ExitStack() as stack:
        if not (url := _join_server(stack)):
            raise ServerError(NO_SHARED_SERVER)
        yield url


@contextmanager
def lasting_server(log_file: Path, port: int, *, show_logs: bool) -> Iterator[tuple[str, Popen[bytes] | None]]:
    """Joins a server or starts one with every service and the UI, which other commands then find."""
    with ExitStack() as stack:
        stack.enter_context(_console_logs(show=show_logs))
        if url := _join_server(stack):
            yield url, None
            return
        settings = _FOR_SERVING | {"PREFECT_SERVER_UI_STATIC_DIRECTORY": str(_home() / "goldrun-ui")}
        url_file = _home() / URL_FILE
        _start(boot := stack.enter_context(booting(settings, home=_home(), port=port, log=log_file)), log_file)
        _use_server(stack, boot.url)
        with locked(_home() / START_LOCK, "Prefect's database"):
            if other := served_url(_home()):
                raise ServerError(f"Another `goldrun serve` has just started at {other}. Run this again to join it.")
            url_file.write_text(boot.url)
            stack.enter_context(locked(url_file.with_suffix(".lock"), "this PREFECT_HOME's server", wait_s=5))
        yield boot.url, boot.process
