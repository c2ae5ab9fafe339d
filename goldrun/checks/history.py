"""Holds a case that has just run against its earlier runs."""

import math
from dataclasses import dataclass
from itertools import takewhile

from goldrun.history.accepted import accepted_runs
from goldrun.history.movers import (
    circumstances,
    moved_operators,
    operator_modules,
    operator_times,
    stored_operator_times,
)
from goldrun.history.regression import Limit, baseline_rows, limits_from
from goldrun.history.series import LATENCY, figures_of, read_series
from goldrun.profiles.tree import operator_rows
from goldrun.runtimes.context import CaseContext, context_of
from goldrun.schemas.baselines import HistoryCheck
from goldrun.schemas.errors import InputError
from goldrun.schemas.plans import Evidence
from goldrun.schemas.records import CaseResult, Speed, Verdict
from goldrun.store.layout import Store
from goldrun.store.results import CaseFolder, folder_of
from goldrun.store.rows import case_row, verdict_columns
from goldrun.store.runs import Row, cases_of, run_ids
from goldrun.tensors.manifest import TensorFolder, largest_distance

_RUNS_AT_ONCE = 100


def _earlier_runs(context: CaseContext, accepted: set[str], window: int) -> list[Row]:
    """Reads the case's earlier runs, as far back as the baseline's window needs."""
    ids, rows = run_ids(context.store), list[Row]()
    while ids and len(baseline_rows(rows, accepted, window)) < window:
        ids, latest = ids[:-_RUNS_AT_ONCE], ids[-_RUNS_AT_ONCE:]
        if series := read_series(context.store, latest).get((context.config.name, context.case.id)):
            rows = series.rows + rows
    return rows


@dataclass(frozen=True)
class Past:
    """What a case's earlier runs lead one to expect of it."""

    #: These are the runs that reached a verdict, from the oldest.
    runs: list[Row]
    baseline: list[Row]
    #: They go by the figure's name, and there are none while the history is too short.
    limits: dict[str, Limit]


def read_past(context: CaseContext, inputs_digest: str) -> Past:
    config, accepted = context.config, accepted_runs(context.store, context.case.id)
    rows = _earlier_runs(context, accepted, config.history.window)
    baseline = baseline_rows(rows, accepted, config.history.window)
    usable = [row for row in rows if row["status"] != "error"]
    limits = limits_from(usable, baseline, inputs_digest, config.history, config.falling_metrics)
    return Past(usable, baseline, limits)


def model_change(evidence: Evidence) -> list[str]:
    """Says that the model is not that of the previous run, and how far the outputs have moved, if it is not."""
    context, now = context_of(evidence.plan), evidence.build.model_digest
    runs = [row for row in _earlier_runs(context, set(), window=1) if row["status"] != "error"]
    if not (runs and now):
        return []
    (last,) = cases_of(context.store, runs[-1]["run_id"], [context.case.id])
    if last["model_hash"] in (None, now):
        return []
    change = f"The model has changed since {last['started_at']:%Y-%m-%d}, from {last['model_hash'][:8]} to {now[:8]}."
    if last["inputs_hash"] != evidence.inputs.digest:
        return [f"{change} So have the inputs, and the outputs cannot be compared."]
    try:
        old = TensorFolder.read(CaseFolder.of(context.store, last["run_id"], context.case.id).outputs)
        distance = largest_distance(TensorFolder.read(folder_of(evidence.plan).outputs), old)
    except (OSError, InputError):
        return [f"{change} That run's outputs have been freed, so they cannot be compared."]
    moved = (
        f"moved by a distance of up to {distance:.2g}" if math.isfinite(distance) else "changed in name, shape or NaN"
    )
    return [f"{change} Its outputs have {moved}."]


def too_short(past: Past, min_runs: int) -> HistoryCheck:
    have = f"{len(past.runs)} of {min_runs} runs" if past.baseline or not past.runs else "no run has passed"
    return HistoryCheck("too_short", notes=(f"There is too little history to look for a regression: {have}.",))


def figures_from(verdict: Verdict, speed: Speed) -> dict[str, float]:
    # A task metric that is NaN is stored as null, and must not pass for one that was never measured.
    return dict.fromkeys(verdict.metrics, math.nan) | figures_of({**vars(speed), **verdict_columns(verdict)})


def describe_regression(store: Store, past: Past, result: CaseResult, name: str) -> str:
    """Says since when a figure has been worse, in which operators, and what else has changed."""

    def is_bad(row: Row) -> bool:
        return row["history"] == "regressed" and past.limits[name].is_exceeded_by(figures_of(row).get(name, 0))

    parts = [f"since {row['started_at']:%Y-%m-%d}" for row in takewhile(is_bad, reversed(past.runs))][-1:]
    if name == LATENCY and result.operators:
        before, rows = stored_operator_times(store, past.baseline[-3:]), operator_rows(result.operators)
        if moved := moved_operators(before, operator_times(rows), operator_modules(rows)):
            parts.append(f"most in {', '.join(moved)}")
    (last,) = cases_of(store, past.baseline[-1]["run_id"], [result.case_id])
    if changed := circumstances(last, {**last, **case_row(result)}):
        parts.append(f"changed: {', '.join(changed)}")
    return "".join(f"; {part}" for part in parts)
