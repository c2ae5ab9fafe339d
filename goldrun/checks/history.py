"""Holds a case that has just run against its earlier runs."""

import math
from collections.abc import Mapping
from itertools import takewhile
from pathlib import Path

from goldrun.diagnosis.rerun import Rerun
from goldrun.history.accepted import accepted_runs
from goldrun.history.movers import circumstances, moved_operators, operator_times, stored_operator_times
from goldrun.history.regression import baseline_rows, judge, limits_from
from goldrun.history.series import LATENCY, figures_of, read_series
from goldrun.runtimes.context import CaseContext
from goldrun.schemas.baselines import Standing
from goldrun.schemas.records import CaseResult
from goldrun.store.rows import case_row, operator_rows, verdict_columns
from goldrun.store.runs import Row, cases_of, run_ids
from goldrun.system.locks import host_work
from goldrun.system.progress import log

_RUNS_AT_ONCE = 100


def _earlier(context: CaseContext, accepted: set[str]) -> list[Row]:
    """As far back as the baseline reaches."""
    ids, rows, window = run_ids(context.store), list[Row](), context.config.history.window
    while ids and len(baseline_rows(rows, accepted, window)) < window:
        ids, latest = ids[:-_RUNS_AT_ONCE], ids[-_RUNS_AT_ONCE:]
        if series := read_series(context.store, latest).get((context.config.name, context.case.id)):
            rows = series.rows + rows
    return rows


def hold_against_history(context: CaseContext, result: CaseResult, scratch: Path, logs: Path) -> Standing:
    config, store, inputs, goldens, build = context.config, context.store, result.inputs, result.goldens, result.build
    assert inputs and goldens and build  # noqa: PT018
    with host_work():
        accepted = accepted_runs(store, context.case.id)
        rows = _earlier(context, accepted)
    baseline = baseline_rows(rows, accepted, config.history.window)
    usable = [row for row in rows if row["status"] != "error"]
    limits = limits_from(usable, baseline, inputs.digest, config.history, config.gates.falling_metrics)
    if not limits:
        have = f"{len(usable)} of {config.history.min_runs} runs" if baseline or not usable else "no run has passed"
        return Standing("too_short", notes=(f"There is too little history to look for a regression: {have}.",))

    def rerun() -> Mapping[str, float]:
        log.info("rerunning, to confirm a regression")
        quick = config.model_copy(update={"profile": config.profile.model_copy(update={"dump_samples": 0})})
        verdict, speed = Rerun(context, inputs, goldens, scratch, logs).judge(quick, build)
        return figures_of({**vars(speed), **verdict_columns(verdict)})

    def describe(name: str) -> str:
        def is_bad(row: Row) -> bool:
            return row["history"] == "regressed" and limits[name].is_passed_by(figures_of(row).get(name, 0))

        parts = [f"since {row['started_at']:%Y-%m-%d}" for row in takewhile(is_bad, reversed(usable))][-1:]
        if name == LATENCY and result.operators:
            now = operator_times(operator_rows(result.operators))
            moved = moved_operators(stored_operator_times(store, baseline[-3:]), now)
            parts += [f"most in {', '.join(moved)}"] * bool(moved)
        (last,) = cases_of(store, baseline[-1]["run_id"], [context.case.id])
        changed = circumstances(last, {**last, **case_row(result)})
        return "".join(f"; {part}" for part in (*parts, *[f"changed: {', '.join(changed)}"] * bool(changed)))

    # A task metric that is NaN is stored as null, and must not pass for one that was never measured.
    figures = dict.fromkeys(result.verdict.metrics if result.verdict else (), math.nan) | figures_of(case_row(result))
    return judge(figures, limits, config.history.reruns, rerun, describe)
