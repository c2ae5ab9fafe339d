"""Gathers what `serve` has to say about a zoo's configs, so that one fault of twenty configs is one message."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from goldrun.flows.server.notices import POST_AGAIN_S, address_of, post
from goldrun.schemas.config.unattended import Notify
from goldrun.schemas.errors import first_few

#: Notices wait until none has been added for this long.
_GATHER_S = 5


@dataclass(frozen=True)
class Notice:
    name: str
    subject: str
    lines: tuple[str, ...]
    target: Notify
    #: This is the target's block, if that is open.
    block: Any = None
    #: It is called once the notice has been posted.
    then: Callable[[], None] | None = None


def _worded(notices: list[Notice]) -> tuple[str, list[str]]:
    """Each line stands once, with the configs that it concerns unless it holds for all."""
    names, concerned = list(dict.fromkeys(each.name for each in notices)), dict[str, list[str]]()
    for each in notices:
        for line in each.lines:
            concerned.setdefault(line, []).append(each.name)
    lines = [line if len(who) >= len(names) else f"{first_few(who, 3)}: {line}" for line, who in concerned.items()]
    return f"{first_few(names, 3)}: {notices[0].subject}", lines


class Outbox:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._pending: dict[object, Notice] = {}
        self._due = 0.0

    def add(self, notice: Notice) -> bool:
        """Returns False if the same notice is already waiting."""
        key = address_of(notice.target), notice.name, notice.subject, notice.lines
        with self._lock:
            if key in self._pending:
                return False
            self._pending[key], self._due = notice, max(self._due, time.monotonic() + _GATHER_S)
            return True

    def flush(self, *, at_once: bool = False) -> None:
        """Posts one message for each address and subject. One that fails stays, and is tried again later."""
        groups: dict[object, dict[object, Notice]] = {}
        with self._lock:
            for key, each in self._pending.items() if at_once or time.monotonic() >= self._due else ():
                groups.setdefault((address_of(each.target), each.subject), {})[key] = each
        for group in groups.values():
            notices = list(group.values())
            if not post(notices[0].target, "error", *_worded(notices), notices[0].block):
                self._due = time.monotonic() + POST_AGAIN_S
                continue
            for key, each in group.items():
                with suppress(Exception):  # What could not be marked as posted is found, and posted, again.
                    if each.then:
                        each.then()
                with self._lock:
                    del self._pending[key]
