"""Serves the site's files on loopback."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from goldrun.report.dashboard.folder import INDEX, SITE_FILE, SiteFolder

_HOST = "127.0.0.1"
#: A page from elsewhere could reach loopback under a name of its own, and read the site.
_OWN_NAMES = (_HOST, "localhost", "[::1]")
_NOT_YET = "The dashboard has no such page, or is still being made."


def _handler(site: SiteFolder) -> type[SimpleHTTPRequestHandler]:
    class Handler(SimpleHTTPRequestHandler):
        def __init__(self, *arguments: Any) -> None:
            super().__init__(*arguments, directory=str(site.root))

        def send_head(self) -> Any:
            host, name = self.headers.get("Host", "").lower(), self.path.partition("?")[0][1:] or INDEX
            if host not in _OWN_NAMES and host.rpartition(":")[0] not in _OWN_NAMES:
                return self.send_error(HTTPStatus.FORBIDDEN, explain=f"Ask for it as localhost or {_HOST}.")
            if not (SITE_FILE.fullmatch(name) and site.is_own(name)):
                return self.send_error(HTTPStatus.NOT_FOUND, explain=_NOT_YET)
            if name == INDEX:  # A date has whole seconds, and this page may change twice in one.
                del self.headers["If-Modified-Since"]
            return super().send_head()

        def end_headers(self) -> None:
            self.send_header("Cache-Control", "no-cache")
            super().end_headers()

        def log_message(self, *arguments: Any) -> None:
            pass

    return Handler


class _Server(ThreadingHTTPServer):
    def handle_error(self, *arguments: Any) -> None:
        """A browser that leaves in the middle of a file is no fault."""


@contextmanager
def hosting(folder: Path, port: int) -> Iterator[str]:
    """Yields the site's address, which has any free port if the one that is asked for cannot be had."""
    handler = _handler(SiteFolder(folder))
    try:
        server = _Server((_HOST, port), handler)
    except (OSError, OverflowError):
        server = _Server((_HOST, 0), handler)
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://{_HOST}:{server.server_port}/"
        finally:
            server.shutdown()
