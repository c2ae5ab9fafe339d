"""Turns a series into what its charts draw: each figure over time, its steps, and what changed from run to run."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

from goldrun.history.changes import detect_changes
from goldrun.history.movers import circumstances
from goldrun.history.series import DISTANCE, LATENCY, MEAN_KL, SMALLEST_METRIC_STEP, SMALLEST_STEP
from goldrun.report.render.rounding import brief_rows
from goldrun.schemas.answers import FIGURES
from goldrun.schemas.baselines import Change
from goldrun.store.runs import Row, status_of

Group = Literal["Latency", "Accuracy", "Memory and size"]


@dataclass(frozen=True)
class Trend:
    """How one figure is followed over time."""

    title: str
    group: Group
    #: It is None for a user's own metric, whose gates a report does not hold.
    lower_is_better: bool | None
    #: A smaller step, as a share of the figure, is not marked.
    smallest_step: float = SMALLEST_METRIC_STEP
    #: An `amount` changes by a percentage, an `error` spans decades, and a `share` and a `score` end at 1.
    scale: Literal["amount", "error", "share", "score", "plain"] = "plain"
    #: The column's values are multiplied by this.
    factor: float = 1


_COLUMNS = {
    LATENCY: Trend("median latency (ms)", "Latency", True, SMALLEST_STEP[LATENCY], "amount"),
    "first_token_ms": Trend("first token (ms)", "Latency", True, SMALLEST_STEP[LATENCY], "amount"),
    "tokens_per_s": Trend("tokens a second", "Latency", False, SMALLEST_STEP[LATENCY], "amount"),
    DISTANCE: Trend("distance", "Accuracy", True, SMALLEST_STEP[DISTANCE], "error"),
    "top1": Trend("top-1", "Accuracy", False, scale="share"),
    "top5": Trend("top-5", "Accuracy", False, scale="share"),
    "top1_agreement": Trend("same top-1", "Accuracy", False, scale="share"),
    "token_agreement": Trend("same tokens", "Accuracy", False, scale="share"),
    MEAN_KL: Trend("mean KL divergence", "Accuracy", True, SMALLEST_STEP[MEAN_KL], "error"),
    "peak_memory_mb": Trend("peak memory (MB)", "Memory and size", True, 0.05, "amount"),
    "build_bytes": Trend("size of the build (MB)", "Memory and size", True, 0.01, "amount", 1e-6),
}
_CIRCUMSTANCES = (
    *("model_hash", "inputs_hash", "golden_hash", "build_hash", "git_commit", "effective_precision", "throttled"),
    *("runtime", "hardware", "versions", "clock_before_mhz"),
)
#: A series needs these columns of cases.parquet.
SERIES_COLUMNS = (
    *("run_id", "case_id", "name", "device", "label", "status", "waived", "started_at", "history"),
    *("baseline_model_hash", "experiment", "metrics", *_CIRCUMSTANCES),
    *_COLUMNS,
)


def is_in_history(row: Row) -> bool:
    """Validations and experiments may never ship, and are no part of a series."""
    return not (row["baseline_model_hash"] or row["experiment"])


def trend_of(figure: str) -> Trend:
    if figure in _COLUMNS:
        return _COLUMNS[figure]
    own = Trend(figure, "Accuracy", None)
    if not (known := FIGURES.get(figure)):
        return own
    scale: Literal["share", "score"] = "share" if known.pattern.endswith("%") and known.heading else "score"
    return replace(own, title=known.heading or figure, lower_is_better=known.is_error, scale=scale)


def drawn_figures(rows: Sequence[Row]) -> dict[str, list[float | None]]:
    """Returns the value in each run of every figure that any of the runs has."""
    metrics: list[dict[str, float]] = [json.loads(row["metrics"]) if row["metrics"] else {} for row in rows]
    found = {}
    for name in dict.fromkeys((*_COLUMNS, *(name for each in metrics for name in each))):
        values = [own.get(name) if row.get(name) is None else row[name] for row, own in zip(rows, metrics, strict=True)]
        factor = trend_of(name).factor
        if any(value is not None for value in values):
            found[name] = values if factor == 1 else [value and value * factor for value in values]
    return dict(sorted(found.items(), key=lambda pair: get_args(Group).index(trend_of(pair[0]).group)))


def steps_in(figure: str, values: Sequence[float | None]) -> list[Change]:
    return detect_changes(values, trend_of(figure).smallest_step) if len(set(values) - {None}) > 1 else []


def changes_along(rows: Iterable[Row]) -> Iterator[list[str]]:
    """Yields what changed with each run. A run that broke off did not learn every fact, and that is no change."""
    known: Row = {}
    for row in rows:
        differing = [name for name in _CIRCUMSTANCES if row[name] is not None and known.get(name) != row[name]]
        compared = [name for name in differing if name in known]
        same = {"model_hash": known.get("model_hash")}  # Where there is a model, a build's hash says nothing more.
        yield circumstances(*(same | {x: side[x] for x in compared} for side in (known, row))) if compared else []
        known.update((name, row[name]) for name in differing)


def trends_of(rows: Sequence[Row]) -> dict[str, Any]:
    """Returns what trends.js draws."""
    figures = drawn_figures(rows)
    shown = zip(figures, brief_rows(list(figures.values())), strict=True)
    steps = [{"figure": name, **vars(step)} for name, values in figures.items() for step in steps_in(name, values)]
    return {
        "runs": [row["run_id"] for row in rows],
        "dates": [row["started_at"].isoformat(" ")[:16] for row in rows],
        "statuses": list(map(status_of, rows)),
        "changed": list(changes_along(rows)),
        "figures": [{"name": name, **vars(trend_of(name)), "values": values} for name, values in shown],
        "steps": sorted(steps, key=lambda step: step["index"]),
    }
