"""Imports what msprof or torch_npu exported: a folder, a CSV file or a timeline."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from goldrun.runtimes.ascend.profile.folders import find_export
from goldrun.runtimes.ascend.profile.tasks import read_tasks
from goldrun.runtimes.ascend.profile.timeline import is_ascend_timeline, read_timeline
from goldrun.runtimes.recording import Recording


def read_export(path: Path, warmup: int, events_in: Callable[[Path], Any]) -> Recording | None:
    """Returns None for a trace of another tool's."""
    paths, notes = find_export(path) if path.is_dir() else ([path], [])
    if paths[0].suffix.lower() != ".json":
        recording = read_tasks(paths, warmup)
    elif is_ascend_timeline(events := events_in(paths[0])):
        recording = read_timeline(events, warmup)
    else:
        return None
    return replace(recording, notes=(*notes, *recording.notes))
