"""Works out what `goldrun history` and `goldrun diff` report."""

from dataclasses import dataclass, replace
from datetime import datetime
from itertools import takewhile

from goldrun.history.movers import Movers, find_movers
from goldrun.history.series import LATENCY, SPEEDS, Series, figures_of, read_series
from goldrun.schemas.errors import InputError, suggest
from goldrun.store.layout import Store
from goldrun.store.runs import Row, cases_of, require_runs, status_of

#: This many runs on each side of a step are searched for its cause. Its date may be off by about as many.
_RUNS_AROUND_STEP = 3
_MOST_POINTS = 30
#: A failing run's operators are worth naming only if it is slower by this factor.
_SLOWER = 1.05


@dataclass(frozen=True)
class Step:
    figure: str
    run_id: str
    date: datetime
    before: float
    after: float
    movers: Movers


@dataclass(frozen=True)
class Streak:
    """The latest runs of a series, none of which passed."""

    status: str
    #: These two are of the first such run.
    run_id: str
    date: datetime
    runs: int
    reason: str | None
    #: These two are None if no earlier run passed.
    last_passed: str | None
    movers: Movers | None


@dataclass(frozen=True)
class Trend:
    name: str
    case_id: str
    label: str
    runs: int
    last_run_id: str
    last_status: str
    last_figures: dict[str, float]
    latencies_ms: list[float | None]
    steps: list[Step]
    streak: Streak | None


@dataclass(frozen=True)
class Side:
    status: str
    figures: dict[str, float]


@dataclass(frozen=True)
class CaseDiff:
    case_id: str
    label: str
    #: A side is None if that run lacks the case.
    a: Side | None
    b: Side | None
    movers: Movers | None


def _streak(store: Store, rows: list[Row]) -> Streak | None:
    """A failure needs no three runs after it to count, as a step does."""
    if not (count := len(list(takewhile(lambda row: row["status"] != "passed", reversed(rows))))):
        return None
    before, first, last = rows[-count - 1 : -count], rows[-count], rows[-1]
    reason = cases_of(store, last["run_id"], [last["case_id"]])[0]["reason"]
    passed, movers = (before[0]["run_id"], find_movers(store, before, [first])) if before else (None, None)
    if movers and not (before[0][LATENCY] and first[LATENCY] and first[LATENCY] > _SLOWER * before[0][LATENCY]):
        movers = replace(movers, operators=[])
    return Streak(status_of(last), first["run_id"], first["started_at"], count, reason, passed, movers)


def _trend(store: Store, series: Series) -> Trend:
    rows, last, steps = series.rows, series.rows[-1], []
    for figure, change in series.changes():
        at = change.index
        found = find_movers(store, rows[max(at - _RUNS_AROUND_STEP, 0) : at], rows[at : at + _RUNS_AROUND_STEP])
        movers = replace(found, tensors=[]) if figure in SPEEDS else replace(found, operators=[])
        steps.append(Step(figure, rows[at]["run_id"], rows[at]["started_at"], change.before, change.after, movers))
    latencies = [row[LATENCY] for row in rows[-_MOST_POINTS:]]
    identity = last["name"], last["case_id"], last["label"]
    standing = last["run_id"], status_of(last), figures_of(last)
    return Trend(*identity, len(rows), *standing, latencies, steps, _streak(store, rows))


def find_trends(store: Store, name: str | None, device: str | None, last: int | None) -> list[Trend]:
    every = list(read_series(store, require_runs(store)).values())
    for column, wanted in (("name", name), ("device", device)):
        known = dict.fromkeys(series.rows[-1][column] for series in every)
        if wanted is not None and wanted not in known:
            raise InputError(f"No stored run has the {column} {wanted!r}. {suggest(wanted, known)}")
        every = [series for series in every if wanted in (None, series.rows[-1][column])]
    return [_trend(store, Series(series.rows[-(last or 0) :])) for series in every]


@dataclass(frozen=True)
class RunFacts:
    """What tells one run from another."""

    name: str
    started_at: datetime
    git_commit: str | None
    git_dirty: bool | None
    is_experiment: bool
    is_validation: bool


def facts_of_run(store: Store, run_id: str) -> RunFacts:
    row = min(cases_of(store, run_id), key=lambda row: row["started_at"])
    origin = row["name"], row["started_at"], row["git_commit"], row["git_dirty"]
    return RunFacts(*origin, bool(row["experiment"]), bool(row["baseline_model_hash"]))


def diff_runs(store: Store, first: str, second: str) -> list[CaseDiff]:
    old, new = ({row["case_id"]: row for row in cases_of(store, run_id)} for run_id in (first, second))

    def side(row: Row | None) -> Side | None:
        return None if row is None else Side(status_of(row), figures_of(row))

    return [
        CaseDiff(
            case_id,
            row["label"],
            side(old.get(case_id)),
            side(new.get(case_id)),
            find_movers(store, [old[case_id]], [new[case_id]]) if case_id in old and case_id in new else None,
        )
        for case_id, row in (old | new).items()
    ]
