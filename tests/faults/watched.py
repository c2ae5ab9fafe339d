"""`python -m tests.faults.watched ARGUMENTS` is goldrun, and says on standard output when each stage starts."""

import logging
import signal
from contextlib import contextmanager

from goldrun.cli import main
from goldrun.system.progress import log


@contextmanager
def at_each_stage(action):
    def notice(record):
        action(getattr(record, "stage", None) or record.getMessage().split()[0])
        return True

    log.setLevel(logging.INFO)
    log.addFilter(notice)
    try:
        yield
    finally:
        log.removeFilter(notice)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with at_each_stage(lambda stage: print(f"@{stage}", flush=True)):
        main()
