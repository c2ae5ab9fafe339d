"""Passes Ctrl-C on to the threads that run cases. Python itself interrupts only the main one."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class Stop:
    """Interrupts the threads that share it, each only once, so that they can still run programs to clean up."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._is_set = False
        self._interrupted_threads: set[int] = set()
        self._cancellers: dict[int, Callable[[], None]] = {}

    def set(self) -> None:
        with self._lock:
            self._is_set = True
            self._interrupted_threads.add(threading.get_ident())
            for cancel in self._cancellers.values():
                cancel()

    def check(self) -> None:
        if self._is_set and threading.get_ident() not in self._interrupted_threads:
            self._interrupted_threads.add(threading.get_ident())
            raise KeyboardInterrupt

    @contextmanager
    def cancelling(self, cancel: Callable[[], None]) -> Iterator[None]:
        with self._lock:
            self.check()
            self._cancellers[threading.get_ident()] = cancel
        try:
            yield
        finally:
            with self._lock:
                del self._cancellers[threading.get_ident()]
        self.check()


_NEVER_SET = Stop()
current_stop: ContextVar[Stop] = ContextVar("stop", default=_NEVER_SET)


@contextmanager
def passing_on_interruptions() -> Iterator[None]:
    """An interruption of this thread also stops the threads that were started inside it with its context."""
    stop = Stop() if current_stop.get() is _NEVER_SET else current_stop.get()
    token = current_stop.set(stop)
    try:
        yield
    except BaseException as error:
        if not isinstance(error, Exception):
            stop.set()
        raise
    finally:
        current_stop.reset(token)
