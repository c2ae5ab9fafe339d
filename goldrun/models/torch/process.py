"""Keeps one worker for the model that was last asked for, since importing PyTorch and loading a model take seconds."""

import atexit
import json
import os
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from goldrun.schemas.config.fields import function_in
from goldrun.schemas.errors import EXIT_USAGE, BuildError, ChangedFileError, InputError
from goldrun.schemas.interfaces import CommandResult
from goldrun.system.process import KEPT_BYTES, kill_group, supervised
from goldrun.system.stopping import current_stop

#: A worker that has had no request for so long ends, and frees its memory.
_IDLE_S = 45
#: The build runs beside the goldens, and PyTorch's threads would take its processors while they wait.
_NO_SPINNING = {"OMP_WAIT_POLICY": "PASSIVE"}


@dataclass(frozen=True)
class Origin:
    """Where a model is loaded from."""

    source: str
    trust_remote_code: bool
    #: It is loaded as a decoder, with its parts.
    generates: bool = False


class _Connection:
    def __init__(self, origin: Origin, timeout_s: float) -> None:
        self.origin, self._stack, function = origin, ExitStack(), function_in(origin.source)
        self._log = self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        program = [sys.executable, "-Pc", "from goldrun.models.torch.worker import main; main()"]
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self._log}
        folder = function[0] if function and function[0].is_dir() else Path.cwd()
        self._process = self._stack.enter_context(
            supervised(program, cwd=folder, env=_NO_SPINNING | os.environ, **streams)
        )
        try:
            self.description: dict[str, Any] = self.ask("load", vars(origin), timeout_s)
        except BaseException:
            self.close()
            raise

    def _printed(self) -> str:
        self._log.seek(max(self._log.seek(0, 2) - KEPT_BYTES, 0))
        return self._log.read().decode(errors="replace")

    def ask(self, method: str, arguments: dict[str, Any], timeout_s: float) -> Any:
        process, expired = self._process, threading.Event()
        assert process.stdin and process.stdout  # noqa: PT018

        def expire() -> None:
            expired.set()
            kill_group(process)

        timer = threading.Timer(timeout_s, expire)
        timer.daemon = True
        timer.start()
        try:
            with current_stop.get().cancelling(lambda: kill_group(process)):
                with suppress(BrokenPipeError):
                    process.stdin.write(json.dumps([method, arguments]).encode() + b"\n")
                    process.stdin.flush()
                line = process.stdout.readline()
        finally:
            timer.cancel()
        if not line:
            result = CommandResult(process.wait(), self._printed(), timeout_s, expired.is_set())
            advice = "\nIf it needs longer, raise app.build_timeout_s." if result.timed_out else ""
            problem = f"The process that runs {self.origin.source} {result.complaint()}{advice}"
            raise BuildError(problem).with_log("pytorch", result.output)
        if "problem" in (answer := json.loads(line)):
            kind = InputError if answer["exit_code"] == EXIT_USAGE else BuildError
            raise kind(answer["problem"]).with_log("pytorch", self._printed())
        return answer["result"]

    def close(self) -> None:
        with suppress(BrokenPipeError):
            self._stack.close()
        assert self._process.stdout
        self._process.stdout.close()


class _Keeper:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._connection: _Connection | None = None
        self._idle: threading.Timer | None = None
        atexit.register(self._close)

    def _close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()

    def _close_if_idle(self) -> None:
        with self._lock:
            if self._idle is threading.current_thread():
                self._close()

    def _rest(self) -> None:
        if self._idle:
            self._idle.cancel()
        self._idle = threading.Timer(_IDLE_S, self._close_if_idle)
        self._idle.daemon = True
        self._idle.start()

    def load(self, origin: Origin, timeout_s: float) -> dict[str, Any]:
        """Loads the model anew, and describes it as it is now."""
        with self._lock:
            self._close()
            self._connection = _Connection(origin, timeout_s)
            self._rest()
            return self._connection.description

    def ask(self, origin: Origin, digest: str, timeout_s: float, method: str, **arguments: Any) -> Any:
        """Has a method of the worker called, on the version of the model that has this digest."""
        with self._lock:
            known = self._connection
            is_loaded = known and (known.origin, known.description["digest"]) == (origin, digest)
            if not is_loaded and self.load(origin, timeout_s)["digest"] != digest:
                raise ChangedFileError(
                    f"The code or the weights of {origin.source} have changed since the run started, or differ "
                    "each time that it is loaded. Run again once they are settled."
                )
            assert self._connection
            try:
                return self._connection.ask(method, arguments, timeout_s)
            except BaseException:
                self._close()
                raise
            finally:
                self._rest()


worker = _Keeper()
