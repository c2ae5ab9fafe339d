"""Gathers what the page shows of each case. The tables are read one case at a time."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from goldrun.report.render.gallery import MOST_SAMPLES, SAMPLE_COLUMNS, galleries, task_figures
from goldrun.report.render.modules import module_tree
from goldrun.report.render.quantisation import search_details
from goldrun.report.render.rounding import brief_columns, brief_rows
from goldrun.report.render.steps import STEP_COLUMNS, step_details
from goldrun.report.render.stored import culprit_of, figures_in_words, parsed
from goldrun.schemas.errors import InputError
from goldrun.schemas.tables import TABLES
from goldrun.store.layout import Store
from goldrun.store.runs import Row, conformed, opened_table, status_of
from goldrun.system.progress import log

_TENSOR_COLUMNS = (
    *("tensor", "sample", "position", "op", "op_type", "is_output", "status", "reason", "dtype", "shape", "culprit"),
    *("relative_euclidean_distance", "cosine_similarity", "max_absolute_error", "local_error", "allowance"),
    *("diagnosis", "module", "module_types", "returned_by"),
)
_GRAPH_COLUMNS = ("piece_inputs", "baseline_distance")
_CHANNEL_COLUMNS = ("channel_axis", "channel_errors")
_OP_COLUMNS = (
    *("level", "name", "op_type", "count", "time", "raw_time", "raw_flops", "utilization", "waste", "intensity"),
    *("bound", "flops_source", "peak_flops", "peak_bandwidth", "peak_source", "note", "module", "operators"),
)
_PROVENANCE = (
    *("run_id", "case_id", "started_at", "precision", "effective_precision", "samples", "synthetic_inputs", "runtime"),
    *("hardware", "temperature_before_c", "temperature_after_c", "clock_before_mhz", "clock_after_mhz", "throttled"),
    *("battery_percent", "charging", "thermal_status"),
    *("model_hash", "baseline_model_hash", "golden_model_hash", "inputs_hash", "build_hash", "golden_hash"),
    *("git_commit", "git_dirty", "versions", "kernel"),
)
_MOST_CHANNELS, _BINS = 1024, 30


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
                    kept = reduce(pa.concat_tables([kept, part])) if case_id == current else part
                    current = case_id
    except InputError as error:
        log.warning("Skipped: %s", error)
        return
    if kept is not None:
        yield current, kept


def _telling_rows(table: pa.Table) -> NDArray[np.intp]:
    """Picks one row for each tensor: a culprit's, or else a failing one, a replayed one, or that with most error."""
    distance = np.nan_to_num(table["relative_euclidean_distance"].fill_null(-1.0).to_numpy(), nan=np.inf)
    flags = [
        table["local_error"].is_valid(),
        pc.equal(table["status"], "failed"),
        table["baseline_distance"].is_valid(),
        table["culprit"],
        table["channel_axis"].is_valid(),
    ]
    order = np.lexsort([distance, *(flag.fill_null(False).to_numpy() for flag in flags)])[::-1]
    positions = table["position"].fill_null(-1).to_numpy()[order]
    rows: NDArray[np.intp] = order[np.unique(positions, return_index=True)[1]]
    return rows


def _without_further_samples(table: pa.Table) -> pa.Table:
    """Keeps the outputs on every sample, and each other tensor on its most telling one."""
    return table.take(np.union1d(_telling_rows(table), np.flatnonzero(table["is_output"].fill_null(False).to_numpy())))


def _channels(row: Row) -> dict[str, Any]:
    """Returns the errors by channel. If there are many channels, each group of them is shown by its worst."""
    errors = np.array(row["channel_errors"], float)
    step = -(-len(errors) // _MOST_CHANNELS)
    worst = np.maximum.reduceat(errors, np.arange(0, len(errors), step))
    return {"axis": row["channel_axis"], "step": step, "errors": brief_rows([worst.tolist()])[0]}


def _sample_distances(table: pa.Table) -> list[float | None]:
    """Returns each sample's largest distance of an output."""
    distances = table["relative_euclidean_distance"]
    counts = pc.and_(table["is_output"], distances.is_valid()).fill_null(False).to_numpy()
    samples = table["sample"].fill_null(0).to_numpy()[counts]
    worst = np.full(samples.max(initial=-1) + 1, -1.0)
    with np.errstate(invalid="ignore"):
        np.maximum.at(worst, samples, distances.to_numpy()[counts])
    return brief_rows([[None if each < 0 else each for each in worst[:MOST_SAMPLES].tolist()]])[0]


def _tensors(table: pa.Table) -> dict[str, Any]:
    shown = table.take(_telling_rows(table))
    has_channels = shown["channel_axis"].null_count < len(shown)
    with_channels = shown.filter(shown["channel_axis"].is_valid()).to_pylist() if has_channels else []
    # Only a culprit, or the place where two models part, is drawn among its neighbours.
    is_drawn = pc.any(shown["culprit"]).as_py() or shown["baseline_distance"].null_count < len(shown)
    return {
        "tensors": brief_columns(shown, (*_TENSOR_COLUMNS, *(_GRAPH_COLUMNS if is_drawn else ()))),
        "channels": [{"tensor": row["tensor"], **_channels(row)} for row in with_channels],
        "sample_distances": _sample_distances(table),
    }


def _latencies(table: pa.Table) -> dict[str, Any]:
    values = table.filter(pc.invert(table["warmup"]))["latency_ms"].to_numpy()
    # A few very slow ones would squeeze the rest into one bar.
    low, high = np.percentile(values, [0, 95]) if len(values) else (0, 0)
    usual = values[values <= high + 2 * (high - low)]
    counts, edges = np.histogram(usual, min(_BINS, max(len(usual) // 2, 1)))
    beyond = {"beyond": len(values) - len(usual), "slowest": float(values.max(initial=0))}
    return {"histogram": {"counts": counts.tolist(), "edges": edges.tolist(), **beyond}}


def _provenance(row: Row) -> list[tuple[str, str]]:
    found = []
    for column in (column for column in _PROVENANCE if row[column] is not None):
        if column in ("runtime", "hardware", "versions"):
            found.append((column, "; ".join(f"{key}: {value}" for key, value in parsed(row, column).items())))
        else:
            text = f"{row[column]:%Y-%m-%d %H:%M:%S} UTC" if column == "started_at" else str(row[column])
            found.append((column.replace("_", " "), {"True": "yes", "False": "no"}.get(text, text)))
    return found


def _command(store: Store, culprit: Row) -> str | None:
    """Returns the command that runs a culprit's reproducer, which has moved if the store has."""
    if not culprit.get("reproducer"):
        return None
    _, found, inside = culprit["reproducer"].rpartition("/artifacts/")
    config = (store.root / "artifacts" / inside if found else Path(inside)) / "config.yaml"
    return f"goldrun run {shlex.quote(str(config))} --experiment"


def _case_facts(store: Store, row: Row) -> dict[str, Any]:
    stored = parsed(row, "culprits") or ()
    culprits = [
        each | {"words": culprit_of(each).fault, "place": culprit_of(each).place, "command": _command(store, each)}
        for each in stored
    ]
    numbers: tuple[str, ...] = ("latency_p50_ms", "latency_p95_ms", "load_ms", "first_inference_ms", "peak_memory_mb")
    numbers += ("prefill_tokens_per_s", "bandwidth_share")
    return {
        **{key: row[key] for key in ("label", "reason", "notes", "not_checked", "samples", "coverage", *numbers)},
        **{key: parsed(row, key) for key in ("validation", "course")},
        **search_details(row),
        "task": task_figures(row),
        "status": status_of(row),
        "figures": list(figures_in_words(row).items()),
        "culprits": culprits,
        "provenance": _provenance(row),
    }


def _rows(columns: dict[str, list[Any]]) -> Iterator[Row]:
    return (dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True))


def case_details(store: Store, folder: Path, cases: Sequence[Row]) -> Iterator[dict[str, Any]]:
    """Yields each case's details in the order of the cases, which every table follows."""
    tensor_columns = (*_TENSOR_COLUMNS, *_GRAPH_COLUMNS, *_CHANNEL_COLUMNS)
    parts: list[tuple[Iterator[tuple[str, pa.Table]], Callable[[pa.Table], dict[str, Any]]]] = [
        (_by_case(folder, "tensors", tensor_columns, _without_further_samples), _tensors),
        (_by_case(folder, "ops", _OP_COLUMNS), lambda table: {"ops": brief_columns(table, _OP_COLUMNS)}),
        (_by_case(folder, "timings", ("latency_ms", "warmup")), _latencies),
        (
            _by_case(folder, "counters", names := TABLES["counters"].names[2:]),
            lambda table: {"counters": brief_columns(table, names)},
        ),
    ]
    if any(row["task"] for row in cases):  # The reports of the first release have no table of samples.
        parts.append((_by_case(folder, "samples", SAMPLE_COLUMNS), galleries))
    if any(row["course"] for row in cases):
        first = (*_OP_COLUMNS, "phase")
        parts.append((_by_case(folder, "steps", STEP_COLUMNS), step_details))
        parts.append((_by_case(folder, "first_ops", first), lambda table: {"first_ops": brief_columns(table, first)}))
    waiting = [next(tables, None) for tables, _ in parts]
    for row in cases:
        details = _case_facts(store, row)
        for index, (tables, describe) in enumerate(parts):
            if (found := waiting[index]) and found[0] == row["case_id"]:
                details |= describe(found[1])
                waiting[index] = next(tables, None)
        tensors, operators = details.get("tensors", {}), details.get("ops", {})
        has_modules = any(map(any, (each.get("module", ()) for each in (tensors, operators))))
        details["modules"] = module_tree(_rows(tensors), _rows(operators), details["culprits"]) if has_modules else []
        for name in ("module_types", "returned_by"):  # Only the tree needs these.
            tensors.pop(name, None)
        yield details
