"""Runs Prefect's server application on an inherited socket: `python -m goldrun.flows.server.main FD`.

`prefect server start` can only be given a port number, which another process could take first.

It opens its database once it has read a line. A second line asks it to stay, and has the path of its record and the
idle seconds as JSON. If its input ends before that line, so does the server.
"""

import gc
import json
import os
import socket
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

from goldrun.flows.server.kept import stay_until_idle

_SHUTDOWN_S = 10


def _end_in_time(shut_down: Callable[[], None]) -> None:
    try:
        if line := sys.stdin.readline():
            record, idle_s = json.loads(line)
            os.chdir(Path(record).parents[1])  # The run's own folder may be deleted or unmounted.
            stay_until_idle(Path(record), idle_s, sys.stdin.read)
    finally:
        shut_down()
        time.sleep(_SHUTDOWN_S)
        os._exit(1)


def main() -> None:
    # Starting up builds a great many objects and frees few, so collecting would only cost time.
    gc.disable()
    import uvicorn
    from prefect.server.api.server import create_app
    from prefect.settings import PREFECT_SERVER_DATABASE_MIGRATE_ON_START, temporary_settings

    from goldrun.flows.server.busy import repeating_when_busy
    from goldrun.flows.server.database import prepare_database

    app = repeating_when_busy(create_app())
    if not sys.stdin.readline():
        return
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_keep_alive=3600))
    threading.Thread(target=_end_in_time, args=[lambda: setattr(server, "should_exit", True)], daemon=True).start()
    if PREFECT_SERVER_DATABASE_MIGRATE_ON_START.value():
        prepare_database()
    gc.freeze()
    gc.set_threshold(50_000)
    gc.enable()
    with temporary_settings({PREFECT_SERVER_DATABASE_MIGRATE_ON_START: False}):
        server.run(sockets=[socket.socket(fileno=int(sys.argv[1]))])
    os._exit(0)  # Python would wait for the thread that reads the input.


if __name__ == "__main__":
    main()
