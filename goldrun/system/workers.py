"""Spreads work that is mostly Python over every core."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import TypeVar

from goldrun.system.cores import usable_cores

Item = TypeVar("Item")
Result = TypeVar("Result")


def _follow_parent() -> None:
    def wait() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=wait, daemon=True).start()


def on_every_core(
    function: Callable[[Item], Result], items: Sequence[Item], *, has_threads: bool = False, least_each: int = 1
) -> Generator[Result, None, None]:
    """Yields the results in order. It starts a process only for every `least_each` items.

    A process that `has_threads` cannot be forked safely, so its workers start anew, which takes them a second.
    """
    workers, start = min(usable_cores(), len(items) // least_each), "spawn" if has_threads else "fork"
    if workers < 2:
        yield from map(function, items)
        return
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context(start), _follow_parent)
    try:
        yield from pool.map(function, items, chunksize=min(len(items) // (8 * workers) + 1, 32))
    finally:
        pool.shutdown(cancel_futures=True)
