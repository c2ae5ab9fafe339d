"""The one profile model: operators from any source, summed into a tree with op_profile's six metrics."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from goldrun.runtimes.recording import Recording, nullable, reals, recording_of, sums
from goldrun.schemas.profiles import PS_PER_S, OperatorProfile, Peaks
from goldrun.schemas.tables import OPS

UNTYPED = "(no type)"


def _parents(leaves: pa.Table, groups: NDArray[Any], count: int) -> dict[str, Any]:
    summed = ("count", "raw_time", "raw_flops", "raw_bytes_accessed")
    columns = {name: nullable(sums(groups, count, reals(leaves[name]))) for name in summed}
    for name in ("flops_source", "bytes_source"):
        has = [
            np.bincount(groups, reals(pc.equal(leaves[name], kind).fill_null(False)), count) > 0
            for kind in ("estimated", "measured")
        ]
        columns[name] = pa.array([None, "estimated", "measured", "mixed"]).take(has[0] + 2 * has[1])
    time = np.nan_to_num(reals(leaves["raw_time"])) * reals(pc.equal(leaves["level"], "op"))
    covered = np.bincount(groups, time * reals(pc.is_valid(leaves["raw_flops"])), count)
    with np.errstate(all="ignore"):
        coverage = covered / np.bincount(groups, time, count)
    unknown = "No operator's FLOPs are known; their rows say why."
    notes = [None, "The FLOPs leave out operators for which they are unknown.", unknown]
    kind = np.where(np.isnan(reals(columns["raw_flops"])), 2, coverage < 1)
    return columns | {"flops_coverage": nullable(coverage), "note": pa.array(notes).take(kind)}


def _rows(columns: Mapping[str, Any], **same: Any) -> pa.Table:
    """Makes a part of the table. Columns that are not given are null."""
    count = len(next(iter(columns.values())))
    given = {
        **columns,
        **{name: pa.repeat(pa.scalar(each, OPS.field(name).type), count) for name, each in same.items()},
    }
    arrays = [given[each.name] if each.name in given else pa.nulls(count, each.type) for each in OPS]
    return pa.table(arrays, schema=OPS)


def _leaf_rows(leaves: pa.Table) -> pa.Table:
    return _rows(dict(zip(leaves.column_names, leaves.columns, strict=True)))


def _with_ratios(tree: pa.Table, peaks: Peaks, relative: Sequence[str]) -> pa.Table:
    time_ps, work, moved = (reals(tree[name]) for name in ("raw_time", "raw_flops", "raw_bytes_accessed"))
    seconds, peak, bandwidth = time_ps / PS_PER_S, peaks.flops_per_s or np.nan, peaks.bytes_per_s or np.nan
    with np.errstate(all="ignore"):
        time, flops = seconds / seconds[0], work / (peak * seconds[0])
        ratios = {"time": time, "flops": flops, "utilization": flops / time, "waste": time - flops}
        ratios |= {"memory_bandwidth": moved / (seconds * bandwidth), "intensity": work / moved}
        computing_s, moving_s = work / peak, moved / bandwidth
    is_open = ~(computing_s + moving_s > 0)
    columns = {name: nullable(values) for name, values in ratios.items()}
    columns["bound"] = pa.array(["memory", "compute", None]).take(np.where(is_open, 2, computing_s >= moving_s))
    for name in (*relative, "intensity") if relative else ():
        columns[name] = pa.nulls(len(tree), pa.float64())
    return pa.table([columns[name] if name in columns else tree[name] for name in OPS.names], schema=OPS)


def build_tree(recording: Recording) -> pa.Table:
    """Builds the rows in order: the total, each category by falling time with its operators, communication, idle.

    Every parent is the sum of its children. Where streams overlap, the total is therefore more than the wall time.
    """
    leaves, peaks = recording.leaves, recording.peaks
    is_op = pc.equal(leaves["level"], "op")
    links = leaves.filter(pc.invert(is_op))
    ops = leaves.filter(is_op) if len(links) else leaves
    types = ops["op_type"].combine_chunks().dictionary_encode(null_encoding="encode")
    groups, count = types.indices.to_numpy(), len(types.dictionary)
    named = {"name": types.dictionary.fill_null(UNTYPED), "op_type": types.dictionary}
    categories = _rows(named | _parents(ops, groups, count), level="category")

    total = _parents(leaves, np.zeros(len(leaves), np.int64), 1)
    total["raw_time"] = [(total["raw_time"][0].as_py() or 0) + (recording.idle_ps or 0)]
    total["note"] = [" ".join(filter(None, (total["note"][0].as_py(), peaks.note, *recording.notes))) or None]
    shown = Peaks() if recording.relative else peaks
    known = {"peak_flops": shown.flops_per_s, "peak_bandwidth": shown.bytes_per_s, "peak_source": shown.source}
    nothing = dict.fromkeys(("raw_flops", "raw_bytes_accessed"), None if recording.idle_ps is None else 0)
    why = "The source has no usable timeline." if recording.idle_ps is None else None

    ranks = np.argsort(np.argsort(-reals(categories["raw_time"]), kind="stable"))
    ordered = _leaf_rows(ops.take(np.lexsort((-reals(ops["raw_time"]), ranks[groups]))))
    parts, sizes, first = [_rows(total, level="total", name="total", **known)], np.bincount(groups, None, count), 0
    for group in np.argsort(ranks):
        parts += [categories.slice(group, 1), ordered.slice(first, sizes[group])]
        first += sizes[group]
    parts.append(_leaf_rows(links.sort_by([("raw_time", "descending")])))
    parts.append(_rows({"raw_time": [recording.idle_ps]}, level="idle", name="idle", note=why, **nothing))
    return _with_ratios(pa.concat_tables(parts), peaks, recording.relative)


def operator_rows(profile: OperatorProfile) -> list[dict[str, Any]]:
    recording, modules = recording_of(profile), pa.array([each.module for each in profile.operators], pa.string())
    leaves = recording.leaves.append_column(OPS.field("module"), modules)
    rows: list[dict[str, Any]] = build_tree(replace(recording, leaves=leaves)).to_pylist()
    return rows
