"""Defines `goldrun bisect`, which finds the first bad commit or release."""

import shlex
import sys
from typing import TYPE_CHECKING

import click

from goldrun.cli.options import FILE, device_option, json_option, prefect_logs_option, set_option, store_option
from goldrun.cli.output import print_json
from goldrun.cli.startup import tune_for_one_run

if TYPE_CHECKING:
    from goldrun.schemas.bisections import Bisection, Finding

_MOST_SUSPECTS, _MOST_CULPRITS = 20, 3


def _as_json(record: "Bisection", finding: "Finding") -> dict[str, object]:
    ends = {"first_bad": finding.first_bad, "last_good": finding.last_good}
    return {
        "bisection_id": record.id,
        "name": record.name,
        "case": record.label,
        **vars(record.question),
        **vars(finding),
        **{key: each and each.id for key, each in ends.items()},
        "suspects": [each.id for each in finding.suspects],
        **{key: getattr(record, key) for key in ("symptom", "steps", "reruns", "notes")},
        "exit_code": finding.exit_code,
    }


def _print_finding(record: "Bisection", finding: "Finding") -> None:
    from goldrun.cli.text import STYLES, nearby, say

    say(f"\n{record.name}, {record.label}: {finding.headline}", STYLES["failed" if finding.first_bad else "error"])
    for each in finding.suspects[-_MOST_SUSPECTS:]:
        if each.description:
            say(f"  {each.short} {each.description}")
    for line in finding.details:
        say(f"  {line}")
    for culprit in finding.culprits[:_MOST_CULPRITS]:
        say(f"\nAt fault: {culprit.headline}", STYLES["failed"])
        say(f"  {culprit.details}")
        if culprit.reproducer:
            say(f"  Reproducer: goldrun run {shlex.quote(nearby(culprit.reproducer / 'config.yaml'))}")
    say("")
    for note in record.notes:
        say(f"Note: {note}", "dim")
    last_good = f"The last good one is {finding.last_good}. " if finding.last_good else ""
    say(f"{last_good}Steps: {len(record.steps)}, and reruns: {len(record.reruns)}.")
    if finding.report:
        say(f"Report: {nearby(finding.report)}")


@click.command()
@click.argument("config", type=FILE)
@click.option("--good", metavar="A", help="A good commit or release.  [default: that of the last run which passed]")
@click.option("--bad", metavar="B", help="A later, bad one.  [default: HEAD, or the release in use]")
@click.option("--package", metavar="NAME", help="Search this package's releases, and not commits.")
@click.option("--case", metavar="ID", help="The case, by id or label.  [default: one that failed the latest run]")
@click.option("--check", "checks", metavar="ID", multiple=True, help="Follow only this check, such as speed.")
@click.option("--own-goldens", is_flag=True, help="Judge each commit by its own goldens, and not by the good end's.")
@click.option("--resume", is_flag=True, help="Go on with the latest interrupted bisection between these ends.")
@store_option
@device_option
@set_option
@json_option
@prefect_logs_option
def bisect(
    config: str,
    good: str | None,
    bad: str | None,
    package: str | None,
    case: str | None,
    checks: tuple[str, ...],
    own_goldens: bool,
    resume: bool,
    store: str | None,
    devices: tuple[str, ...],
    settings: tuple[str, ...],
    as_json: bool,
    prefect_logs: bool,
) -> None:
    """Find the first commit, or release of a package, with which CONFIG fails a gate or is slower.

    It works in worktrees of its own, and ends with the diagnosis there. It exits 0 if it found one, and 1 if several
    are left.

    \b
    Example: goldrun bisect net.yaml --good v1.4 --bad main
    """
    tune_for_one_run()
    from goldrun.bisection.asking import Subject
    from goldrun.cli.progress import live_progress
    from goldrun.flows.launch import launch_bisection
    from goldrun.schemas.bisections import Question
    from goldrun.store.layout import Store

    subject, opened = Subject.read(config, settings, devices, case), Store.at(store)
    asked = Question(good or "", bad, package, checks, own_goldens)
    chosen, question = (subject.only_case(opened), asked) if good else subject.from_history(opened, asked)
    try:
        with live_progress():
            record = launch_bisection(opened, subject, chosen, question, resume=resume, prefect_logs=prefect_logs)
    except KeyboardInterrupt:
        click.echo("The same command with --resume keeps the steps that have finished.", err=True)
        raise
    assert record.finding
    if as_json:
        print_json(_as_json(record, record.finding))
    else:
        _print_finding(record, record.finding)
    sys.exit(record.finding.exit_code)
