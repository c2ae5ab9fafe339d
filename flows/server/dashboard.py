"""Keeps the store's dashboard current, and serves it, for as long as `goldrun serve` runs."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from goldrun.flows.server.due_runs import due_runs
from goldrun.report.dashboard import build_dashboard
from goldrun.report.dashboard.hosting import hosting
from goldrun.schemas.errors import explain
from goldrun.store.layout import Store
from goldrun.store.runs import run_ids
from goldrun.system.progress import log

_LOOK_S = 2
#: A missed run and a waiver's end add nothing to the store, so the site is also made again after this time.
_REFRESH_S = 1800


def _keep_current(store: Store, stopped: threading.Event) -> None:
    seen, built_at, said = None, 0.0, None
    while True:
        try:
            if (ids := run_ids(store)) != seen or time.monotonic() - built_at > _REFRESH_S:
                seen, built_at = ids, time.monotonic()
                build_dashboard(store, due=due_runs(store))
                said = None
        except Exception as error:  # The runs matter more than their site.
            if explain(error) != said:
                log.warning("The dashboard is not up to date. %s", said := explain(error))
        if stopped.wait(_LOOK_S):
            return


@contextmanager
def serving_dashboard(store: Store, port: int) -> Iterator[str]:
    """Yields the dashboard's address, on loopback. A `port` that is taken, or 0, gives any."""
    stopped = threading.Event()
    with hosting(store.dashboard, port) as address:
        threading.Thread(target=_keep_current, args=(store, stopped), daemon=True).start()
        try:
            yield address
        finally:
            stopped.set()
