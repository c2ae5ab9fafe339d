"""Reads a stored run and its history, and puts them in the terms that every rendering shows."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any

from goldrun.history.series import Series
from goldrun.report.render.quantisation import ranking_of, remedy_of
from goldrun.report.render.trends import SERIES_COLUMNS, changes_along, is_in_history
from goldrun.report.summary import (
    count_in_words,
    not_checked_by_case,
    notes_by_case,
    shown_metrics,
    shown_ms,
    worst_samples,
)
from goldrun.schemas.answers import Answer
from goldrun.schemas.baselines import Parting
from goldrun.schemas.diagnoses import Culprit
from goldrun.schemas.tables import CASES
from goldrun.store.layout import Store
from goldrun.store.pages import PAGE
from goldrun.store.runs import Row, read_file, read_rows, run_ids, status_of

#: A trend has at most so many points, from at most so many of the store's runs.
_MOST_POINTS, _MOST_RUNS = 90, 1000
_RUNS_AT_ONCE = 30
#: A run that broke off lacks some facts, which are then taken from so many runs before it.
_RUNS_FOR_FACTS = 4
_SEVERITY = ("failed", "error", "waived", "passed")
_OF_STEPS = {
    "real_time_factor": ("real-time factor", ".2g"),
    "mean_kl": ("mean KL", ".2g"),
    "token_agreement": ("same token", ".1%"),
    "perplexity_change": ("perplexity", "+.2%"),
}


def parsed(row: Row, column: str) -> Any:
    return json.loads(row[column] or "null")


def headline_of(cases: Sequence[Row]) -> str:
    return count_in_words(Counter(map(status_of, cases)))


def worst_status(cases: Sequence[Row]) -> str:
    """A waived failure leaves a run passing."""
    worst = min(map(status_of, cases), key=_SEVERITY.index)
    return "passed" if worst == "waived" else worst


def culprit_of(stored: Row) -> Culprit:
    """Reads an entry of the `culprits` column, which an earlier version wrote with fewer keys."""
    values: dict[str, Any] = {field.name: stored.get(field.name) for field in fields(Culprit)}
    return Culprit(**values)


def figures_in_words(row: Row) -> dict[str, str]:
    """Formats a case's latency and accuracy, by column heading."""
    cells = {}
    if row["first_token_ms"] is not None:
        cells["first token"] = f"{shown_ms(row['first_token_ms'])} ms"
    if row["tokens_per_s"] is not None:
        cells["tokens/s"] = shown_ms(row["tokens_per_s"])
    elif row["latency_p50_ms"] is not None:
        cells["p50"] = f"{shown_ms(row['latency_p50_ms'])} ms"
    if row["speed_change"]:
        cells["against baseline"] = f"{row['speed_ratio'] - 1:+.1%} {row['speed_change']}"
    if (distance := (parsed(row, "validation") or {}).get("distance")) is not None:
        cells["distance from baseline"] = f"{distance:.2g}"
    if row["output_distance"] is not None:
        cells["distance"] = f"{row['output_distance']:.2g}"
    cells |= {words: format(row[name], form) for name, (words, form) in _OF_STEPS.items() if row[name] is not None}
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


def _did(row: Row) -> str:
    return "ended in an error" if row["status"] == "error" else str(row["status"])


def _describe_streak(series: Series, status: str) -> str:
    rows = [row for row in series.rows if status == "error" or row["status"] != "error"]
    streak = list(takewhile(lambda row: row["status"] == status, reversed(rows)))
    if len(rows) == 1:
        return "This is the first run of this case, so there is none to compare with."
    if len(streak) == 1:
        return f"New in this run: the case last {_did(rows[-2])} on {rows[-2]['started_at']:%Y-%m-%d}."
    at_least = "at least " if len(streak) >= _MOST_POINTS else ""
    return f"This has lasted since {at_least}{streak[-1]['started_at']:%Y-%m-%d}, for {len(streak)} runs."


def _as_sentence(reason: str) -> str:
    """A gate's name keeps its small letter."""
    return re.sub("^output", "Output", f"{reason}.")


def problem_of(row: Row, series: Series | None = None) -> Problem | None:
    """With the case's series, it also says since when the problem has lasted."""
    status, culprits = status_of(row), parsed(row, "culprits") or []
    reasons = [line.strip() for line in (row["reason"] or "").splitlines() if line.strip()]
    if not (reasons or culprits):
        return None
    since = [] if status == "passed" or not series else [_describe_streak(series, row["status"])]
    if waiver := parsed(row, "waiver") if status == "waived" else None:
        since.append(f"Waived until {waiver['until']}: {waiver['reason']}")
    if remedy := remedy_of(row):
        since.insert(0, f"The precision search found a build whose accuracy passes. {remedy.cost}")
    if not culprits and (ranking := ranking_of(row)) and ranking.explains:
        details = (*ranking.lines, _as_sentence(reasons[0]), *since)
        return Problem(status, f"{ranking.headline}.", details, [row])
    if not culprits:
        first, *rest = reasons
        more = rest[-2:] if status == "error" else rest[:2]
        if stored := (parsed(row, "validation") or {}).get("parting"):
            parting = Parting(**{field.name: stored.get(field.name) for field in fields(Parting)})
            return Problem(status, parting.sentence, (*map(_as_sentence, reasons[:3]), *since), [row], parting.tensor)
        return Problem(status, first.removesuffix(":"), (*more, *since), [row])
    culprit = culprit_of(first := culprits[0])
    if culprit.place:
        lead = "The outputs pass, but look at" if status == "passed" else "At fault:"
        sentence = f"{lead} {culprit.place}{culprit.when}: {culprit.fault}."
    else:
        lead = "The outputs pass, although " if status == "passed" else ""
        sentence = f"{lead}{culprit.operator} ({culprit.op_type}) is at fault{culprit.when}: {culprit.fault}."
    if len(culprits) > 1:
        more_words = "1 more operator is" if len(culprits) == 2 else f"{len(culprits) - 1} more operators are"
        sentence += f" {more_words} at fault."
    details = f"{first['evidence'][:1].upper()}{first['evidence'][1:]}.", *map(_as_sentence, reasons[:1])
    return Problem(status, sentence, (*details, *since), [row], first["tensor"])


def _earlier_rows(store: Store, run_id: str, name: str) -> dict[str, list[Row]]:
    ids, found = [each for each in run_ids(store) if each < run_id][-_MOST_RUNS:], dict[str, list[Row]]()
    while ids and max(map(len, found.values()), default=0) < _MOST_POINTS:
        ids, latest = ids[:-_RUNS_AT_ONCE], ids[-_RUNS_AT_ONCE:]
        for row in reversed(read_rows(store, latest, "cases", SERIES_COLUMNS)):
            if row["name"] == name and is_in_history(row):
                found.setdefault(row["case_id"], []).insert(0, row)
    return found


@dataclass(frozen=True)
class StoredRun:
    folder: Path
    cases: list[Row]
    #: This maps each case's id to its series, which ends with this run.
    series: dict[str, Series]
    #: These are the cases of the config's run before this one.
    previous: list[Row]
    #: This is the address of any other run's page, with `{run}` in place of its id.
    other_pages: str = f"../{{run}}/{PAGE}"

    @classmethod
    def read(cls, store: Store, folder: Path) -> "StoredRun":
        cases = read_file(folder / "cases.parquet", "cases").to_pylist()
        return cls.following(_earlier_rows(store, cases[0]["run_id"], cases[0]["name"]), folder, cases)

    @classmethod
    def following(cls, earlier: Mapping[str, Sequence[Row]], folder: Path, cases: list[Row]) -> "StoredRun":
        """`earlier` has the config's series until this run, by the ids of their cases."""
        series = {row["case_id"]: Series([*earlier.get(row["case_id"], ())[1 - _MOST_POINTS :], row]) for row in cases}
        last = max((rows[-1]["run_id"] for rows in earlier.values()), default=None)
        return cls(folder, cases, series, [rows[-1] for rows in earlier.values() if rows[-1]["run_id"] == last])

    @property
    def name(self) -> str:
        return str(self.cases[0]["name"])

    @property
    def run_id(self) -> str:
        return str(self.cases[0]["run_id"])

    @property
    def status(self) -> str:
        return worst_status(self.cases)

    @property
    def headline(self) -> str:
        return headline_of(self.cases)

    @cached_property
    def changed(self) -> list[str]:
        """Lists what changed since each case's run before, such as the model, the commit or a driver."""
        latest = ([*changes_along(series.rows[-_RUNS_FOR_FACTS:])][-1] for series in self.series.values())
        return list(dict.fromkeys(text for texts in latest for text in texts))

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
        for problem in filter(None, (problem_of(row, self.series[row["case_id"]]) for row in self.cases)):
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
