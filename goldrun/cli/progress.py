"""Shows on standard error what a run is doing.

It draws only when something changes, or after half a minute of silence: a spinner would run beside the timings.
"""

import logging
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field

from rich.console import Console
from rich.live import Live

from goldrun.cli.text import plain
from goldrun.system.progress import log

SILENCE_S = 30.0

#: A stage goes by the words of the first of these that its name starts with.
_DOING = {
    "resolve": "fetching and checking the files",
    "inputs": "preparing the inputs",
    "golden": "computing the goldens",
    "build": "building the model",
    "deploy": "copying to the device",
    "profile-dumps": "dumping the tensors",
    "profile-calls": "dumping the tensors",
    "profile-operators": "timing the operators",
    "profile-counters": "counting events",
    "profile": "timing the model",
    "convert": "converting the dumps",
    "compare": "comparing with the goldens",
    "baseline": "comparing with the baseline",
    "diagnose": "looking for the operator at fault",
    "rank": "ranking the operators",
    "publish": "writing the report",
}
#: These are a case's main stages in their order, each with its name among the things that remain.
_MILESTONES = {
    "deploy": "the copy to the device",
    "profile-timing": "the timing",
    "compare": "the comparison",
    "diagnose": "the diagnosis",
}

#: A stage's thread inherits this from the thread that started its case.
_current_case: ContextVar[str] = ContextVar("current_case", default="")


def _in_words(stage: str) -> str:
    return next((words for start, words in _DOING.items() if stage.startswith(start)), stage.replace("-", " "))


@dataclass
class _Work:
    """What is going on in one case, or in the run around the cases."""

    title: str
    started: float = field(default_factory=time.monotonic)
    last_shown: float = field(default_factory=time.monotonic)
    running: list[str] = field(default_factory=list)
    has_begun: bool = False
    reached: int = -1
    #: This is the latest message that is no stage's name, such as a batch's number.
    detail: str = ""
    #: A detail that was said inside a stage is over with that stage.
    detail_stage: str | None = None

    def begin(self, stage: str) -> None:
        if not self.has_begun:
            self.has_begun, self.detail = True, ""
        self.running.append(stage)
        if stage in _MILESTONES:
            self.reached = max(self.reached, list(_MILESTONES).index(stage))

    def end(self, stage: str) -> None:
        if stage in self.running:
            self.running.remove(stage)
        if stage == self.detail_stage:
            self.detail = ""

    @property
    def doing(self) -> str:
        stages = " and ".join(dict.fromkeys(map(_in_words, self.running)))
        return f"{stages} ({self.detail})" if stages and self.detail else stages or self.detail or "running"

    @property
    def remaining(self) -> list[str]:
        if not (place := re.search(r"\[(\d+)/(\d+)\] ", self.title)):
            return []
        later = int(place[2]) - int(place[1])
        return [
            *list(_MILESTONES.values())[self.reached + 1 :],
            *([f"{later} later {'case' if later == 1 else 'cases'}"] if later else []),
        ]

    def titled(self, text: str) -> str:
        return f"{self.title}: {text}" if self.title else text


class _Progress(logging.Handler):
    def __init__(self, live: Live) -> None:
        super().__init__()
        self._live = live
        self._works: dict[str, _Work] = {}

    def _show(self, work: _Work, text: str, *, stays: bool) -> None:
        if stays or not self._live.console.is_interactive:
            self._live.console.print(plain(work.titled(text)), soft_wrap=True)
            work.last_shown = time.monotonic()
        else:
            self._live.update(plain(f"{work.titled(text)} ...", "dim"), refresh=True)

    def emit(self, record: logging.LogRecord) -> None:
        if hasattr(record, "case") and record.case != _current_case.get():
            self._works.pop(_current_case.get(), None)  # A config has gone on to its cases, or a bisection to a step.
            _current_case.set(record.case)
        work = self._works.setdefault(_current_case.get(), _Work(_current_case.get()))
        message, stage = record.getMessage(), getattr(record, "stage", None)
        if hasattr(record, "ended"):
            work.end(record.ended)
        elif hasattr(record, "finished"):
            self._live.update("")
            self._show(self._works.pop(work.title), message, stays=True)
            self._works[""] = _Work("", has_begun=True)
            _current_case.set("")
        elif record.levelno >= logging.WARNING or hasattr(record, "lasting"):
            self._show(work, message, stays=True)
        else:
            if stage == message:
                work.begin(stage)
            else:
                work.detail = message
                work.detail_stage = getattr(record, "until", work.running[-1] if work.running else None)
            if stage is None or self._live.console.is_interactive:
                self._show(work, _in_words(stage) if stage == message else message, stays=False)

    def break_silence(self) -> None:
        assert self.lock
        with self.lock:
            now, cases = time.monotonic(), [work for work in self._works.values() if work.title]
            for work in cases or self._works.values():
                if now - work.last_shown >= SILENCE_S:
                    remains = f". Still to come: {', '.join(work.remaining)}" if work.remaining else ""
                    self._show(work, f"still {work.doing}, after {now - work.started:.0f} s{remains}", stays=False)
                    work.last_shown = now


@contextmanager
def live_progress(*, breaks_silence: bool = True) -> Iterator[None]:
    console, done = Console(stderr=True, highlight=False), threading.Event()
    live = Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False)

    def keep_watch() -> None:
        while not done.wait(SILENCE_S / 15):
            handler.break_silence()

    with live if console.is_interactive else nullcontext():
        log.addHandler(handler := _Progress(live))
        log.setLevel(logging.DEBUG)
        log.propagate = False
        if breaks_silence:
            threading.Thread(target=keep_watch, daemon=True).start()
        try:
            yield
        finally:
            done.set()
            log.removeHandler(handler)
