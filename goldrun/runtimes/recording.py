"""The form in which any runtime's profile is handed on: a table of operators, and perhaps a timeline."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from goldrun.schemas.profiles import OperatorProfile, Peaks, Slice
from goldrun.schemas.tables import OPS

Reals = NDArray[np.float64]

#: A source fills in these columns. `level` is `op` or `communication`.
LEAVES = pa.schema(
    map(
        OPS.field,
        (
            *("level", "name", "op_type", "count", "raw_time", "raw_flops", "raw_bytes_accessed"),
            *("flops_source", "bytes_source", "shapes", "operators", "core", "note"),
        ),
    )
)

#: A row is one execution, in microseconds from any origin. Those of one track follow each other, or nearly so.
TIMELINE = pa.schema(
    {"name": pa.string(), "op_type": pa.string(), "track": pa.string(), "start": pa.float64(), "length": pa.float64()}
)


@dataclass(frozen=True)
class Recording:
    leaves: pa.Table
    #: It is None where the source has no usable timeline.
    idle_ps: float | None
    timeline: pa.Table | None = None
    peaks: Peaks = field(default_factory=Peaks)
    notes: tuple[str, ...] = ()
    #: The source gave only shares, so these columns are in arbitrary units and are not shown.
    relative: tuple[str, ...] = ()


def _end_to_end(profile: OperatorProfile) -> list[Slice]:
    starts = np.cumsum([0, *(each.time_ps for each in profile.operators)])
    return [Slice(op.name, op.op_type, start, op.time_ps) for op, start in zip(profile.operators, starts, strict=False)]


def recording_of(profile: OperatorProfile) -> Recording:
    leaves = [
        {
            **{key: getattr(each, key) for key in ("name", "op_type", "count", "shapes", "note", "core")},
            "level": "op",
            "raw_time": each.time_ps,
            "raw_flops": None if each.flops is None else float(each.flops),
            "raw_bytes_accessed": None if each.bytes_accessed is None else float(each.bytes_accessed),
            "flops_source": None if each.flops is None else "estimated",
            "bytes_source": None if each.bytes_accessed is None else "estimated",
            "operators": each.operators or None,
        }
        for each in profile.operators
    ]
    track = "operators" if profile.timeline else "mean times, laid end to end"
    timeline = [
        {"name": s.name, "op_type": s.op_type, "track": track, "start": s.start_ps / 1e6, "length": s.time_ps / 1e6}
        for s in profile.timeline or _end_to_end(profile)
    ]
    between_ps = max(profile.total_ps - sum(each.time_ps for each in profile.operators), 0)
    return Recording(
        pa.Table.from_pylist(leaves, LEAVES),
        between_ps if profile.idle_ps is None else profile.idle_ps,
        pa.Table.from_pylist(timeline, TIMELINE),
        profile.peaks,
        profile.notes,
    )


def reals(column: pa.ChunkedArray | pa.Array) -> Reals:
    """Converts a column to float64, with NaN in place of null."""
    return np.asarray(column.to_numpy(zero_copy_only=False), np.float64)


def nullable(values: Reals) -> pa.Array:
    return pa.array(values, pa.float64(), mask=~np.isfinite(values))


def sums(groups: NDArray[Any], count: int, values: Reals) -> Reals:
    """Adds up each group's known values. The sum of a group that has none is NaN."""
    known = ~np.isnan(values)
    totals = np.bincount(groups, np.where(known, values, 0), count)
    return np.where(np.bincount(groups, known, count) > 0, totals, np.nan)
