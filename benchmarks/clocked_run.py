"""Runs a config with whichever goldrun is importable, and writes when each stage began, and the case's row.

python clocked_run.py CONFIG STORE RESULT
"""

import json
import logging
import os
import sys
import time
from pathlib import Path

import pyarrow.parquet as pq

import goldrun
from goldrun.system.progress import log


class Clock(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        #: Each has a message, the wall clock, and the CPU seconds of this process and of its children that have ended.
        self.events: list[tuple[str, float, float]] = []

    def emit(self, record: logging.LogRecord) -> None:
        message = "finished" if hasattr(record, "finished") else record.getMessage()
        self.events.append((message, time.perf_counter(), sum(os.times()[:4])))
        if not hasattr(record, "stage"):
            print(f"  {record.getMessage()}", flush=True)


if __name__ == "__main__":
    log.addHandler(clock := Clock())
    log.setLevel(logging.INFO)
    log.propagate = False
    run = goldrun.run(sys.argv[1], sys.argv[2])
    (row,) = pq.read_table(run.report / "cases.parquet").to_pylist()
    Path(sys.argv[3]).write_text(json.dumps({"events": clock.events, "case": row}, default=str))
