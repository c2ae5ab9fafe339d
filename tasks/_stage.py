"""How every stage becomes a Prefect task."""

import functools
import inspect
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar, copy_context
from typing import Any, ParamSpec, TypeVar

from prefect import State, Task, task
from prefect.cache_policies import NO_CACHE
from prefect.runtime import task_run

from goldrun.devices.kinds import site_of
from goldrun.devices.site import DeviceSite
from goldrun.schemas.errors import TransientError
from goldrun.schemas.plans import Lease
from goldrun.system.locks import host_work
from goldrun.system.progress import log
from goldrun.system.stopping import Stop, current_stop

P = ParamSpec("P")
R = TypeVar("R")

_task_runs: ContextVar[list[str]] = ContextVar("task_runs")


@contextmanager
def started_task_runs() -> Iterator[list[str]]:
    """Collects the id of every stage that starts inside it."""
    token = _task_runs.set([])
    try:
        yield _task_runs.get()
    finally:
        _task_runs.reset(token)


class EarlyStages:
    """Runs the bodies of stages before Prefect can. A task with the same arguments then takes over the outcome."""

    def __init__(self, pool: ThreadPoolExecutor) -> None:
        self.stop, self._pool = Stop(), pool
        self._started: dict[Callable[..., Any], tuple[tuple[Any, ...], Future[Any]]] = {}

    def start(self, work: Task[..., R], *args: Any) -> Future[R]:
        body = inspect.unwrap(work.fn)

        def run() -> Any:
            current_stop.set(self.stop)
            with _reporting(work.name), host_work():
                return body(*args)

        self._started[body] = args, self._pool.submit(copy_context().run, run)
        return self._started[body][1]

    def take(self, body: Callable[..., R], args: tuple[Any, ...]) -> Future[R] | None:
        started = self._started.get(body)
        return self._started.pop(body)[1] if started and started[0] == args else None


_early: ContextVar[EarlyStages | None] = ContextVar("early", default=None)


@contextmanager
def early_stages() -> Iterator[EarlyStages]:
    """What is still running on leaving is interrupted."""
    with ThreadPoolExecutor(1) as pool:
        token = _early.set(early := EarlyStages(pool))
        try:
            yield early
        finally:
            early.stop.set()
            _early.reset(token)


@contextmanager
def _reporting(name: str) -> Iterator[None]:
    current_stop.get().check()
    log.info(name, extra={"stage": name})
    try:
        yield
    finally:
        log.debug("%s has ended", name, extra={"ended": name})


def stage(name: str, *, host_only: bool = True) -> Callable[[Callable[P, R]], Task[P, R]]:
    """Makes a named task that reports its progress. One that works on the host only waits while that is timed.

    Prefect never caches it. Its cache goes by file names and trusts them; goldrun's goes by content.
    """

    def decorate(function: Callable[P, R]) -> Task[P, R]:
        @functools.wraps(function)
        def run(*args: P.args, **kwargs: P.kwargs) -> R:
            _task_runs.get([]).append(str(task_run.id))
            with _reporting(name):
                if (early := _early.get()) and (started := early.take(function, args)):
                    with current_stop.get().cancelling(early.stop.set):
                        return started.result()
                with host_work() if host_only else nullcontext():
                    return function(*args, **kwargs)

        return task(name=name, cache_policy=NO_CACHE, persist_result=False)(run)

    return decorate


@contextmanager
def at_site(lease: Lease) -> Iterator[DeviceSite]:
    """Marks the body of a task that works on the device, and that a flow calls through `retrying`."""
    with site_of(lease).board.trying():
        yield site_of(lease)


def _has_lost_the_link(task: object, task_run: object, state: State[Any]) -> bool:
    return isinstance(state.result(raise_on_failure=False), TransientError)


def retrying(work: Task[P, R], lease: Lease) -> Task[P, R]:
    """Has Prefect try the task again after a lost link, as often as the device's config says."""
    pauses_s = site_of(lease).board.pauses_s
    return work.with_options(retries=len(pauses_s), retry_delay_seconds=pauses_s, retry_condition_fn=_has_lost_the_link)
