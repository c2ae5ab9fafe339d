"""Reads op_profile JSON in TensorFlow's old schema and XProf's current one, and writes the current one."""

import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic.alias_generators import to_camel

from goldrun.runtimes.recording import LEAVES, Recording
from goldrun.schemas.errors import InputError
from goldrun.schemas.profiles import PS_PER_S, Peaks

_IDLE = "IDLE"
_COMMUNICATION = "communication"
_UNLISTED = "(not listed)"
#: XProf prunes its lists too. `numChildren` keeps the count.
_MOST_CHILDREN = 100
_ZERO = "The file gives no FLOPs or 0, which XProf also writes for unknown."
_Time = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class _Message(BaseModel):
    """Protobuf's JSON allows both spellings of a key, and null for a default."""

    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        return {key: value for key, value in given.items() if value is not None} if isinstance(given, dict) else given


class _Metrics(_Message):
    time: _Time = 0
    flops: float = 0
    uncapped_flops: float = 0
    memory_bandwidth: float = 0
    bandwidth_utils: list[float] = []
    raw_time: _Time = 0
    raw_flops: float = 0
    raw_bytes_accessed: float = 0
    raw_bytes_accessed_array: list[float] = []
    occurrences: float = 0

    @property
    def moved(self) -> float:
        return self.raw_bytes_accessed or sum(self.raw_bytes_accessed_array[:1])

    @property
    def bandwidth(self) -> float:
        return self.memory_bandwidth or sum(self.bandwidth_utils[:1])


class _Instruction(_Message):
    expression: str = ""
    provenance: str = ""


class _Node(_Message):
    name: str = ""
    metrics: _Metrics = _Metrics()
    children: list["_Node"] = []
    xla: _Instruction = _Instruction()


class _Profile(_Message):
    by_category: _Node


def _implied_peaks(root: _Node) -> Peaks:
    """Works out the peaks behind the file's shares. A bandwidth share that was capped at 1 tells nothing."""
    top, nodes = root.metrics, [root.metrics, *(category.metrics for category in root.children)]
    share = top.uncapped_flops or top.flops
    peak = top.raw_flops * PS_PER_S / (share * top.raw_time) if min(share, top.raw_flops, top.raw_time) > 0 else None
    usable = [each for each in nodes if min(each.moved, each.raw_time) > 0 and 0 < each.bandwidth != 1]
    bandwidth = usable[0].moved * PS_PER_S / (usable[0].raw_time * usable[0].bandwidth) if usable else None
    return Peaks(peak, bandwidth, "profile" if peak or bandwidth else None)


def read_op_profile(document: Mapping[str, Any]) -> Recording:
    try:
        root = _Profile.model_validate(document).by_category
    except ValidationError as error:
        first = error.errors()[0]
        advice = " Export it grouped by category." if len(first["loc"]) == 1 else ""
        raise InputError(f"{'.'.join(map(str, first['loc']))}: {first['msg']}.{advice}") from error
    peaks, top = _implied_peaks(root), root.metrics
    total_ps = top.raw_time or PS_PER_S
    # An old file may hold shares alone. They go through the same sums, against a peak of 1.
    relative: tuple[str, ...] = () if top.raw_time else ("raw_time",)
    if not peaks.flops_per_s and top.flops > 0:
        relative, peaks = (*relative, "raw_flops", "raw_bytes_accessed"), Peaks(1, 1)

    def amounts(each: _Metrics) -> np.ndarray[Any, Any]:
        time_ps = each.raw_time if top.raw_time else each.time * total_ps
        if "raw_flops" in relative:
            return np.array([time_ps, each.flops * total_ps / PS_PER_S, each.bandwidth * time_ps / PS_PER_S, 0])
        return np.array([time_ps, each.raw_flops, each.moved, each.occurrences])

    def leaf(category: str, node: _Node, values: np.ndarray[Any, Any]) -> dict[str, Any]:
        time_ps, *others = values.tolist()
        flops, moved, count = (value if 0 < value < math.inf else None for value in others)
        return {
            "level": _COMMUNICATION if category == _COMMUNICATION else "op",
            "name": node.name,
            "op_type": category,
            "count": count,
            "raw_time": time_ps,
            "raw_flops": flops,
            "raw_bytes_accessed": moved,
            "flops_source": flops and "estimated",
            "bytes_source": moved and "estimated",
            "shapes": node.xla.expression or None,
            "operators": [node.xla.provenance] if node.xla.provenance else None,
            "note": None if flops else _ZERO,
        }

    leaves, idle_ps = [], None
    for category in root.children:
        rest = amounts(category.metrics)
        if category.name == _IDLE:
            idle_ps = float(rest[0])
            continue
        for node in category.children:
            leaves.append(leaf(category.name, node, amounts(node.metrics)))
        left = rest - sum(amounts(node.metrics) for node in category.children)
        if left[0] > 1e-6 * rest[0]:
            pruned = _Node(name=f"{category.name} {_UNLISTED}") if category.children else category
            leaves.append(leaf(category.name, pruned, np.where(left > 1e-9 * rest, left, 0)))
    left = amounts(top) - sum(amounts(category.metrics) for category in root.children)
    if root.children and left[0] > 1e-6 * total_ps:
        leaves.append(leaf(_UNLISTED, _Node(name=_UNLISTED), np.where(left > 1e-9 * amounts(top), left, 0)))
    notes = ("The file holds shares but no absolute figures.",) if relative else ()
    return Recording(pa.Table.from_pylist(leaves, LEAVES), idle_ps, peaks=peaks, notes=notes, relative=relative)


def _node(row: Mapping[str, Any], children: list[Any], count: int, unit_ps: float) -> dict[str, Any]:
    """Makes a node of the op_profile. Protobuf has no null, so what is unknown becomes 0."""
    time_ps, flops = row["raw_time"] or (row["time"] or 0) * unit_ps, row["flops"] or 0
    occurrences = 0 if row["level"] == "total" else min(round(row["count"] or 0), 2**32 - 1)
    metrics = {
        "flops": min(flops, row["time"] or 0),
        "uncappedFlops": flops,
        "bandwidthUtils": [min(row["memory_bandwidth"] or 0, 1), 0, 0],
        "rawTime": time_ps,
        "rawFlops": row["raw_flops"] or 0,
        "bf16Flops": row["raw_flops"] or 0,
        "rawBytesAccessedArray": [row["raw_bytes_accessed"] or 0, 0, 0],
        "occurrences": occurrences,
        "avgTimePs": time_ps / occurrences if occurrences else 0,
    }
    node = {"name": row["name"], "metrics": metrics, "children": children, "numChildren": count}
    if row["level"] in ("total", "category"):
        return node
    xla = {"op": row["op_type"], "expression": row["shapes"], "provenance": ", ".join(row["operators"] or ())}
    category = {"idle": _IDLE, _COMMUNICATION: _COMMUNICATION}.get(row["level"], row["op_type"])
    return node | {"xla": {key: text or "" for key, text in (xla | {"category": category}).items()}}


def _groups(tree: pa.Table) -> Iterator[tuple[dict[str, Any], pa.Table]]:
    """Yields each child of the total, with its own children."""
    heads = pc.indices_nonzero(pc.equal(tree["level"], "category")).to_pylist()
    links = tree.filter(pc.equal(tree["level"], _COMMUNICATION))
    for head, end in zip(heads, [*heads[1:], len(tree) - len(links) - 1], strict=False):
        yield tree.slice(head, 1).to_pylist()[0], tree.slice(head + 1, end - head - 1)
    if len(links):
        summed = {name: pc.sum(links[name]).as_py() for name in ("count", "time", "raw_time")}
        yield dict.fromkeys(tree.column_names) | summed | {"level": "category", "name": _COMMUNICATION}, links


def write_op_profile(tree: pa.Table, path: Path) -> None:
    total, idle = tree.slice(0, 1).to_pylist()[0], tree.slice(len(tree) - 1).to_pylist()[0]
    busy = 1 - (idle["time"] or 0)

    def root(name: str, scale: float, *, with_idle: bool) -> dict[str, Any]:
        def node(row: Mapping[str, Any], children: list[Any], count: int) -> dict[str, Any]:
            shares = {key: (row[key] or 0) * scale for key in ("time", "flops")}
            return _node({**row, **shares}, children, count, PS_PER_S / scale)

        children = [
            node(head, [node(row, [], 0) for row in own.slice(0, _MOST_CHILDREN).to_pylist()], len(own))
            for head, own in _groups(tree)
        ]
        if with_idle and idle["time"] is not None:
            children.append(node(idle | {"name": _IDLE}, [], 0))
        children.sort(key=lambda child: -child["metrics"]["rawTime"])
        own = {"name": name, "time": 1 / scale, "raw_time": (total["raw_time"] or 0) / scale}
        return node(
            total | own | {"memory_bandwidth": (total["memory_bandwidth"] or 0) * scale}, children, len(children)
        )

    document = {
        "byCategory": root("by_category", 1, with_idle=True),
        "byCategoryExcludeIdle": root("by_category", 1 / (busy or 1), with_idle=False),
    }
    path.write_text(json.dumps(document, allow_nan=False))
