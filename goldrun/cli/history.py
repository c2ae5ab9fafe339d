"""Defines `goldrun history` and `goldrun diff`, which compare stored runs."""

import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click
from rich.console import Console

from goldrun.cli.options import json_option, store_option
from goldrun.cli.output import print_json
from goldrun.cli.text import STYLES, open_console, plain, table_of
from goldrun.store.layout import Store

if TYPE_CHECKING:
    from goldrun.history.movers import Movers
    from goldrun.history.trends import CaseDiff, RunFacts, Step, Streak, Trend

_BARS = "▁▂▃▄▅▆▇█"
_MOST_REASONS = 3
_TITLES = {"latency_p50_ms": "p50 ms", "output_distance": "distance"}


def _sparkline(values: Sequence[float | None]) -> str:
    """Draws the values as bars. The range is at least a fifth of the lowest value, so that noise looks flat."""
    known = [value for value in values if value]
    low, span = (min(known), max(max(known) - min(known), min(known) / 5)) if known else (0, 1)
    return "".join(_BARS[round((value - low) / span * 7)] if value else " " for value in values)


def _format_value(value: float | None) -> str:
    return "-" if value is None else f"{value:.4g}"


def _format_change(figure: str, before: float | None, after: float | None) -> str:
    words = " -> ".join(dict.fromkeys(map(_format_value, (before, after))))
    return f"{words} ({after / before - 1:+.1%})" if figure == "latency_p50_ms" and before and after else words


def _print_heading(console: Console, heading: str, style: str = "bold") -> None:
    console.print()
    console.print(plain(heading, style), soft_wrap=True)


def _print_movers(console: Console, movers: "Movers") -> None:
    for title, found in zip(("operators", "tensors", "also changed"), vars(movers).values(), strict=True):
        if found:
            console.print(plain(f"  {title}: {', '.join(found)}"), soft_wrap=True)


def _trend_cells(trend: "Trend", figures: Sequence[str]) -> dict[str, str]:
    cells = {"config": trend.name, "case": trend.label, "runs": str(trend.runs), "status": trend.last_status}
    cells |= {_TITLES.get(name, name): _format_value(trend.last_figures.get(name)) for name in figures}
    return cells | {"trend": _sparkline(trend.latencies_ms)}


def _heading(trend: "Trend", step: "Step") -> str:
    change = f"{step.figure} {_format_change(step.figure, step.before, step.after)}"
    return f"{step.date:%Y-%m-%d} {trend.name}, {trend.label}: {change}, from {step.run_id}"


def _print_streak(console: Console, trend: "Trend", streak: "Streak") -> None:
    standing = {"failed": "failing", "waived": "failing under a waiver"}.get(streak.status, "ending in an error")
    runs = "1 run" if streak.runs == 1 else f"{streak.runs} runs"
    since = f"for {runs}, from {streak.run_id}" if streak.last_passed else f"and has not passed in {runs}"
    heading = f"{streak.date:%Y-%m-%d} {trend.name}, {trend.label}: {standing} {since}"
    _print_heading(console, heading, STYLES[streak.status])
    for line in (streak.reason or "").splitlines()[:_MOST_REASONS]:
        console.print(plain(f"  {line.strip()}"), soft_wrap=True)
    if streak.movers:
        _print_movers(console, streak.movers)


@click.command()
@click.argument("name", required=False)
@store_option
@click.option("--device", metavar="NAME", help="Only this device.")
@click.option("--last", metavar="N", type=click.IntRange(1), help="Only each case's latest runs.")
@json_option
def history(name: str | None, store: str | None, device: str | None, last: int | None, as_json: bool) -> None:
    """Show each case's trend, its lasting changes, and since when it has been failing.

    NAME is a config's name.

    \b
    Example: goldrun history resnet50 --last 60
    """
    from goldrun.history.trends import find_trends

    trends, console = find_trends(Store.at(store), name, device, last), open_console()
    if as_json:
        print_json(trends)
        return
    if trends:
        figures = list(dict.fromkeys(name for trend in trends for name in trend.last_figures))
        console.print(table_of([_trend_cells(trend, figures) for trend in trends]))
    steps = sorted(((trend, step) for trend in trends for step in trend.steps), key=lambda pair: pair[1].run_id)
    for trend, step in steps:
        _print_heading(console, _heading(trend, step))
        _print_movers(console, step.movers)
    for trend in trends:
        if trend.streak:
            _print_streak(console, trend, trend.streak)
    if not steps and not any(trend.streak for trend in trends):
        is_short = all(trend.runs < 6 for trend in trends)
        console.print("\nThere are too few runs to look for changes." if is_short else "\nNo lasting change was found.")


def _diff_cells(case: "CaseDiff", figures: Sequence[str]) -> dict[str, str]:
    cells = {
        "case": case.label,
        "A": case.a.status if case.a else "absent",
        "B": case.b.status if case.b else "vanished",
    }
    sides = [side.figures if side else {} for side in (case.a, case.b)]
    return cells | {
        _TITLES.get(name, name): _format_change(name, *(side.get(name) for side in sides)) for name in figures
    }


def _describe_run(facts: "RunFacts") -> str:
    kind = "a validation" if facts.is_validation else "an experiment" if facts.is_experiment else "a run"
    commit = (
        f" at commit {facts.git_commit[:8]}{' with changes' if facts.git_dirty else ''}" if facts.git_commit else ""
    )
    return f"{kind} of {facts.name} on {facts.started_at:%Y-%m-%d %H:%M} UTC{commit}"


def _find_both(store: Store, a: str, b: str) -> tuple[str, str]:
    from goldrun.store.runs import PREVIOUS, find_run, previous_run

    def find(text: str, other: str) -> str:
        is_relative = text.lower() == PREVIOUS != other.lower()
        return previous_run(store, find_run(store, other)) if is_relative else find_run(store, text)

    return find(a, b), find(b, a)


@click.command()
@click.argument("a")
@click.argument("b")
@store_option
@json_option
def diff(a: str, b: str, store: str | None, as_json: bool) -> None:
    """Show two runs side by side.

    Each is an id, its start or end, `latest`, or a config's name for its latest run. `previous` is the run that
    the other one's config had before it.

    \b
    Example: goldrun diff previous latest
    """
    from goldrun.history.trends import diff_runs, facts_of_run

    opened, console = Store.at(store), open_console()
    first, second = _find_both(opened, a, b)
    cases, old, new = diff_runs(opened, first, second), facts_of_run(opened, first), facts_of_run(opened, second)
    if as_json:
        print_json({"a": first, "b": second, "runs": {"a": old, "b": new}, "cases": cases})
        return
    figures = list(dict.fromkeys(name for case in cases for side in (case.a, case.b) if side for name in side.figures))
    console.print(f"Comparing {first} (A) with {second} (B).")
    console.print(plain(f"A is {_describe_run(old)}. B is {_describe_run(new)}."), soft_wrap=True)
    if old.name != new.name:
        advice = f"For a config's last two runs: goldrun diff previous {shlex.quote(new.name)}"
        console.print(plain(f"These are two different configs. {advice}", STYLES["error"]), soft_wrap=True)
    console.print(table_of([_diff_cells(case, figures) for case in cases]))
    for case in cases:
        if case.movers and any(vars(case.movers).values()):
            _print_heading(console, case.label)
            _print_movers(console, case.movers)
