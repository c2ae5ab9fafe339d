"""Spreads a folder's files over every core."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import TypeVar

from goldrun.tensors.kernel import usable_cores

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


def on_every_core(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Yields the results in order. It uses processes, because small tensors cost more Python than arithmetic."""
    workers = min(usable_cores(), len(items))
    if workers < 2:
        yield from map(function, items)
        return
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _follow_parent)
    try:
        yield from pool.map(function, items, chunksize=min(len(items) // (8 * workers) + 1, 32))
    finally:
        pool.shutdown(cancel_futures=True)
