"""Runs several configs on one server: those that share a device in turn, and the others side by side."""

import contextvars
from collections.abc import Callable, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from goldrun.checks.resume import interrupted_run
from goldrun.flows.enclosing import as_flow
from goldrun.flows.lanes import hardware_of
from goldrun.flows.launch import ServerOpener, run_loaded
from goldrun.flows.server.notices import post_zoo
from goldrun.report.zoo import ZooSummary, headline_of, sum_up
from goldrun.schemas.config.folders import name_in
from goldrun.schemas.config.members import Loaded, notify_in
from goldrun.schemas.errors import EXIT_PASSED, GoldrunError, InputError, explain
from goldrun.schemas.zoos import Member, Zoo
from goldrun.store.journals import zoos_in
from goldrun.store.layout import Store, new_run_id
from goldrun.store.results import read_plan
from goldrun.system.locks import host_work
from goldrun.system.progress import log
from goldrun.system.stopping import passing_on_interruptions

_MOST_AT_ONCE = 8

Configs = Mapping[Path, Loaded | GoldrunError]
Key = TypeVar("Key")
Result = TypeVar("Result")


def share_hardware(
    needs: Mapping[Key, set[str]], work: Callable[[Key], Result], take: Callable[[Result], None]
) -> None:
    """Starts each piece of work once all its hardware is free, and hands over the results as they come."""
    waiting, running = dict(needs), dict[Future[Result], set[str]]()
    with ThreadPoolExecutor(_MOST_AT_ONCE) as pool, passing_on_interruptions():
        while waiting or running:
            for key in list(waiting):
                if len(running) < _MOST_AT_ONCE and not any(waiting[key] & held for held in running.values()):
                    running[pool.submit(contextvars.copy_context().run, work, key)] = waiting.pop(key)
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                del running[future]
                take(future.result())


def _run_member(store: Store, loaded: Mapping[Path, Loaded], path: Path, *, resume: bool, shared: bool) -> Member:
    document, cases = loaded[path]
    config, resumed = cases[0].config, None
    log.info("checking the config", extra={"case": config.name, "stage": "check"})
    with suppress(InputError):
        resumed = interrupted_run(store, cases) if resume else None
    try:
        run = run_loaded(store, document, cases, lambda *_: nullcontext(shared), resume=bool(resumed), in_zoo=True)
    except Exception as error:  # Whatever went wrong, the other configs go on.
        log.warning("did not run. %s", explain(error), extra={"case": config.name, "finished": True})
        return Member.of_error(path, config.name, error, config.notify)
    return Member.of_run(path, run, config.notify)


def _run_members(store: Store, zoo: Zoo, configs: Configs, *, resume: bool, shared: bool) -> ZooSummary:
    order, done = list(configs), {each.config for each in zoo.members}
    loaded = {path: each for path, each in configs.items() if path not in done and isinstance(each, tuple)}
    needs = {path: set(hardware_of(cases, store.work(zoo.id))) for path, (_, cases) in loaded.items()}

    def record(member: Member) -> None:
        nonlocal zoo
        zoo = replace(zoo, members=tuple(sorted((*zoo.members, member), key=lambda each: order.index(each.config))))
        zoos_in(store).write(zoo.id, zoo)

    share_hardware(needs, partial(_run_member, store, loaded, resume=resume, shared=shared), record)
    with host_work():
        summary = sum_up(store, zoo)
    post_zoo(summary)
    return summary


def _interrupted_zoo(store: Store, request: str) -> Zoo:
    for zoo in zoos_in(store).latest_first():
        if zoo.request == request and not (zoo.is_finished or store.is_running(zoo.id)):
            return zoo
    raise InputError(
        f"No run of these configs, with this --set and --device, was interrupted in {store.root}. "
        "Run them without --resume."
    )


def _still_holds(store: Store, member: Member, loaded: Loaded | GoldrunError | None) -> bool:
    """Tells whether the member has a finished run of the cases that its config has now."""
    with suppress(OSError, ValueError):
        if member.run_id and isinstance(loaded, tuple):
            planned = read_plan(store, member.run_id)
            return [case.to_json() for case in planned] == [case.to_json() for case in loaded[1]]
    return False


def _verdict(summary: ZooSummary) -> tuple[bool, str]:
    return summary.exit_code == EXIT_PASSED, headline_of(summary.entries)


def run_zoo(store: Store, configs: Configs, request: str, server: ServerOpener, *, resume: bool) -> ZooSummary:
    zoo = _interrupted_zoo(store, request) if resume else Zoo(new_run_id(), request)
    members = [each for each in zoo.members if _still_holds(store, each, configs.get(each.config))]
    if resume:
        log.info("resuming, with %d of %d configs finished", len(members), len(configs), extra={"lasting": True})
    for path, error in configs.items():
        if isinstance(error, GoldrunError):
            log.warning("%s will not run. %s", name_in(path), error)
            members.append(Member.of_error(path, name_in(path), error, notify_in(path)))
    zoo, server_log = replace(zoo, members=tuple(members)), zoos_in(store).folder(zoo.id) / "prefect-server.log"
    with store.working_on(zoo.id):
        zoos_in(store).write(zoo.id, zoo)
        with server(server_log, None) as shared:
            work = partial(_run_members, store, zoo, configs, resume=resume, shared=shared)
            return as_flow("goldrun-zoo", zoo.id, work, _verdict)
