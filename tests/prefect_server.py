"""A real `prefect server start`, as a user would have."""

import os
import sqlite3
import sys
import tempfile
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx

from goldrun.system.process import supervised
from tests.boards import free_port
from tests.project import is_running, wait_until

#: What only takes processor time from the tests.
_IDLE = (
    "SCHEDULER",
    "LATE_RUNS",
    "FOREMAN",
    "PAUSE_EXPIRATIONS",
    "CANCELLATION_CLEANUP",
    "TRIGGERS",
    "EVENT_PERSISTER",
)
_SETTINGS = {
    **{f"PREFECT_SERVER_SERVICES_{name}_ENABLED": "false" for name in _IDLE},
    **{f"PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_{name}BATCH_SIZE": "100" for name in ("", "READ_")},
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
}
#: `python -m prefect`, collecting garbage less often.
_PREFECT = "import gc, runpy; gc.set_threshold(200_000, 50, 100); runpy.run_module('prefect', run_name='__main__')"


@dataclass
class PrefectServer:
    url: str
    home: str
    pid: int

    @classmethod
    def start(cls, at_the_end):
        stack, port = ExitStack(), free_port()
        at_the_end(stack.close)
        home = stack.enter_context(tempfile.TemporaryDirectory(prefix="goldrun-server-"))
        command = [sys.executable, "-c", _PREFECT, "server", "start", "--host", "127.0.0.1", "--port", str(port)]
        with Path(home, "log").open("wb") as log:
            env = {**os.environ, **_SETTINGS, "PREFECT_HOME": home}
            process = stack.enter_context(supervised([*command, "--no-ui"], env=env, stdout=log, stderr=log))
        return cls(f"http://127.0.0.1:{port}/api", home, process.pid)

    def wait(self):
        def answers():
            assert is_running(self.pid), Path(self.home, "log").read_text()
            with suppress(httpx.HTTPError):
                return client.get(f"{self.url}/health").is_success

        with httpx.Client() as client:
            wait_until(answers, 300)

    def copy_database(self, home):
        """A server that starts there is then spared Prefect's migrations."""
        Path(home).mkdir(exist_ok=True)
        if not (copy := Path(home, "prefect.db")).exists():
            with (
                closing(sqlite3.connect(Path(self.home, copy.name))) as source,
                closing(sqlite3.connect(copy)) as target,
            ):
                source.backup(target)
