"""Finds what is new since the last night, with its reason and with what changed."""

import functools
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from itertools import pairwise, takewhile

from goldrun.history.regression import LEAST_DISTANCE
from goldrun.report.dashboard.models import CaseSeries, Model
from goldrun.report.dashboard.run_pages import read_cases
from goldrun.report.render.stored import Problem, parsed, problem_of
from goldrun.report.render.trends import drawn_figures, steps_in, trend_of
from goldrun.store.layout import Store
from goldrun.store.runs import Row, status_of

#: These are the kinds of news, the gravest first. Each has its heading, and the status whose colour it takes.
KINDS = {
    "failing": ("newly failing", "failed"),
    "regressed": ("regressed", "failed"),
    "never_ran": ("never ran", "error"),
    "waiver": ("waiver expiring", "waived"),
    "mended": ("mended", "passed"),
    "still": ("still not passing", "failed"),
}
#: The last night is this time up to the store's latest run. It is under a day, so it holds one nightly run of each.
NIGHT = timedelta(hours=20)
#: A run may begin so much later than usual before it is missed.
GRACE = timedelta(hours=2)
#: A case that has not run for so long is taken to be retired.
RETIRED = timedelta(days=14)
_WAIVER_WARNING = timedelta(days=7)
#: A store that nothing has been added to is looked at as it stood so long after its latest run.
_MORNING = timedelta(hours=6)
_RECENT_RUNS = 10


@dataclass(frozen=True)
class Subject:
    """A case that an item tells of."""

    model: Model
    #: This is its latest run. It is None for a config that has none.
    row: Row | None = None
    #: This is its last run before the news.
    before: Row | None = None
    #: This is the tensor of the first operator at fault.
    tensor: str | None = None


@dataclass(frozen=True)
class Item:
    kind: str
    sentence: str
    subjects: list[Subject]
    details: tuple[str, ...] = ()
    #: This lists what changed with it. It is None where there is no run to compare with.
    changed: tuple[str, ...] | None = None

    def as_json(self) -> Iterator[Row]:
        """Yields an entry for each of its cases."""
        for each in self.subjects:
            row, before = each.row or {}, each.before or {}
            where = {"name": each.model.name, "case_id": row.get("case_id"), "run_id": row.get("run_id")}
            words = {"sentence": self.sentence, "details": self.details, "changed": self.changed}
            yield {"kind": self.kind, **where, "before": before.get("run_id"), **words}


@dataclass(frozen=True)
class _Case:
    model: Model
    series: CaseSeries
    #: This gives all the columns of one of its runs.
    whole: Callable[[Row], Row] = field(repr=False)

    def problem(self, row: Row) -> Problem:
        found = problem_of(self.whole(row))
        return found or Problem(status_of(row), "No reason was recorded.", (), [row])

    def item(
        self, kind: str, sentence: str, since: int, details: Sequence[str] = (), tensor: str | None = None
    ) -> Item:
        """The news began with the run at the index `since`. What came before it is the last run that had a verdict."""
        rows = self.series.rows
        judged = (index for index in reversed(range(since)) if rows[index]["status"] != "error")
        before = next(judged, since - 1 if since else None)
        if before is None:
            return Item(kind, sentence, [Subject(self.model, rows[-1], None, tensor)], tuple(details))
        changed = dict.fromkeys(
            text for texts in self.series.trends["changed"][before + 1 : since + 1] for text in texts
        )
        return Item(
            kind, sentence, [Subject(self.model, rows[-1], rows[before], tensor)], tuple(details), tuple(changed)
        )


def _start_of_streak(rows: Sequence[Row]) -> int:
    """Returns the index of the first of the latest runs that ended as the last one did.

    A night without a verdict does not interrupt a failure, and a further failed check begins a new one.
    """
    last = rows[-1]

    def is_alike(row: Row) -> bool:
        has_the_checks = row["failed_checks"] is None or set(last["failed_checks"] or ()) <= set(row["failed_checks"])
        return status_of(row) == status_of(last) and has_the_checks

    counted = (n for n in reversed(range(len(rows))) if last["status"] != "failed" or rows[n]["status"] != "error")
    return min(takewhile(lambda index: is_alike(rows[index]), counted))


def _standing(case: _Case, night: datetime) -> Iterator[Item]:
    """Tells of a case that does not pass, or that has begun to."""
    rows = case.series.rows
    last, since = rows[-1], _start_of_streak(rows)
    is_new, status = rows[since]["started_at"] >= night, status_of(last)
    if status == "passed" and since and is_new:
        first = rows[earlier := _start_of_streak(rows[:since])]
        did = "had no verdict" if first["status"] == "error" else "failed"
        history = f"It {did} {'on' if earlier == since - 1 else 'from'} {first['started_at']:%Y-%m-%d}"
        yield case.item(
            "mended", "The case passes again.", since, [f"{history}: {case.problem(rows[since - 1]).sentence}"]
        )
    elif status in ("failed", "error"):
        problem, checks = case.problem(last), last["failed_checks"] or ()
        only_history = last["history"] == "regressed" and all(each.startswith("history") for each in checks)
        kind = "never_ran" if status == "error" else "regressed" if only_history else "failing"
        details = list(problem.details)
        if not is_new:
            kind, details = "still", [f"This has lasted since {rows[since]['started_at']:%Y-%m-%d}.", *details]
        elif status == "failed" and (waiver := parsed(case.whole(last), "waiver")) and waiver.get("expired"):
            details.insert(0, f"The case's waiver expired on {waiver['until']}: {waiver['reason']}")
        yield case.item(kind, problem.sentence, since, details, problem.tensor)


def _steps_found(case: _Case, night: datetime) -> Iterator[Item]:
    """Tells of a lasting change for the worse that the last night's run has borne out, and that no gate caught."""
    rows, trends = case.series.rows, case.series.trends
    until_then = sum(row["started_at"] < night for row in rows)
    for step in trends["steps"]:
        trend, index = trend_of(step["figure"]), step["index"]
        is_worse = trend.lower_is_better == (step["after"] > step["before"])
        if not is_worse or index < until_then - _RECENT_RUNS or any(row["status"] == "failed" for row in rows[index:]):
            continue
        if trend.scale == "error" and step["after"] < LEAST_DISTANCE:
            continue
        values = drawn_figures(rows[:until_then]).get(step["figure"], [])
        if not any(abs(known.index - index) <= 2 for known in steps_in(step["figure"], values)):
            change = (
                f" ({step['after'] / step['before'] - 1:+.1%})" if trend.scale == "amount" and step["before"] else ""
            )
            levels = f"from {step['before']:.4g} to {step['after']:.4g}"
            sentence = f"{trend.title[:1].upper()}{trend.title[1:]} went {levels}{change}."
            lasted = f"The change has lasted since {rows[index]['started_at']:%Y-%m-%d}, and no gate failed."
            yield case.item("regressed", sentence, index, [lasted])


def _expiring_waiver(case: _Case, today: date) -> Iterator[Item]:
    last = case.series.rows[-1]
    if not (last["waived"] and (waiver := parsed(case.whole(last), "waiver"))):
        return
    if (left := date.fromisoformat(waiver["until"]) - today) <= _WAIVER_WARNING:
        when = {0: "ends today", 1: "ends tomorrow"}.get(left.days, f"ends in {left.days} days")
        when = f"ended on {waiver['until']}" if left.days < 0 else f"{when}, on {waiver['until']}"
        problem = case.problem(last)
        since = _start_of_streak(case.series.rows)
        yield case.item("waiver", f"The waiver {when}: {waiver['reason']}", since, [problem.sentence], problem.tensor)


def missed_since(model: Model, rows: Sequence[Row], looked_at: datetime) -> datetime | None:
    """Returns when a case should have run and did not: by its schedule, or else by how often it has run."""
    last: datetime = rows[-1]["started_at"]
    if model.due:
        return model.due if last < model.due else None
    gaps = [b["started_at"] - a["started_at"] for a, b in pairwise(rows[-_RECENT_RUNS:])]
    due = last + max(statistics.median_high(gaps or [timedelta()]), timedelta(days=1))
    return due if looked_at > due + GRACE else None


def latest_run(models: Sequence[Model]) -> datetime | None:
    return max((each.rows[-1]["started_at"] for model in models for each in model.series.values()), default=None)


def _merged(items: Sequence[Item]) -> list[Item]:
    """Cases that have the same news, for the same reason, share an item."""
    merged: dict[object, Item] = {}
    for item in items:
        first = merged.setdefault(
            (item.kind, item.sentence, item.changed, item.details[:1] if item.kind in ("mended", "still") else None),
            item,
        )
        if first is not item:
            first.subjects.extend(item.subjects)
    return sorted(merged.values(), key=lambda item: list(KINDS).index(item.kind))


def find_news(store: Store, models: Sequence[Model], now: datetime) -> list[Item]:
    @functools.cache
    def cases_in(run_id: str) -> dict[str, Row]:
        return {row["case_id"]: row for row in read_cases(store, run_id)}

    latest, items = latest_run(models) or now, []
    for model in models:
        if model.due and not model.series:
            sentence = f"This config was due at {model.due:%Y-%m-%d %H:%M} UTC, and has never run."
            items.append(
                Item("never_ran", sentence, [Subject(model)], ("`goldrun check` says whether its config is whole.",))
            )
        for series in model.series.values():
            case, last = _Case(model, series, lambda row: cases_in(row["run_id"])[row["case_id"]]), series.rows[-1]
            missed = missed_since(model, series.rows, min(max(now, latest), latest + _MORNING))
            if missed and latest - last["started_at"] > RETIRED:
                continue
            if missed:
                sentence = f"The case has had no run since {last['started_at']:%Y-%m-%d}."
                why = f"By its {'schedule' if model.due else 'earlier runs'}, one was due on {missed:%Y-%m-%d}."
                items.append(Item("never_ran", sentence, [Subject(model, last)], (why,)))
            items += [*_standing(case, latest - NIGHT), *_expiring_waiver(case, now.date())]
            items += _steps_found(case, latest - NIGHT) if last["started_at"] >= latest - NIGHT else ()
    return _merged(items)
