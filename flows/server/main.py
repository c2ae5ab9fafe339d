"""Runs Prefect's server application on an inherited socket: `python -m goldrun.flows.server.main FD`.

`prefect server start` can only be given a port number, which another process could take first. It opens its
database once it has read a line.
"""

import gc
import os
import socket
import sys


def main() -> None:
    # Starting up builds a great many objects and frees few, so collecting would only cost time.
    gc.disable()
    import uvicorn
    from prefect.server.api.server import create_app

    from goldrun.flows.server.busy import repeating_when_busy

    app = repeating_when_busy(create_app(final=True))
    gc.freeze()
    gc.enable()
    if not sys.stdin.readline():
        return
    # It does bookkeeping only, and should give way to anything that is being timed.
    os.nice(19)
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_keep_alive=3600))
    server.run(sockets=[socket.socket(fileno=int(sys.argv[1]))])


if __name__ == "__main__":
    main()
