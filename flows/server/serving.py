"""Serves configs as deployments and keeps watch over them, and announces that a model has changed."""

import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from subprocess import Popen
from typing import NoReturn

from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.settings import PREFECT_CLIENT_MAX_RETRIES, get_current_settings, temporary_settings

from goldrun.flows import nightly as served_flows
from goldrun.flows.server.connection import lasting_server, shared_server
from goldrun.flows.server.dashboard import serving_dashboard
from goldrun.flows.server.deployments import emit_model_changed
from goldrun.flows.server.runner_process import running_deployments
from goldrun.flows.server.serve_memory import all_settings
from goldrun.flows.server.served_config import ServedConfig
from goldrun.flows.server.served_zoo import ServedZoo
from goldrun.schemas.config.cases import expand_cases, load_document
from goldrun.schemas.errors import ConfigError, InputError, ServerError, explain
from goldrun.store.gc import collect_garbage
from goldrun.store.layout import Store, slug
from goldrun.system.locks import host_work
from goldrun.system.progress import log

_ASK_SERVER_S = 15
#: A server that is restarted is back within this time, so nothing is posted before it has passed.
_OUTAGE_S = 60
_OUTAGE = "goldrun serve cannot use its server or its store"
_GC_S = 3600
_LAST_PORT = 65535


def _deployment_name(config: str, served: Mapping[str, str]) -> str:
    """Finds a config that is broken or gone by its path, so that its model can wait for it to be mended."""
    try:
        return slug(expand_cases(load_document(config))[0].config.name)
    except ConfigError as error:
        for name, path in served.items():
            if Path(path).resolve() == Path(config).expanduser().resolve():
                log.warning("%s\nThe model will be validated once that is mended.", error)
                return name
        raise


def announce(config: str | None, model: str, baseline: str) -> list[str]:
    """Announces one config's model, or all that are served. Returns the deployments that it starts."""
    with ExitStack() as stack:
        try:
            url = stack.enter_context(shared_server())
        except ServerError:
            if config:
                _deployment_name(config, {})  # A mistake in the config is named first.
            raise
        client = stack.enter_context(get_client(sync_client=True))
        asked = {"flows": {"name": {"any_": [served_flows.validate.name]}}}
        served = {
            each["name"]: each["parameters"].get("config", "")
            for each in client.request("POST", "/deployments/filter", json=asked).json()
            if not each["paused"]
        }
        name = _deployment_name(config, served) if config else None
        if not (names := [each for each in served if name in (None, each)]):
            raise ServerError(f"Nothing at {url} validates {name or 'a model'}. Start `goldrun serve CONFIG` first.")
        if len(names) > 1 and (model or baseline):
            raise InputError(f"Name the CONFIG that the model is for. These are served: {', '.join(names)}.")
        for each in names:
            emit_model_changed(client, each, model, baseline)
    return names


def free_space(store: Store) -> str | None:
    """Frees what none of the store's served configs wants to keep. Returns why it could not run, or else None."""
    remembered = all_settings(store)
    limits = [settings.gc for settings in remembered.values() if settings and settings.gc]
    if not limits:
        return None
    for folder, settings in remembered.items():
        if not (settings and settings.gc):
            return (
                f"{settings.config if settings else 'Another config'} shares the store and keeps everything. "
                f"Serve it with a `gc` section or, if it is no longer served, delete {folder}."
            )
    with host_work():
        days, runs = max(each.keep_days for each in limits), max(each.keep_runs for each in limits)
        freed = collect_garbage(store, days, runs, dry_run=False)
    if freed.bytes:
        log.info("freed %.1f MB", freed.bytes / 2**20, extra={"lasting": True})
    return None


def _keep_freeing_space(store: Store, served: Sequence[ServedConfig]) -> NoReturn:
    while True:
        try:
            problem = free_space(store)
        except Exception as error:
            problem = explain(error)
        for each in served:
            each.post_once("no space is being freed", problem if each.settings.gc else None)
        time.sleep(_GC_S)


def _sum_up_nights(zoo: ServedZoo, client: SyncPrefectClient) -> None:
    try:
        zoo.sum_up_nights(client)
    except Exception as error:
        problem: str | None = explain(error)
    else:
        problem = None
    for each in zoo.configs:
        each.post_once("the night could not be summed up", problem)


def _keep_watch(zoo: ServedZoo, client: SyncPrefectClient, check_alive: Callable[[], None]) -> NoReturn:
    """Looks after the configs every second. A config's heartbeat is sent only while all else succeeds for it."""
    served, next_night = zoo.configs, 0.0
    next_asking = dict.fromkeys(served, 0.0)
    failing_since: dict[ServedConfig, float] = {}
    while True:
        check_alive()
        for each in served:
            try:
                each.follow_config()
                each.follow_model(client)
                if each in failing_since or time.monotonic() >= next_asking[each]:
                    each.post_lost_runs(client)
                    each.check_schedule(client)
                    next_asking[each] = time.monotonic() + _ASK_SERVER_S
            except Exception as error:
                if time.monotonic() - failing_since.setdefault(each, time.monotonic()) >= _OUTAGE_S:
                    each.post_once(_OUTAGE, explain(error))
            else:
                failing_since.pop(each, None)
                each.post_once(_OUTAGE, None)
                each.send_heartbeat()
        if time.monotonic() >= next_night:
            _sum_up_nights(zoo, client)
            next_night = time.monotonic() + _ASK_SERVER_S
        zoo.outbox.flush()
        time.sleep(1)


def _describe(served: ServedConfig, *, watch: bool) -> Iterator[str]:
    settings, name = served.settings, slug(served.name)
    if when := settings.schedule:
        yield f"{served_flows.nightly.name}/{name}: at {when.cron} ({when.timezone})"
    if settings.has_one_model:
        watched = f", and when {settings.model_file} changes" if watch and settings.model_file else ""
        yield f"{served_flows.validate.name}/{name}: on `goldrun notify`{watched}"
    yield f"{served_flows.sweep.name}/{name}: on demand"


def _run(zoo: ServedZoo, store: Store, port: int, *, watch: bool, prefect_logs: bool) -> None:
    served, log_file = zoo.configs, get_current_settings().home / "goldrun-serve.log"

    def check_alive(server: Popen[bytes] | None, runner: Popen[bytes]) -> None:
        if server and server.poll() is not None:
            raise ServerError(f"The Prefect server has died. Its log is {log_file}.")
        if runner.poll() is not None:
            if client.api_healthcheck():
                raise ServerError(f"The Prefect server at {url} does not answer. Start it, then `goldrun serve`.")
            raise ServerError(f"Prefect's runner ended with status {runner.returncode}. --prefect-logs shows its log.")

    with ExitStack() as stack:
        url, server = stack.enter_context(lasting_server(log_file, port, show_logs=prefect_logs))
        # With Prefect's own retries, each request to a dead server would hold up the watch for a minute.
        stack.enter_context(temporary_settings({PREFECT_CLIENT_MAX_RETRIES: 1}))
        client = stack.enter_context(get_client(sync_client=True))
        zoo.connect(client)
        dashboard = stack.enter_context(serving_dashboard(store, port + 1 if 0 < port < _LAST_PORT else 0))
        try:
            settings = [each.settings for each in served]
            with running_deployments(url, settings, store.root, show_logs=prefect_logs, in_zoo=zoo.is_zoo) as runner:
                lines = [line for each in served for line in _describe(each, watch=watch)]
                started = f"Serving at {url.removesuffix('/api')}. Ctrl-C stops it."
                for line in (*lines, started, f"The dashboard is at {dashboard}"):
                    log.info("%s", line, extra={"lasting": True})
                threading.Thread(target=_keep_freeing_space, args=(store, served), daemon=True).start()
                _keep_watch(zoo, client, lambda: check_alive(server, runner))
        finally:
            for each in served:
                with suppress(Exception):  # Without a server, the next start does it.
                    each.close_open_runs(client)
                    each.pause(client)
                    each.post_lost_runs(client)
            zoo.outbox.flush(at_once=True)


def serve(configs: Sequence[Path], store: Store, port: int, *, watch: bool, prefect_logs: bool, is_zoo: bool) -> None:
    """Serves the configs until Ctrl-C or SIGTERM. An error that ends it is posted for each of them."""
    store.create()
    zoo = ServedZoo([config.absolute() for config in configs], store, watch=watch, is_zoo=is_zoo)
    if watch and not any(each.settings.model_file for each in zoo.configs):
        raise InputError("There is nothing to watch: that needs a config whose cases share one model file.")
    with ExitStack() as stack:
        zoo.lock(stack)
        stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler))
        try:
            with suppress(KeyboardInterrupt):
                _run(zoo, store, port, watch=watch, prefect_logs=prefect_logs)
        except Exception as error:
            for each in zoo.configs:
                each.post("goldrun serve has stopped", [explain(error)])
            zoo.outbox.flush(at_once=True)
            raise
