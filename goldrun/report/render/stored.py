"""Reads a stored run and its history, and puts them in the terms that every rendering shows."""

import json
import re
from collections import Counter
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any

from goldrun.history.series import Series, read_series
from goldrun.report.render.quantisation import ranking_of, remedy_of
from goldrun.report.summary import (
    count_in_words,
    not_checked_by_case,
    notes_by_case,
    shown_metrics,
    shown_ms,
    worst_samples,
)
from goldrun.schemas.answers import Answer
from goldrun.schemas.diagnoses import Culprit
from goldrun.schemas.tables import CASES
from goldrun.store.layout import Store
from goldrun.store.runs import Row, read_file, run_ids, status_of

#: A trend has at most so many points, from at most so many of the store's runs.
_MOST_POINTS, _MOST_RUNS = 90, 360
_RUNS_AT_ONCE = 30
_SEVERITY = ("failed", "error", "waived", "passed")


def parsed(row: Row, column: str) -> Any:
    return json.loads(row[column] or "null")


def culprit_of(stored: Row) -> Culprit:
    """Reads an entry of the `culprits` column, which an earlier version wrote with fewer keys."""
    values: dict[str, Any] = {field.name: stored.get(field.name) for field in fields(Culprit)}
    return Culprit(**values)


def figures_in_words(row: Row) -> dict[str, str]:
    """Formats a case's latency and accuracy, by column heading."""
    cells = {}
    if row["latency_p50_ms"] is not None:
        cells["p50"] = f"{shown_ms(row['latency_p50_ms'])} ms"
    if row["speed_change"]:
        cells["against baseline"] = f"{row['speed_ratio'] - 1:+.1%} {row['speed_change']}"
    if row["output_distance"] is not None:
        cells["distance"] = f"{row['output_distance']:.2g}"
    if row["top1"] is not None:
        cells["top-1"] = f"{row['top1']:.1%}"
    metrics, kind = parsed(row, "metrics") or {}, (parsed(row, "task") or {}).get("kind")
    if kind and row["top1"] is None and row["top1_agreement"] is not None:
        cells["same top-1"] = f"{row['top1_agreement']:.1%}"
    for name, figure in shown_metrics(metrics, kind).items():
        cells[figure.heading] = "NaN" if metrics[name] is None else format(metrics[name], figure.pattern)
    return cells


def quotes_of(row: Row) -> list[str]:
    """Quotes the samples that differ most: in a validation from the old model, and otherwise from the golden."""
    old, own = ((parsed(row, column) or {}).get("worst", ()) for column in ("validation", "task"))
    answers = [Answer(**each | {"score": each["score"] or 0}) for each in old or own]
    return worst_samples(answers, ("old", "new")) if old else worst_samples(answers)


@dataclass(frozen=True)
class Problem:
    """Describes what is wrong with one case, or in the same way with several."""

    status: str
    sentence: str
    details: tuple[str, ...]
    cases: list[Row]
    #: This is the tensor of the first operator at fault.
    tensor: str | None = None


def _describe_streak(series: Series, status: str) -> str:
    rows = [row for row in series.rows if status == "error" or row["status"] != "error"]
    streak = list(takewhile(lambda row: row["status"] == status, reversed(rows)))
    if len(rows) == 1:
        return "It has no earlier run."
    if len(streak) == 1:
        return f"New in this run: it last {rows[-2]['status']} on {rows[-2]['started_at']:%Y-%m-%d}."
    at_least = "at least " if len(streak) >= _MOST_POINTS else ""
    return f"Since {at_least}{streak[-1]['started_at']:%Y-%m-%d}, for {len(streak)} runs."


def _problem(row: Row, series: Series) -> Problem | None:
    status, culprits = status_of(row), parsed(row, "culprits") or []
    reasons = [line.strip() for line in (row["reason"] or "").splitlines() if line.strip()]
    if not (reasons or culprits):
        return None
    since = [] if status == "passed" else [_describe_streak(series, row["status"])]
    if waiver := parsed(row, "waiver") if status == "waived" else None:
        since.append(f"Waived until {waiver['until']}: {waiver['reason']}")
    if remedy := remedy_of(row):
        since.insert(0, f"The precision search found a build whose accuracy passes. {remedy.cost}")
    if not culprits and (ranking := ranking_of(row)) and ranking.explains:
        details = (*ranking.lines, re.sub("^output", "Output", f"{reasons[0]}."), *since)
        return Problem(status, f"{ranking.headline}.", details, [row])
    if not culprits:
        first, *rest = reasons
        more = rest[-2:] if status == "error" else rest[:2]
        return Problem(status, first.removesuffix(":"), (*more, *since), [row])
    culprit = culprit_of(first := culprits[0])
    if culprit.place:
        lead = "The outputs pass, but look at" if status == "passed" else "At fault:"
        sentence = f"{lead} {culprit.place}: {culprit.fault}."
    else:
        lead = "The outputs pass, although " if status == "passed" else ""
        sentence = f"{lead}{culprit.operator} ({culprit.op_type}) is at fault: {culprit.fault}."
    if len(culprits) > 1:
        more_words = "1 more operator is" if len(culprits) == 2 else f"{len(culprits) - 1} more operators are"
        likewise = "So is 1 more operator." if len(culprits) == 2 else f"So are {len(culprits) - 1} more."
        sentence += f" {more_words} at fault." if culprit.place else f" {likewise}"
    # A gate's name keeps its small letter.
    effects = (re.sub("^output", "Output", f"{reason}.") for reason in reasons[:1])
    details = f"{first['evidence'][:1].upper()}{first['evidence'][1:]}.", *effects
    return Problem(status, sentence, (*details, *since), [row], first["tensor"])


def _earlier_rows(store: Store, run_id: str, name: str) -> dict[str, list[Row]]:
    ids, found = [each for each in run_ids(store) if each < run_id][-_MOST_RUNS:], dict[str, list[Row]]()
    while ids and max(map(len, found.values()), default=0) < _MOST_POINTS:
        ids, latest = ids[:-_RUNS_AT_ONCE], ids[-_RUNS_AT_ONCE:]
        for (config, case_id), series in read_series(store, latest).items():
            if config == name:
                found[case_id] = series.rows + found.get(case_id, [])
    return found


@dataclass(frozen=True)
class StoredRun:
    folder: Path
    cases: list[Row]
    #: This maps each case's id to its series, which ends with this run.
    series: dict[str, Series]

    @classmethod
    def read(cls, store: Store, folder: Path) -> "StoredRun":
        cases = read_file(folder / "cases.parquet", "cases").to_pylist()
        earlier = _earlier_rows(store, cases[0]["run_id"], cases[0]["name"])
        series = {row["case_id"]: Series([*earlier.get(row["case_id"], []), row][-_MOST_POINTS:]) for row in cases}
        return cls(folder, cases, series)

    @property
    def name(self) -> str:
        return str(self.cases[0]["name"])

    @property
    def run_id(self) -> str:
        return str(self.cases[0]["run_id"])

    @property
    def status(self) -> str:
        """Returns the worst status among the cases. A waived failure leaves the run passing."""
        worst = min(map(status_of, self.cases), key=_SEVERITY.index)
        return "passed" if worst == "waived" else worst

    @property
    def headline(self) -> str:
        return count_in_words(Counter(map(status_of, self.cases)))

    @property
    def notes(self) -> list[str]:
        return notes_by_case([(row["label"], row["notes"] or ()) for row in self.cases])

    @property
    def not_checked(self) -> list[str]:
        return not_checked_by_case([(row["label"], row["not_checked"] or ()) for row in self.cases])

    @cached_property
    def problems(self) -> list[Problem]:
        """Lists the problems, the gravest first. Cases that have the same problem share an entry."""
        merged: dict[object, Problem] = {}
        for problem in filter(None, (_problem(row, self.series[row["case_id"]]) for row in self.cases)):
            first = merged.setdefault((problem.status, problem.sentence, problem.details[-1:]), problem)
            first.cases.extend(problem.cases if first is not problem else ())
        return sorted(merged.values(), key=lambda problem: _SEVERITY.index(problem.status))

    def best_trade_offs(self, figure: str) -> list[Row]:
        """Returns the passing cases that no other beats in both latency and `figure`. Emulated ones take no part."""
        sign, best, found = 1 if figure == "output_distance" else -1, float("inf"), []
        usable = [
            row
            for row in self.cases
            if row["status"] == "passed" and not (row["precision_emulated"] or row["timing_emulated"])
            if row[figure] is not None
        ]
        for row in sorted(usable, key=lambda row: (row["latency_p50_ms"], sign * row[figure])):
            if sign * row[figure] < best:
                best = sign * row[figure]
                found.append(row)
        return found


def run_as_json(run: StoredRun) -> dict[str, object]:
    """Returns the run for --json. Each case is its row of cases.parquet, with the columns that hold JSON parsed."""
    nested = [field.name for field in CASES if b"JSON" in field.metadata[b"doc"]]
    problems = [{**vars(problem), "cases": [row["case_id"] for row in problem.cases]} for problem in run.problems]
    cases = [row | {name: parsed(row, name) for name in nested} for row in run.cases]
    facts = {"run_id": run.run_id, "name": run.name, "status": run.status, "report": run.folder}
    return {**facts, "problems": problems, "cases": cases}
