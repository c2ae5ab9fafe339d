"""Runs Prefect's runner as a child of `goldrun serve`.

The runner and its flow runs share a supervised process group, so they all end with `serve`, even when that is killed.
"""

import asyncio
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from prefect.logging import get_logger
from prefect.runner import Runner
from pydantic import BaseModel

from goldrun.flows.server.connection import prefect_server
from goldrun.flows.server.deployments import deployments_for
from goldrun.flows.server.serve_memory import ServeSettings
from goldrun.schemas.errors import ServerError, explain
from goldrun.system.process import supervised

_QUERY_S = 3
_MOST_RUNS = 8
_STOP_S = 45


class _RunnerSettings(BaseModel):
    configs: Sequence[ServeSettings]
    store: Path
    show_logs: bool
    in_zoo: bool


@contextmanager
def running_deployments(
    url: str, configs: Sequence[ServeSettings], store: Path, *, show_logs: bool, in_zoo: bool
) -> Iterator[subprocess.Popen[bytes]]:
    """Yields once the deployments are registered. On leaving, the runner gets time to cancel its runs."""
    reading, writing = os.pipe()
    with ExitStack() as stack:
        registered = stack.enter_context(os.fdopen(reading, "rb"))
        with os.fdopen(writing, "wb"):
            command = [sys.executable, "-P", "-m", "goldrun.flows.server.runner_process", str(writing)]
            env = os.environ | {"PREFECT_API_URL": url}
            runner = stack.enter_context(supervised(command, env=env, stdin=subprocess.PIPE, pass_fds=[writing]))
        assert runner.stdin
        with suppress(BrokenPipeError), runner.stdin:
            runner.stdin.write(
                _RunnerSettings(configs=configs, store=store, show_logs=show_logs, in_zoo=in_zoo)
                .model_dump_json()
                .encode()
            )
        if (answer := registered.read().decode()) != "\n":
            raise ServerError(f"Prefect's runner did not start. {answer}".strip())
        try:
            yield runner
        except KeyboardInterrupt:
            runner.terminate()
            with suppress(subprocess.TimeoutExpired):
                runner.wait(_STOP_S)
            raise


def main() -> None:
    """Reads its settings from standard input, and writes a line to the inherited pipe: an error, or an empty one."""
    received = _RunnerSettings.model_validate_json(sys.stdin.buffer.read())
    # `serve` pauses the deployments itself, after it has looked at the waiting runs that a pause deletes.
    runner = Runner("goldrun", query_seconds=_QUERY_S, prefetch_seconds=0, limit=_MOST_RUNS, pause_on_shutdown=False)
    with ExitStack() as stack:
        with os.fdopen(int(sys.argv[1]), "w", encoding="utf-8") as answer:
            try:
                stack.enter_context(prefect_server(Path(os.devnull), None, show_logs=received.show_logs))
                for settings in received.configs:
                    for deployment in deployments_for(settings, received.store, in_zoo=received.in_zoo):
                        runner.add_deployment(deployment)
            except Exception as error:
                print(explain(error), file=answer)
                return
            print(file=answer)
        try:
            asyncio.run(runner.start())
        except Exception:
            get_logger("runner").exception("The runner has given up.")
            sys.exit(1)


if __name__ == "__main__":
    main()
