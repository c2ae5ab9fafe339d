"""Gathers what the page shows of a task: its figures with their intervals, and the samples that differ most."""

import json
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from goldrun.report.render.rounding import brief_columns
from goldrun.report.render.stored import parsed
from goldrun.schemas.answers import FIGURES
from goldrun.schemas.tables import SAMPLES
from goldrun.store.runs import Row

SAMPLE_COLUMNS = SAMPLES.names[2:]
_SHOWN = 8
#: A page lists so many samples, each with so many characters of its answers.
MOST_SAMPLES, _LONGEST_ANSWER = 5000, 200
_OF_CLASSES = {
    "top1_agreement": "the best class is the golden's",
    "top1": "the best class is the label",
    "top5": "the label is among the best five",
}
#: Each gallery has its key in the page's data, and the prefix of its columns.
_GALLERIES = {"samples_shown": "", "old_samples": "baseline_"}


def task_figures(row: Row) -> dict[str, Any] | None:
    if not (task := parsed(row, "task")):
        return None
    intervals, goldens = parsed(row, "intervals") or {}, parsed(row, "golden_metrics") or {}
    own = {name: (row[name], row.get(f"golden_{name}")) for name in _OF_CLASSES}
    values = {name: pair for name, pair in own.items() if pair[0] is not None}
    for name, value in (parsed(row, "metrics") or {}).items():
        # A figure of agreement has no golden value to speak of.
        values[name] = value, None if name in FIGURES and not FIGURES[name].needs_labels else goldens.get(name)
    meanings = _OF_CLASSES | {name: each.meaning for name, each in FIGURES.items() if task["kind"] in each.kinds}
    figures = [
        {"name": name, "meaning": meanings.get(name), "actual": actual, "golden": golden, **intervals.get(name, {})}
        for name, (actual, golden) in values.items()
    ]
    return {"kind": task["kind"], "reading": task["reading"], "figures": figures}


def _worst(table: pa.Table, prefix: str) -> pa.Table:
    if table[f"{prefix}score"].null_count == len(table):
        return table.slice(0, 0)
    order = [(f"{prefix}changed", "descending"), (f"{prefix}score", "ascending"), ("sample", "ascending")]
    return table.filter(table[f"{prefix}score"].is_valid()).sort_by(order).slice(0, _SHOWN)


def _answers(table: pa.Table) -> dict[str, Any]:
    listed = table.slice(0, MOST_SAMPLES)
    sides = ("golden_answer", "actual_answer")
    answers = {side: pc.utf8_slice_codeunits(listed[side], 0, _LONGEST_ANSWER).to_pylist() for side in sides}
    return brief_columns(listed, ("sample", "name", "score", "changed")) | answers


def galleries(table: pa.Table) -> dict[str, Any]:
    def shown(row: Row, prefix: str) -> dict[str, Any]:
        own = {key: row[f"{prefix}{key}"] for key in ("changed", "difference")}
        return {"name": row["name"], "label": row["label"], **own, "card": json.loads(row[f"{prefix}card"] or "null")}

    found = {key: [shown(x, prefix) for x in _worst(table, prefix).to_pylist()] for key, prefix in _GALLERIES.items()}
    return {key: samples for key, samples in found.items() if samples} | {"answers": _answers(table)}
