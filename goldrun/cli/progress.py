"""Shows on standard error what a run is doing.

It draws only when something changes: a spinner's thread would run beside the timings.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from rich.console import Console
from rich.live import Live

from goldrun.cli.text import plain
from goldrun.system.progress import log


class _Progress(logging.Handler):
    def __init__(self, live: Live) -> None:
        super().__init__()
        self._live = live
        #: This maps a thread's id to the case that it is running.
        self._cases: dict[int | None, str] = {}

    def emit(self, record: logging.LogRecord) -> None:
        case = self._cases[record.thread] = getattr(record, "case", self._cases.get(record.thread, ""))
        line = f"{case}: {record.getMessage()}" if case else record.getMessage()
        console = self._live.console
        if hasattr(record, "finished"):
            del self._cases[record.thread]
            self._live.update("")
            console.print(plain(line), soft_wrap=True)
        elif console.is_interactive and record.levelno < logging.WARNING and not hasattr(record, "lasting"):
            self._live.update(plain(f"{line} ...", "dim"), refresh=True)
        elif not hasattr(record, "stage"):
            console.print(plain(line), soft_wrap=True)


@contextmanager
def live_progress() -> Iterator[None]:
    console = Console(stderr=True, highlight=False)
    live = Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False)
    with live if console.is_interactive else nullcontext():
        handler = _Progress(live)
        log.addHandler(handler)
        log.setLevel(logging.INFO)
        log.propagate = False
        try:
            yield
        finally:
            log.removeHandler(handler)
