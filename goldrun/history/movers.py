"""Finds what differs between two sets of runs of one case: operators' times, tensors' errors and circumstances."""

import json
import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from goldrun.store.layout import Store
from goldrun.store.runs import Row, read_rows

_MOST_SHOWN = 3
_TIMES = ("level", "name", "operators", "raw_time")
_HASHES = {"model_hash": "model", "inputs_hash": "inputs", "golden_hash": "goldens", "git_commit": "commit"}
_GROUPS = {"runtime": "runtime ", "hardware": "", "versions": "host's "}


@dataclass(frozen=True)
class Movers:
    operators: list[str]
    tensors: list[str]
    circumstances: list[str]


def _medians(pairs: Iterable[tuple[str, float | None]]) -> dict[str, float]:
    values: dict[str, list[float]] = {}
    for name, value in pairs:
        if value is not None:
            values.setdefault(name, []).append(math.inf if math.isnan(value) else value)
    return {name: statistics.median(each) for name, each in values.items()}


def operator_times(rows: Iterable[Mapping[str, Any]]) -> dict[str, float]:
    """Returns each operator's median time in ms. It prefers the model's names, as a runtime's vary between builds."""
    times: dict[tuple[str, str], float] = {}
    for row in rows:
        if row["level"] == "op":
            key = row["run_id"], (row["operators"] or [row["name"]])[0]
            times[key] = times.get(key, 0) + row["raw_time"] / 1e9
    return _medians((name, time_ms) for (_, name), time_ms in times.items())


def operator_modules(rows: Iterable[Mapping[str, Any]]) -> dict[str, str]:
    """Returns the modules that are known, under the names that `operator_times` uses."""
    return {(row["operators"] or [row["name"]])[0]: row["module"] for row in rows if row["module"]}


def _with_module(name: str, modules: Mapping[str, str] | None) -> str:
    module = (modules or {}).get(name)
    return f"{name} in {module}" if module and not name.startswith(module) else name


def moved_operators(
    before: Mapping[str, float], after: Mapping[str, float], modules: Mapping[str, str] | None = None
) -> list[str]:
    """Describes the operators whose time moved furthest in the direction in which the total moved."""
    shifts = (
        {name: after.get(name, 0) - before.get(name, 0) for name in {**before, **after}} if before and after else {}
    )
    sign, least = math.copysign(1, sum(shifts.values())), 0.005 * sum(before.values())
    names = sorted((name for name in shifts if sign * shifts[name] > least), key=lambda name: -sign * shifts[name])

    def words(name: str) -> str:
        if name in before and name in after:
            return f"{_with_module(name, modules)} {before[name]:.3g} -> {after[name]:.3g} ms"
        return f"{_with_module(name, modules)} {'new' if name in after else 'gone'}, {abs(shifts[name]):.3g} ms"

    return list(map(words, names[:_MOST_SHOWN]))


def _moved_tensors(before: Sequence[Row], after: Sequence[Row]) -> list[str]:
    """Describes the tensors whose error moved most. It prefers local error, as accumulated error moves downstream."""
    has_local = all(any(row["local_error"] is not None for row in rows) for rows in (before, after))
    column = "local_error" if has_local else "relative_euclidean_distance"
    old, new = (_medians((row["tensor"], row[column]) for row in rows) for rows in (before, after))
    moved = [name for name in new if name in old and max(old[name], new[name]) > 1.5 * min(old[name], new[name])]
    moved.sort(key=lambda name: -abs(new[name] - old[name]))
    largest = abs(new[moved[0]] - old[moved[0]]) if moved else 0
    kept = [name for name in moved[:_MOST_SHOWN] if abs(new[name] - old[name]) >= 0.01 * largest]
    modules = {row["tensor"]: row["module"] for row in after}
    return [f"{_with_module(name, modules)} {old[name]:.2g} -> {new[name]:.2g}" for name in kept]


def circumstances(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[str]:
    """Describes how two rows of cases.parquet differ in model, inputs, software, hardware and clock."""

    def facts(row: Mapping[str, Any]) -> dict[str, Any]:
        found = {title: (row.get(column) or "")[:8] for column, title in _HASHES.items()}
        found |= {"build": "" if row.get("model_hash") else (row.get("build_hash") or "")[:8]}
        found |= {"precision": row.get("effective_precision"), "throttled": row.get("throttled") and "yes"}
        for column, prefix in _GROUPS.items():
            found |= {prefix + name: fact for name, fact in json.loads(row.get(column) or "{}").items()}
        return {title.replace("_", " "): fact for title, fact in found.items() if fact}

    old, new = facts(before), facts(after)
    titles = [title for title in {**old, **new} if old.get(title) != new.get(title)]
    if {"model", "inputs"} & set(titles) and "goldens" in titles:
        titles.remove("goldens")
    found = [f"{title} {old.get(title, 'none')} -> {new.get(title, 'none')}" for title in titles]
    clocks = before.get("clock_before_mhz"), after.get("clock_before_mhz")
    if clocks[0] and clocks[1] and abs(clocks[1] / clocks[0] - 1) > 0.05:
        found.append("clock {:.0f} -> {:.0f} MHz".format(*clocks))
    return found


def _rows_of_case(store: Store, rows: Sequence[Row], table: str, *columns: str) -> list[Row]:
    found = read_rows(
        store, [row["run_id"] for row in rows], table, ("run_id", "case_id", *columns) if columns else None
    )
    return [row for row in found if row["case_id"] == rows[0]["case_id"]]


def stored_operator_times(store: Store, rows: Sequence[Row]) -> dict[str, float]:
    return operator_times(_rows_of_case(store, rows, "ops", *_TIMES))


def changed_between(store: Store, rows: Sequence[Row]) -> list[str]:
    """Describes every circumstance that changed from one of these runs of a case to the next."""
    full = [row for row in _rows_of_case(store, rows, "cases") if row["hardware"]]
    return list(dict.fromkeys(text for pair in pairwise(full) for text in circumstances(*pair)))


def find_movers(store: Store, before: Sequence[Row], after: Sequence[Row]) -> Movers:
    """Compares the runs before a change with those after it, taking the median over each side's runs."""
    errors = ("tensor", "local_error", "relative_euclidean_distance", "module")
    old, new = (_rows_of_case(store, rows, "ops", *_TIMES, "module") for rows in (before, after))
    return Movers(
        moved_operators(operator_times(old), operator_times(new), operator_modules((*old, *new))),
        _moved_tensors(
            _rows_of_case(store, before, "tensors", *errors), _rows_of_case(store, after, "tensors", *errors)
        ),
        changed_between(store, [*before, *after]),
    )
