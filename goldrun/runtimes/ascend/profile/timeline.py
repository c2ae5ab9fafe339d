"""Reads the device's tasks from msprof_*.json and trace_view.json."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from goldrun.runtimes.ascend.profile.tasks import EXACT, summarise_tasks
from goldrun.runtimes.recording import Recording

_DEVICE = "Ascend Hardware"
_LINKS = ("HCCL", "Communication")


def _processes(events: Sequence[Mapping[str, Any]]) -> dict[object, str]:
    return {event.get("pid"): event["args"]["name"] for event in events if event.get("name") == "process_name"}


def is_ascend_timeline(events: Sequence[Mapping[str, Any]]) -> bool:
    return _DEVICE in _processes(events).values()


def read_timeline(events: Sequence[Mapping[str, Any]], warmup: int) -> Recording:
    processes, rows = _processes(events), []
    for event in events:
        process = processes.get(event.get("pid")) if event.get("ph") == "X" else None
        is_link = process in _LINKS and event["name"].startswith("hcom")
        if process == _DEVICE or is_link:
            core = "HCCL" if is_link else event.get("args", {}).get("Task Type")
            stream = None if is_link else str(event.get("tid"))
            rows.append((event["name"], core, stream, str(event["ts"]), float(event["dur"])))
    *texts, starts, lengths = zip(*rows, strict=True) if rows else [()] * 5
    columns = [pa.array(each, pa.string()).dictionary_encode() for each in texts]
    columns += [pa.array(starts, pa.string()).cast(EXACT), pa.array(lengths, pa.float64())]
    notes = ["A timeline has no operator types or shapes, which op_summary and kernel_details have."]
    table = pa.table(columns, names=["name", "core", "stream", "start", "length"])
    return summarise_tasks(table, warmup, notes, has_housekeeping=True)
