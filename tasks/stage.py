"""How every stage becomes a Prefect task."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import ParamSpec, TypeVar

from prefect import Task, task
from prefect.cache_policies import NO_CACHE
from prefect.runtime import task_run

from goldrun.system.locks import host_work
from goldrun.system.progress import log
from goldrun.system.stopping import current_stop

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


def _begin(name: str) -> None:
    current_stop.get().check()
    _task_runs.get([]).append(str(task_run.id))
    log.info(name, extra={"stage": name})


def stage(name: str, *, on_device: bool = False) -> Callable[[Callable[P, R]], Task[P, R]]:
    """A named task that reports its progress. Unless it works `on_device`, it waits while the host is timed.

    Prefect never caches it. Its cache goes by file names and trusts them; goldrun's goes by content.
    """

    def decorate(function: Callable[P, R]) -> Task[P, R]:
        @functools.wraps(function)
        def run(*args: P.args, **kwargs: P.kwargs) -> R:
            _begin(name)
            with nullcontext() if on_device else host_work():
                return function(*args, **kwargs)

        return task(name=name, cache_policy=NO_CACHE, persist_result=False)(run)

    return decorate
