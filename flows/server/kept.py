"""Keeps the server that a run on a terminal has started, for the runs that follow. It imports no Prefect.

A kept server has two files in PREFECT_HOME. It locks the first for as long as it lives, and ends once that is deleted.
Each run that uses it shares a lock on the second. The system frees both locks if their holder is killed.
"""

import fcntl
import math
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import IO

from goldrun.schemas.errors import InputError
from goldrun.system.hashing import digest_of

IDLE_SETTING = "GOLDRUN_SERVER_IDLE_MINUTES"
_FOLDER, _ALIVE, _USERS = "goldrun-servers", ".alive", ".users"
_POLL_S = 0.25
_STOP_S = 15


def idle_minutes() -> float:
    """Returns how long a server stays after its last run. With 0, none stays."""
    text = os.environ.get(IDLE_SETTING) or "10"
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise InputError(f"{IDLE_SETTING} is {text!r}. Set it to a number of minutes, or to 0 to keep no server.")


def may_keep() -> bool:
    """Some CI services give their jobs a terminal, and nobody types a second command into those."""
    return idle_minutes() > 0 and os.isatty(2) and not os.environ.get("CI")


def _kind(home: Path) -> str:
    """Returns a text that differs if a server started now would have another Prefect, or other settings."""
    prefect = find_spec("prefect")
    assert prefect and prefect.origin  # noqa: PT018
    files = (Path(prefect.origin), home / "profiles.toml", Path("prefect.toml"), Path(".env"))
    versions = [path.stat().st_mtime_ns for path in files if path.exists()]
    return digest_of(sys.prefix, versions, {k: x for k, x in os.environ.items() if k.startswith("PREFECT_")})[:16]


def record_path(home: Path, port: int) -> Path:
    return home.absolute() / _FOLDER / f"{_kind(home)}-{port}{_ALIVE}"


def _is_free(file: IO[bytes], mode: int) -> bool:
    """Takes the lock if it can."""
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _forget(record: Path) -> None:
    record.unlink(missing_ok=True)
    record.with_suffix(_USERS).unlink(missing_ok=True)


def stay_until_idle(record: Path, idle_s: float, wait_for_first_run: Callable[[], object]) -> None:
    """The server itself calls this. When it returns, no run is using the server, and none can find it."""
    record.parent.mkdir(exist_ok=True)
    with record.with_suffix(_USERS).open("wb") as users, record.with_suffix(".new").open("wb") as alive:
        fcntl.flock(alive, fcntl.LOCK_EX)
        record.with_suffix(".new").rename(record)
        os.dup(alive.fileno())  # The lock then lasts until the process has really ended.
        wait_for_first_run()
        last_use = time.time()
        while True:
            if not _is_free(users, fcntl.LOCK_EX):
                last_use = time.time()
            elif not record.exists() or time.time() - last_use > idle_s:
                return _forget(record)
            fcntl.flock(users, fcntl.LOCK_UN)
            time.sleep(_POLL_S)


def _living(stack: ExitStack, home: Path, kind: str) -> Iterator[tuple[Path, IO[bytes]]]:
    """Yields each living server's record, which is open, and removes those of dead ones."""
    for record in sorted((home / _FOLDER).glob(f"{kind}-*{_ALIVE}")):
        try:
            alive = stack.enter_context(record.open("rb"))
            if _is_free(alive, fcntl.LOCK_SH):
                _forget(record)
                continue
        except OSError:
            continue
        yield record, alive


@contextmanager
def using_kept_server(home: Path) -> Iterator[Path | None]:
    """Yields the record of a kept server, if there is one. That server stays for as long as this block lasts."""
    found = None
    with ExitStack() as stack:
        for record, _ in _living(stack, home, _kind(home)) if idle_minutes() else ():
            with suppress(FileNotFoundError):
                fcntl.flock(stack.enter_context(record.with_suffix(_USERS).open("rb")), fcntl.LOCK_SH)
            if record.exists():
                found = record
                break
        yield found


def url_of(record: Path) -> str:
    return f"http://127.0.0.1:{record.stem.rpartition('-')[2]}/api"


def stop_kept_servers(home: Path) -> tuple[int, int]:
    """Returns how many servers have ended, and how many will end once the runs that use them have finished."""
    with ExitStack() as stack:
        waiting = dict(_living(stack, home, "*"))
        for record in waiting:
            record.unlink(missing_ok=True)
        count, deadline = len(waiting), time.monotonic() + _STOP_S
        while waiting and time.monotonic() < deadline:
            time.sleep(0.05)
            waiting = {record: alive for record, alive in waiting.items() if not _is_free(alive, fcntl.LOCK_SH)}
    return count - len(waiting), len(waiting)
