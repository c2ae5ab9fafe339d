"""Holds a case that has just run against its earlier runs."""

import math
from dataclasses import dataclass
from itertools import takewhile

from goldrun.history.accepted import accepted_runs
from goldrun.history.movers import circumstances, moved_operators, operator_times, stored_operator_times
from goldrun.history.regression import Limit, baseline_rows, limits_from
from goldrun.history.series import LATENCY, figures_of, read_series
from goldrun.profiles.tree import operator_rows
from goldrun.runtimes.context import CaseContext
from goldrun.schemas.baselines import HistoryCheck
from goldrun.schemas.records import CaseResult, Speed, Verdict
from goldrun.store.layout import Store
from goldrun.store.rows import case_row, verdict_columns
from goldrun.store.runs import Row, cases_of, run_ids

_RUNS_AT_ONCE = 100


def _earlier_runs(context: CaseContext, accepted: set[str]) -> list[Row]:
    """Reads the case's earlier runs, as far back as the baseline's window needs."""
    ids, rows, window = run_ids(context.store), list[Row](), context.config.history.window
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
    rows = _earlier_runs(context, accepted)
    baseline = baseline_rows(rows, accepted, config.history.window)
    usable = [row for row in rows if row["status"] != "error"]
    limits = limits_from(usable, baseline, inputs_digest, config.history, config.gates.falling_metrics)
    return Past(usable, baseline, limits)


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
        now = operator_times(operator_rows(result.operators))
        if moved := moved_operators(stored_operator_times(store, past.baseline[-3:]), now):
            parts.append(f"most in {', '.join(moved)}")
    (last,) = cases_of(store, past.baseline[-1]["run_id"], [result.case_id])
    if changed := circumstances(last, {**last, **case_row(result)}):
        parts.append(f"changed: {', '.join(changed)}")
    return "".join(f"; {part}" for part in parts)
