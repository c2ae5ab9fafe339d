"""Starts each of goldrun's programs in a process group of its own, which never outlives goldrun."""

import os
import re
import signal
import subprocess
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from goldrun.schemas.interfaces import CommandResult
from goldrun.system.stopping import current_stop

#: This much of a program's output is kept, counted from the end.
KEPT_BYTES = 1 << 20

NOT_FOUND = 127

# Reads a group's id, then waits. Its input closes when goldrun dies, even by SIGKILL.
_WATCHDOG = 'read group || exit; read done || kill -KILL "-$group"'


def kill_group(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)


@contextmanager
def _watchdog(script: str, arguments: Sequence[str] = (), cwd: Path | None = None) -> Iterator[IO[bytes]]:
    with subprocess.Popen(
        ["/bin/sh", "-c", script, "watchdog", *arguments],
        cwd=cwd,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        bufsize=0,
        start_new_session=True,
    ) as watchdog:
        assert watchdog.stdin
        yield watchdog.stdin


@contextmanager
def supervised(argv: Sequence[str], **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """Starts a program, and ends it and all its children on leaving. Options are those of Popen."""
    with _watchdog(_WATCHDOG) as pipe:
        process = subprocess.Popen(argv, start_new_session=True, **{"stdin": subprocess.DEVNULL, **options})
        try:
            pipe.write(b"%d\n" % process.pid)
            yield process
        finally:
            if process.stdin:
                process.stdin.close()
            kill_group(process)
            process.wait()
            with suppress(BrokenPipeError):
                pipe.write(b"\n")


@contextmanager
def if_killed(argv: Sequence[str], cwd: Path | None = None) -> Iterator[None]:
    """Runs a program if goldrun dies inside this block, even by SIGKILL."""
    with _watchdog('read done || exec "$@"', argv, cwd) as pipe:
        try:
            yield
        finally:
            with suppress(BrokenPipeError):
                pipe.write(b"\n")


def _keep_tail(process: subprocess.Popen[bytes], tail: bytearray, until: re.Pattern[bytes] | None) -> None:
    stream = process.stderr or process.stdout
    assert stream
    with stream:
        while chunk := os.read(stream.fileno(), 1 << 16):
            tail += chunk
            del tail[:-KEPT_BYTES]
            if until and process.returncode is None and until.search(tail[-len(chunk) - 100 :]):
                kill_group(process)
                return


def run_process(
    argv: Sequence[str],
    *,
    timeout_s: float,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    stdin: IO[bytes] | int = subprocess.DEVNULL,
    stdout: IO[bytes] | None = None,
    until: re.Pattern[bytes] | None = None,
    inherits: bool = True,
) -> CommandResult:
    """Runs a program to its end or to the time limit. `env` adds to the environment that it `inherits`.

    With PIPE for `stdin`, the input stays open and silent until the program or goldrun ends. It is ended once
    it has printed what `until` matches.
    """
    streams = (stdout, subprocess.PIPE) if stdout else (subprocess.PIPE, subprocess.STDOUT)
    tail = bytearray()
    expired = threading.Event()
    started = time.perf_counter()
    try:
        with supervised(
            argv,
            cwd=cwd,
            env={**(os.environ if inherits else {}), **(env or {})},
            stdin=stdin,
            stdout=streams[0],
            stderr=streams[1],
        ) as process:

            def expire() -> None:
                expired.set()
                kill_group(process)

            reader = threading.Thread(target=_keep_tail, args=(process, tail, until), daemon=True)
            timer = threading.Timer(timeout_s, expire)
            timer.daemon = True
            reader.start()
            timer.start()
            try:
                with current_stop.get().cancelling(lambda: kill_group(process)):
                    exit_code = process.wait()
            finally:
                timer.cancel()
            duration_s = time.perf_counter() - started
    except OSError as error:
        return CommandResult(NOT_FOUND, f"{error.filename or argv[0]}: {error.strerror}", 0)
    # A child that left the group can hold the pipe open for ever.
    reader.join(timeout=2)
    return CommandResult(exit_code, tail.decode(errors="replace"), duration_s, expired.is_set())
