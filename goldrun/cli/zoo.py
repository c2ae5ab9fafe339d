"""Runs or checks several configs for the command line, and prints one summary."""

from collections.abc import Sequence
from pathlib import Path

import click
from rich.console import Console

from goldrun.cli.output import print_json, printable
from goldrun.cli.progress import live_progress
from goldrun.cli.text import STYLES, WIDEST_TABLE, nearby, open_console, plain, table_of
from goldrun.flows.launch import launch_zoo
from goldrun.report.render import JUNIT, SUMMARY, refuse_foreign_renderings
from goldrun.report.render.stored import run_as_json
from goldrun.report.zoo import ZooSummary, headline_of, outcome_of
from goldrun.schemas.config.folders import find_configs
from goldrun.schemas.errors import first_few
from goldrun.store.pages import PAGE

_MOST_PROBLEMS, _MOST_DETAILS = 3, 8


def configs_in(arguments: Sequence[str]) -> list[Path]:
    found = find_configs(arguments)
    if found.passed_over:
        click.echo(printable(f"Not taken for configs: {first_few(list(map(str, found.passed_over)), 10)}."), err=True)
    return found.paths


def _as_json(summary: ZooSummary, folder: Path) -> dict[str, object]:
    configs = [
        {"config": each.member.config, "name": each.member.name, "status": each.status}
        | {"exit_code": each.member.exit_code, "error": each.member.problem, "run": each.run and run_as_json(each.run)}
        for each in summary.entries
    ]
    facts = {"zoo_id": summary.id, "status": outcome_of(summary.exit_code), "exit_code": summary.exit_code}
    return facts | {"junit": folder / JUNIT, "summary": folder / SUMMARY, "configs": configs}


def _print_problems(console: Console, summary: ZooSummary, *, verbose: bool) -> None:
    most = None if verbose else _MOST_PROBLEMS
    for entry in summary.entries:
        for place, problem in entry.problems[:most]:
            console.print()
            console.print(plain(f"{place}: {problem.sentence}", STYLES[problem.status]), soft_wrap=True)
            for detail in problem.details[:_MOST_DETAILS]:
                console.print(plain(f"  {detail}"), soft_wrap=True)
        if entry.run and entry.problems:
            more = len(entry.problems) - len(entry.problems[:most])
            lead = f"The report has {more} more" if more else "Report"
            console.print(plain(f"  {lead}: {nearby(entry.run.folder / PAGE)}", "dim"), soft_wrap=True)


def _print_summary(summary: ZooSummary, folder: Path, *, verbose: bool) -> None:
    console = open_console()
    console.print(plain(headline_of(summary.entries), f"bold {STYLES[outcome_of(summary.exit_code)]}"))
    advice = "Start with the first problem below." if summary.exit_code else "Nothing needs mending."
    console.print(plain(f"Next: {advice} `goldrun dashboard` shows all the configs on one page."), soft_wrap=True)
    rows = [
        {"config": each.member.name, "status": each.status}
        | ({"cases": each.headline, "run": each.run.run_id} if each.run else {"cases": "-", "run": "-"})
        for each in summary.entries
    ]
    console.print()
    console.print(table_of(rows), width=min(console.width, WIDEST_TABLE))
    _print_problems(console, summary, verbose=verbose)
    console.print()
    for entry in summary.entries:
        for line in entry.run.not_checked if entry.run else ():
            console.print(plain(f"{entry.member.name}: {line}", "dim"), soft_wrap=True)
    console.print(plain(f"Summary: {nearby(folder / SUMMARY)}, beside {JUNIT}"), soft_wrap=True)


def run_and_print_zoo(
    arguments: Sequence[str],
    out: Path | None,
    *,
    store: str | None,
    devices: Sequence[str],
    settings: Sequence[str],
    resume: bool,
    as_json: bool,
    verbose: bool,
    prefect_logs: bool,
) -> int:
    """Returns the exit status."""
    paths = configs_in(arguments)
    if out:
        refuse_foreign_renderings(out, (JUNIT, SUMMARY))
    with live_progress():
        summary = launch_zoo(paths, store, devices, settings, resume=resume, prefect_logs=prefect_logs)
    if out:
        summary.write(out)
    if as_json:
        print_json(_as_json(summary, out or summary.folder))
    else:
        _print_summary(summary, out or summary.folder, verbose=verbose)
    return summary.exit_code
