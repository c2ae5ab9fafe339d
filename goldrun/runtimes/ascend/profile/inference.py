"""Turns the profile of a converted model's inferences into that of one."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from goldrun.runtimes.ascend.dumps.graph import Graph, GraphOperator
from goldrun.runtimes.ascend.profile.folders import find_export
from goldrun.runtimes.ascend.profile.tasks import read_tasks
from goldrun.runtimes.intervals import union_length
from goldrun.schemas.errors import InputError
from goldrun.schemas.profiles import OperatorProfile, OperatorTime, Origin, Slice

Task = dict[str, Any]

_PS_PER_US = 1e6


def _inferences(tasks: list[Task]) -> list[list[Task]]:
    """Splits the tasks into inferences, which not every version numbers, at the first operator of the usual count."""
    counts = Counter(task["name"] for task in tasks)
    ((usual, _),) = Counter(counts.values()).most_common(1)
    first, found = next(task["name"] for task in tasks if counts[task["name"]] == usual), list[list[Task]]()
    for task in tasks:
        if task["name"] == first:
            found.append([])
        if found:
            found[-1].append(task)
    return found


def _origin(operator: GraphOperator | None, graph: Graph, nodes: Mapping[str, Sequence[str]]) -> Origin:
    if operator is None or operator.is_adapter:
        return Origin()
    ports = filter(None, (graph.origin((operator.name, index)) for index in range(len(operator.outputs))))
    return Origin(
        tuple(name for node in operator.originals for name in nodes.get(node, ())[:1]),
        tuple(name for node, index in ports for name in nodes.get(node, ())[index : index + 1]),
        2 if any(output.dtype in ("DT_FLOAT16", "DT_BF16") for output in operator.outputs) else 4,
    )


def read_inference(folder: Path, warmup: int, graph: Graph, nodes: Mapping[str, Sequence[str]]) -> OperatorProfile:
    """Averages the inferences after warm-up. The time between two is the application's, and is left out."""
    recording = read_tasks(find_export(folder)[0])
    if recording.timeline is None:
        raise InputError("it has no start times")
    tasks = [task for task in recording.timeline.sort_by("start").to_pylist() if task["name"]]
    if not any(task["name"] in graph.operators for task in tasks):
        raise InputError("it has none of the model's operators")
    every = _inferences(tasks)
    kept = every[min(warmup, len(every) - 1) :]
    lengths, span_us, busy_us = defaultdict(list), 0.0, 0.0
    for inference in kept:
        starts, durations = (np.array([task[key] for task in inference]) for key in ("start", "length"))
        span_us += float((starts + durations).max() - starts[0])
        busy_us += union_length(starts, durations)
        for task in inference:
            lengths[task["name"]].append(task["length"])
    rows, scale = {row["name"]: row for row in recording.leaves.to_pylist()}, _PS_PER_US / len(kept)

    def averaged(name: str) -> OperatorTime:
        row, operator, count = rows[name.strip()], graph.operators.get(name), len(lengths[name]) / len(kept)
        is_adapter, moved = operator is not None and operator.is_adapter, row["raw_bytes_accessed"]
        return OperatorTime(
            name,
            operator.type if operator else row["op_type"] or row["core"] or "",
            sum(lengths[name]) * scale,
            count,
            row["shapes"],
            flops=0 if is_adapter else None,
            bytes_accessed=moved / row["count"] * count if is_adapter and moved else None,
            origin=_origin(operator, graph, nodes),
            core=row["core"],
        )

    last, is_cold = kept[-1], warmup and len(every) == 1
    timeline = (
        Slice(
            each["name"], each["op_type"], (each["start"] - last[0]["start"]) * _PS_PER_US, each["length"] * _PS_PER_US
        )
        for each in last
    )
    return OperatorProfile(
        span_us * scale,
        tuple(map(averaged, lengths)),
        notes=("The application ran only one inference, so the profile is of a cold one.",) if is_cold else (),
        idle_ps=max(span_us - busy_us, 0) * scale,
        timeline=tuple(timeline),
    )
