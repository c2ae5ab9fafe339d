"""Prints where the time went."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc
from rich.console import Console

from goldrun.cli.text import nearby, open_console, plain, table_of
from goldrun.profiles.tree import build_tree
from goldrun.report.summary import UNKNOWN
from goldrun.runtimes.recording import recording_of

if TYPE_CHECKING:
    from goldrun.schemas.records import CaseResult

Row = Mapping[str, Any]

_LONGEST_NAME = 48


def _amount(value: float | None, unit: str = "") -> str:
    """Formats a number with an SI prefix."""
    if value is None:
        return UNKNOWN
    power = next((power for power in range(6, 0, -1) if value >= 0.9995 * 1000**power), 0)
    return f"{value / 1000**power:.3g} {' kMGTPE'[power].strip()}{unit}".strip()


def _duration(time_ps: float | None) -> str:
    if time_ps is None:
        return UNKNOWN
    size, unit = next((each for each in ((1e12, "s"), (1e9, "ms")) if time_ps >= each[0]), (1e6, "µs"))
    return f"{time_ps / size:.4g} {unit}"


def _share(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:.1%}"


def _short(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME // 2 - 3]}...{name[-_LONGEST_NAME // 2 :]}"


def _top(tree: pa.Table, level: str, by: str, count: int) -> list[Row]:
    chosen = pc.indices_nonzero(pc.and_(pc.equal(tree["level"], level), pc.is_valid(tree[by])))
    best = pc.top_k_unstable(tree[by].take(chosen), count) if len(chosen) else chosen
    return [tree.slice(index, 1).to_pylist()[0] for index in chosen.take(best).to_pylist()]


def _print_rows(console: Console, rows: Sequence[Mapping[str, str]]) -> None:
    """Prints a table, leaving out the columns in which nothing is known."""
    if rows:
        known = [column for column in rows[0] if any(row[column] != UNKNOWN for row in rows)]
        console.print()
        console.print(table_of([{column: row[column] for column in known} for row in rows]))


def _node_cells(heading: str, row: Row, busy: float) -> dict[str, str]:
    return {
        heading: _short(row["name"]),
        "type": _short(row["op_type"]) if row["op_type"] and heading == "operator" else UNKNOWN,
        "count": UNKNOWN if row["count"] is None else f"{row['count']:,.0f}",
        "time": _duration(row["raw_time"]),
        "of operators": _share(row["time"] / busy if busy else None),
        "FLOPs": _amount(row["raw_flops"]),
        "of peak": _share(row["utilization"]),
        "waste": _share(row["waste"]),
        "bound": row["bound"] or UNKNOWN,
    }


def _peaks(total: Row) -> str:
    rates = ((total["peak_flops"], "FLOP/s"), (total["peak_bandwidth"], "B/s"))
    known = ", ".join(_amount(rate, unit) for rate, unit in rates if rate)
    return f"{known} ({total['peak_source']})" if known else UNKNOWN


def import_as_json(tree: pa.Table, written: Sequence[Path], top: int) -> dict[str, object]:
    levels = {"categories": "category", "operators": "op"}
    rows = {name: _top(tree, level, "time", top) for name, level in levels.items()}
    return {"total": tree.slice(0, 1).to_pylist()[0], **rows, "written": written}


def print_import(tree: pa.Table, written: Sequence[Path], top: int) -> None:
    console, total = open_console(), tree.slice(0, 1).to_pylist()[0]
    parts = []
    for level, word in (("op", "operators"), ("communication", "communication"), ("idle", "idle")):
        own = tree.select(["raw_time", "time"]).filter(pc.equal(tree["level"], level))
        time_ps, share = (pc.sum(column).as_py() for column in own.columns)
        if share is not None:
            parts.append(f"{word} {_duration(time_ps)} ({_share(share)})".replace(f"{UNKNOWN} ", ""))
    heading = f"{_duration(total['raw_time'])} in all: " if total["raw_time"] is not None else ""
    console.print(plain(heading + ", ".join(parts), "bold"), soft_wrap=True)
    if total["raw_flops"]:
        work = f"{_amount(total['raw_flops'], 'FLOP')} ({total['flops_source']})"
        console.print(plain(f"{work}, known for {_share(total['flops_coverage'])} of the operators' time"))
    if total["peak_source"]:
        console.print(plain(f"Peaks: {_peaks(total)}"))
    busy = pc.sum(tree["time"].filter(pc.equal(tree["level"], "op"))).as_py()
    for level, heading in (("category", "category"), ("op", "operator")):
        _print_rows(console, [_node_cells(heading, row, busy) for row in _top(tree, level, "time", top)])
    console.print()
    for note in re.split(r"(?<=\.) (?=[A-Z\d])", total["note"]) if total["note"] else ():
        console.print(plain(f"Note: {note}", "dim"), soft_wrap=True)
    console.print(plain(f"Wrote {', '.join(map(nearby, written))}"), soft_wrap=True)


def _case_cells(label: str, tree: pa.Table, bandwidth_share: float | None, *, shows_coverage: bool) -> dict[str, str]:
    total = tree.slice(0, 1).to_pylist()[0]

    def leader(level: str, by: str) -> str:
        rows = [row for row in _top(tree, level, by, 1) if row[by] > 0]
        return f"{_short(rows[0]['name'])} {rows[0][by]:.0%}" if rows else UNKNOWN

    coverage = total["flops_coverage"]
    return {
        "case": label,
        "FLOPs": _amount(total["raw_flops"]),
        "known for": f"{coverage:.0%} of the time" if shows_coverage and coverage is not None else UNKNOWN,
        "of peak": _share(total["utilization"]),
        "of bandwidth": _share(bandwidth_share),
        "most time": leader("category", "time"),
        "most waste": leader("category", "waste"),
        "peaks": _peaks(total),
    }


def print_profiles(console: Console, cases: Sequence["CaseResult"]) -> None:
    trees = [
        (
            f"{case.label} {phase}".strip(),
            build_tree(recording_of(profile)),
            None if phase in case.first_operators else case.bandwidth_share,
        )
        for case in cases
        for phase, profile in (
            *case.first_operators.items(),
            ("decode" if case.first_operators else "", case.operators),
        )
        if profile
    ]
    is_partial = any(0 < (tree["flops_coverage"][0].as_py() or 0) < 0.99 for _, tree, _ in trees)
    _print_rows(console, [_case_cells(*each, shows_coverage=is_partial) for each in trees])


def print_counts(console: Console, cases: Sequence["CaseResult"]) -> None:
    counted = [(case, count) for case in cases for count in case.counts]
    rows = [
        {
            "case": case.label if len(cases) > 1 else UNKNOWN,
            "event": count.event,
            "per inference": _duration(count.value * 1e3) if count.value and count.unit else _amount(count.value),
            "counted by": f"{count.source}, {count.scope}" if count.scope else UNKNOWN,
        }
        for case, count in counted
    ]
    _print_rows(console, rows)
    labels: dict[tuple[str, str], list[str]] = {}
    for case, count in counted:
        if count.note:
            labels.setdefault((count.event, count.note), []).append(case.label)
    for (event, note), own in labels.items():
        who = "" if len(own) == len(cases) else f" ({', '.join(own) if len(own) <= 3 else f'{len(own)} cases'})"
        console.print(plain(f"  {event}{who}: {note}"), soft_wrap=True)
