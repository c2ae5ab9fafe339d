"""Keeps the server that a run on a terminal has started, for the runs that follow. It imports no Prefect.

A kept server has two files in PREFECT_HOME. It locks the first for as long as it lives, and ends once that has lost its
name. Each run that uses it shares a lock on the second. The system frees both locks if their holder
is killed.
"""

import fcntl
import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import IO

from goldrun.schemas.errors import InputError
from goldrun.system.hashing import digest_of

IDLE_SETTING = "GOLDRUN_SERVER_IDLE_MINUTES"
_FOLDER, _ALIVE, _ENDING, _USERS = "goldrun-servers", ".alive", ".ending", ".users"
#: Prefect reads these files in the current folder. One matters only if it holds this text.
_SETTINGS_FILES = {"prefect.toml": b"", ".env": b"PREFECT_", "pyproject.toml": b"tool.prefect"}
_POLL_S = 0.25
_STOP_S = 15
#: The server records the states of tasks once a second, so it never ends sooner than this after a run.
_RECORDING_S = 1.5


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
    variables = {name: value for name, value in os.environ.items() if name.startswith("PREFECT_")}
    profiles = Path(variables.get("PREFECT_PROFILES_PATH") or home / "profiles.toml")
    settings = []
    for path, mark in ((str(profiles), b""), *_SETTINGS_FILES.items()):
        with suppress(OSError):
            if Path(path).is_file() and mark in (content := Path(path).read_bytes()):
                settings.append(content)
    database = [path.stat().st_ino for path in home.glob("prefect.db")]
    return digest_of(prefect.origin, Path(prefect.origin).stat().st_mtime_ns, variables, settings, database)[:16]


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
    for suffix in (_ALIVE, _ENDING, _USERS):
        record.with_suffix(suffix).unlink(missing_ok=True)


def ask_to_end(record: Path) -> None:
    """No further run joins that server, and it ends once none is using it."""
    with suppress(FileNotFoundError):
        record.rename(record.with_suffix(_ENDING))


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
            elif time.time() - last_use > max(idle_s if record.exists() else 0, _RECORDING_S):
                return _forget(record)
            fcntl.flock(users, fcntl.LOCK_UN)
            time.sleep(_POLL_S)


def _living(stack: ExitStack, home: Path, pattern: str) -> Iterator[tuple[Path, IO[bytes]]]:
    """Yields each living server's record, which is open, and removes those of dead ones."""
    for record in sorted((home / _FOLDER).glob(pattern)):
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
        for record, _ in _living(stack, home, f"{_kind(home)}-*{_ALIVE}") if idle_minutes() else ():
            with suppress(FileNotFoundError):
                fcntl.flock(stack.enter_context(record.with_suffix(_USERS).open("rb")), fcntl.LOCK_SH)
            if record.exists():
                found = record
                break
        yield found


def url_at(port: int) -> str:
    return f"http://127.0.0.1:{port}/api"


def url_of(record: Path) -> str:
    return url_at(int(record.stem.rpartition("-")[2]))


def stop_kept_servers(home: Path) -> tuple[int, int]:
    """Returns how many servers have ended, and how many will end once the runs that use them have finished."""
    with ExitStack() as stack:
        waiting = {record: alive for end in (_ALIVE, _ENDING) for record, alive in _living(stack, home, f"*{end}")}
        for record in waiting:
            ask_to_end(record)
        count, deadline = len(waiting), time.monotonic() + _STOP_S
        while waiting and time.monotonic() < deadline:
            time.sleep(0.05)
            waiting = {record: alive for record, alive in waiting.items() if not _is_free(alive, fcntl.LOCK_SH)}
    return count - len(waiting), len(waiting)
