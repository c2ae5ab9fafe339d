"""Gathers what the page shows of each case. The tables are read one case at a time."""

import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldrun.history.series import Series, figures_of
from goldrun.report.render.gallery import SAMPLE_COLUMNS, galleries, shown_samples, task_figures
from goldrun.report.render.modules import module_tree
from goldrun.report.render.quantisation import search_details
from goldrun.report.render.stored import StoredRun, culprit_of, figures_in_words, parsed
from goldrun.schemas.errors import InputError
from goldrun.schemas.tables import TABLES
from goldrun.store.runs import Row, conformed, opened_table, status_of
from goldrun.system.progress import log

_TENSOR_COLUMNS = (
    *("tensor", "sample", "position", "op", "op_type", "is_output", "status", "reason", "dtype", "shape", "culprit"),
    *("relative_euclidean_distance", "cosine_similarity", "max_absolute_error", "local_error", "allowance"),
    *("diagnosis", "module", "module_types", "returned_by", "channel_axis", "channel_errors"),
)
_OP_COLUMNS = (
    *("level", "name", "op_type", "count", "time", "raw_time", "raw_flops", "utilization", "waste", "intensity"),
    *("bound", "flops_source", "peak_flops", "peak_bandwidth", "peak_source", "note", "module"),
)
_PROVENANCE = (
    *("run_id", "case_id", "started_at", "precision", "effective_precision", "samples", "synthetic_inputs", "runtime"),
    *("hardware", "temperature_before_c", "temperature_after_c", "clock_before_mhz", "clock_after_mhz", "throttled"),
    *("model_hash", "baseline_model_hash", "golden_model_hash", "inputs_hash", "build_hash", "golden_hash"),
    *("git_commit", "git_dirty", "versions", "kernel"),
)
_MOST_CHANNELS, _BINS = 1024, 30


def brief(value: Any) -> Any:
    """Rounds a float to the digits that the page shows. JSON has no NaN or infinity, so those become text."""
    if not isinstance(value, float):
        return value
    if not math.isfinite(value):
        return str(value).replace("nan", "NaN").replace("inf", "Infinity")
    return float(f"{value:.7g}" if 0.99 < value < 1.01 else f"{value:.4g}")


def _by_case(
    folder: Path, name: str, columns: Sequence[str], reduce: Callable[[pa.Table], pa.Table] = lambda table: table
) -> Iterator[tuple[str, pa.Table]]:
    """Yields each case's id and rows, which lie together in the file. `reduce` keeps them from filling the memory."""
    names, current, kept = ["case_id", *columns], "", None
    try:
        with opened_table(folder / f"{name}.parquet", name) as file:
            for batch in file.iter_batches(1 << 16, columns=names, use_threads=False):
                table = conformed(pa.table(batch), name, names)
                for case_id in pc.unique(table["case_id"]).to_pylist():
                    part = table.filter(pc.equal(table["case_id"], case_id))
                    if case_id != current and kept is not None:
                        yield current, kept
                    kept = reduce(pa.concat_tables([kept, part]) if case_id == current else part)
                    current = case_id
    except InputError as error:
        log.warning("Skipped: %s", error)
        return
    if kept is not None:
        yield current, kept


def _one_sample_per_tensor(table: pa.Table) -> pa.Table:
    """Keeps one row for each tensor: a culprit's, or else a failing one, a replayed one, or that with most error."""
    distance = np.nan_to_num(table["relative_euclidean_distance"].fill_null(-1.0).to_numpy(), nan=np.inf)
    flags = [
        table["local_error"].is_valid(),
        pc.equal(table["status"], "failed"),
        table["culprit"],
        table["channel_axis"].is_valid(),
    ]
    order = np.lexsort([distance, *(flag.fill_null(False).to_numpy() for flag in flags)])[::-1]
    positions = table["position"].fill_null(-1).to_numpy()[order]
    return table.take(order[np.unique(positions, return_index=True)[1]])


def _columns(table: pa.Table, names: Sequence[str]) -> dict[str, list[Any]]:
    return {name: list(map(brief, table[name].to_pylist())) for name in names}


def _channels(row: Row) -> dict[str, Any]:
    """Returns the errors by channel. If there are many channels, each group of them is shown by its worst."""
    errors = np.array(row["channel_errors"], float)
    step = -(-len(errors) // _MOST_CHANNELS)
    worst = np.maximum.reduceat(errors, np.arange(0, len(errors), step))
    return {"axis": row["channel_axis"], "step": step, "errors": list(map(brief, worst.tolist()))}


def _tensors(table: pa.Table) -> dict[str, Any]:
    with_channels = table.filter(table["channel_axis"].is_valid()).to_pylist()
    channels = [{"tensor": row["tensor"], **_channels(row)} for row in with_channels]
    return {"tensors": _columns(table, _TENSOR_COLUMNS[:-2]), "channels": channels}


def _latencies(table: pa.Table) -> dict[str, Any]:
    values = table.filter(pc.invert(table["warmup"]))["latency_ms"].to_numpy()
    # A few very slow ones would squeeze the rest into one bar.
    low, high = np.percentile(values, [0, 95]) if len(values) else (0, 0)
    usual = values[values <= high + 2 * (high - low)]
    counts, edges = np.histogram(usual, min(_BINS, max(len(usual) // 2, 1)))
    beyond = {"beyond": len(values) - len(usual), "slowest": float(values.max(initial=0))}
    return {"histogram": {"counts": counts.tolist(), "edges": edges.tolist(), **beyond}}


def _trends(series: Series) -> dict[str, Any]:
    figures = list(map(figures_of, series.rows))
    return {
        "dates": [f"{row['started_at']:%Y-%m-%d %H:%M}" for row in series.rows],
        "statuses": list(map(status_of, series.rows)),
        "figures": [[name, [brief(each.get(name)) for each in figures]] for name in figures[-1] or figures[0]],
        "changes": [{"figure": name, **vars(change)} for name, change in series.changes()],
    }


def _provenance(row: Row) -> list[tuple[str, str]]:
    found = []
    for column in (column for column in _PROVENANCE if row[column] is not None):
        if column in ("runtime", "hardware", "versions"):
            found.append((column, "; ".join(f"{key}: {value}" for key, value in parsed(row, column).items())))
        else:
            text = f"{row[column]:%Y-%m-%d %H:%M:%S} UTC" if column == "started_at" else str(row[column])
            found.append((column.replace("_", " "), {"True": "yes", "False": "no"}.get(text, text)))
    return found


def _case_facts(run: StoredRun, row: Row) -> dict[str, Any]:
    stored = parsed(row, "culprits") or ()
    culprits = [each | {"words": culprit_of(each).fault, "place": culprit_of(each).place} for each in stored]
    numbers = ("latency_p50_ms", "latency_p95_ms", "load_ms", "first_inference_ms", "peak_memory_mb")
    return {
        **{
            key: brief(row[key]) for key in ("label", "reason", "notes", "not_checked", "samples", "coverage", *numbers)
        },
        "validation": parsed(row, "validation"),
        **search_details(row),
        "task": task_figures(row),
        "status": status_of(row),
        "figures": list(figures_in_words(row).items()),
        "culprits": culprits,
        "trends": _trends(run.series[row["case_id"]]),
        "provenance": _provenance(row),
    }


def _rows(columns: dict[str, list[Any]]) -> Iterator[Row]:
    return (dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True))


def case_details(run: StoredRun) -> Iterator[dict[str, Any]]:
    """Yields each case's details in the order of the cases, which every table follows."""
    parts: list[tuple[Iterator[tuple[str, pa.Table]], Callable[[pa.Table], dict[str, Any]]]] = [
        (_by_case(run.folder, "tensors", _TENSOR_COLUMNS, _one_sample_per_tensor), _tensors),
        (_by_case(run.folder, "ops", _OP_COLUMNS), lambda table: {"ops": _columns(table, _OP_COLUMNS)}),
        (_by_case(run.folder, "timings", ("latency_ms", "warmup")), _latencies),
        (
            _by_case(run.folder, "counters", names := TABLES["counters"].names[2:]),
            lambda table: {"counters": _columns(table, names)},
        ),
    ]
    if any(row["task"] for row in run.cases):  # The reports of the first release have no table of samples.
        parts.append((_by_case(run.folder, "samples", SAMPLE_COLUMNS, shown_samples), galleries))
    waiting = [next(tables, None) for tables, _ in parts]
    for row in run.cases:
        details = _case_facts(run, row)
        for index, (tables, describe) in enumerate(parts):
            if (found := waiting[index]) and found[0] == row["case_id"]:
                details |= describe(found[1])
                waiting[index] = next(tables, None)
        tensors = details.get("tensors", {})
        details["modules"] = module_tree(_rows(tensors), _rows(details.get("ops", {})), details["culprits"])
        for name in ("module_types", "returned_by"):  # Only the tree needs these.
            tensors.pop(name, None)
        yield details
