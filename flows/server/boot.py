"""Starts a Prefect server's process. It imports no Prefect, so that the server can load while this process does."""

import json
import os
import socket
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from subprocess import PIPE, Popen
from typing import IO, Any

from goldrun.flows.server.kept import idle_minutes, may_keep, record_path, url_at, using_kept_server
from goldrun.schemas.errors import DeviceError, ServerError
from goldrun.system.locks import host_work, locked
from goldrun.system.process import kill_group, supervised

_UNWANTED_SERVICES = ("SCHEDULER", "LATE_RUNS", "FOREMAN", "PAUSE_EXPIRATIONS", "CANCELLATION_CLEANUP", "TRIGGERS")
_ANY_SERVER = {
    "PREFECT_SERVER_DATABASE_TIMEOUT": "60",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "100",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_READ_BATCH_SIZE": "100",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
}
FOR_ONE_RUN = {
    # It shares the user's database, whose schedules and automations are not this run's to start.
    **{f"PREFECT_SERVER_SERVICES_{service}_ENABLED": "false" for service in _UNWANTED_SERVICES},
    "PREFECT_SERVER_UI_ENABLED": "false",
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
}
#: `goldrun serve` writes its address to this file in PREFECT_HOME, and holds the lock beside it while it lives.
URL_FILE = "goldrun-serve.url"
#: Servers that start in one PREFECT_HOME take turns at this lock.
START_LOCK = "goldrun-server.lock"

#: This is work to do while a server starts. It is given a function that tells whether the server answers yet.
Meanwhile = Callable[[Callable[[], bool]], None]


@dataclass
class Boot:
    """A server that is loading. It leaves its database alone until it is released."""

    port: int
    process: Popen[bytes]
    output: IO[bytes]
    #: Only a server that was started without a watchdog can outlive this process.
    can_stay: bool
    stays: bool = False

    @property
    def url(self) -> str:
        return url_at(self.port)

    def _tell(self, line: str) -> None:
        assert self.process.stdin
        with suppress(BrokenPipeError):
            os.write(self.process.stdin.fileno(), f"{line}\n".encode())

    def release(self) -> None:
        self._tell("")

    def keep(self, home: Path) -> None:
        """Leaves the server running, until no run has used it for the idle time."""
        self._tell(json.dumps([str(record_path(home, self.port)), 60 * idle_minutes()]))
        self.stays = True

    def log(self) -> str:
        return os.pread(self.output.fileno(), 1 << 24, 0).decode(errors="replace")


def _end_unless_kept(boot: Boot) -> None:
    assert boot.process.stdin
    boot.process.stdin.close()
    if boot.stays:
        threading.Thread(target=boot.process.wait, daemon=True).start()
    else:
        kill_group(boot.process)
        boot.process.wait()


@contextmanager
def booting(
    settings: Mapping[str, str], *, home: Path | None, port: int = 0, log: Path | None = None, can_stay: bool = False
) -> Iterator[Boot]:
    with ExitStack() as stack:
        try:
            listener = socket.create_server(("127.0.0.1", port))
        except OSError as error:
            raise ServerError(f"Port {port} is taken. Choose another with --port, or set PREFECT_API_URL.") from error
        output = stack.enter_context(log.open("w+b") if log else tempfile.TemporaryFile())  # noqa: SIM115
        with listener, host_work():
            url = url_at(port := listener.getsockname()[1])
            own = {"PREFECT_API_URL": url, "PREFECT_SERVER_UI_API_URL": url} | (
                {"PREFECT_HOME": str(home)} if home else {}
            )
            argv = [sys.executable, "-P", "-m", "goldrun.flows.server.main", str(listener.fileno())]
            options: dict[str, Any] = {"stdin": PIPE, "stdout": output, "stderr": output}
            options |= {"pass_fds": [listener.fileno()], "env": {**_ANY_SERVER, **settings, **os.environ, **own}}
            if can_stay:
                boot = Boot(port, Popen(argv, start_new_session=True, **options), output, can_stay)
                stack.callback(_end_unless_kept, boot)
            else:
                boot = Boot(port, stack.enter_context(supervised(argv, **options)), output, can_stay)
        yield boot


def prefect_home() -> Path:
    """Finds it as Prefect does, unless a profile moves it."""
    return Path(os.path.expanduser(os.environ.get("PREFECT_HOME", "~/.prefect")))  # noqa: PTH111  (a uid may have no home)


def served_url(home: Path) -> str | None:
    with suppress(OSError):
        try:
            with locked((home / URL_FILE).with_suffix(".lock"), "the server", shared=True, wait_s=0):
                return None
        except DeviceError:
            return (home / URL_FILE).read_text()
    return None


@contextmanager
def head_start() -> Iterator[Boot | None]:
    """Starts a server for one run early, if one is likely to be needed. Prefect's settings may leave it unused."""
    with using_kept_server(home := prefect_home()) as kept:
        has_one = "PREFECT_API_URL" in os.environ or bool(kept or served_url(home))
    with suppress(OSError):
        has_one = has_one or b"PREFECT_API_URL" in (home / "profiles.toml").read_bytes()
    # Once Prefect is imported, its settings can differ from those that a child would find.
    if has_one or "prefect" in sys.modules:
        yield None
        return
    with booting(FOR_ONE_RUN, home=None, can_stay=may_keep()) as boot:
        yield boot
