"""Defines `goldrun approve`, `goldrun accept` and `goldrun gc`, which change what the store holds."""

import getpass
import os
import sys

import click

from goldrun.cli.options import case_option, json_option, store_option
from goldrun.cli.output import print_json
from goldrun.cli.text import count_cases, say
from goldrun.store.layout import Store


def _user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's uid often has no entry in /etc/passwd.
        return f"uid {os.getuid()}"


_reason_option = click.option("--reason", metavar="TEXT", help="Why, for the record.")
_by_option = click.option("--by", metavar="NAME", default=_user_name, help="Who.  [default: your user name]")


@click.command()
@click.argument("run")
@store_option
@case_option
@_reason_option
@_by_option
@click.option("--yes", is_flag=True, help="Do not ask, even on a terminal.")
@click.option("--dry-run", is_flag=True, help="Only show what would change.")
@json_option
def approve(
    run: str,
    store: str | None,
    cases: tuple[str, ...],
    reason: str | None,
    by: str,
    yes: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Store RUN's tensors as the goldens for `golden: {kind: approved}`.

    RUN is an id, its start or end, or `latest`. Earlier approvals stay.

    \b
    Example: goldrun approve latest --reason "retrained on the March data"
    """
    from goldrun.checks.goldens import approving
    from goldrun.store.runs import find_run

    opened = Store.at(store)
    proposals = approving.propose(opened, run_id := find_run(opened, run), cases)
    if as_json:
        if not (yes or dry_run):
            raise click.UsageError("--json cannot ask, so it needs --yes or --dry-run.")
        stored = [] if dry_run else approving.approve(opened, proposals, by, reason)
        listed = [{"case_id": each.row["case_id"], "changes": each.sentences} for each in proposals]
        print_json({"run_id": run_id, "approved": len(stored), "cases": listed})
        return
    for each in proposals:
        say(f"{each.row['label']} ({each.row['case_id']})", "bold")
        for sentence in each.sentences:
            say(f"  {sentence}")
    if dry_run:
        say("Nothing was stored.")
        return
    if sys.stdin.isatty() and not yes:
        click.confirm("Approve?", abort=True)
        reason = reason or click.prompt("Why")
    say(f"Approved {count_cases(len(approving.approve(opened, proposals, by, reason)))} of {run_id}.", "green")


@click.command()
@click.argument("run")
@store_option
@case_option
@_reason_option
@_by_option
@json_option
def accept(run: str, store: str | None, cases: tuple[str, ...], reason: str | None, by: str, as_json: bool) -> None:
    """Make RUN's latency and accuracy the baseline that later runs are held against.

    \b
    Example: goldrun accept latest --reason "the new head is worth 2 ms"
    """
    from goldrun.history.accepted import accept_run
    from goldrun.store.runs import find_run

    opened = Store.at(store)
    rows = accept_run(opened, run_id := find_run(opened, run), cases, by, reason)
    if as_json:
        print_json(
            {"run_id": run_id, "cases": [{key: row[key] for key in ("case_id", "latency_p50_ms")} for row in rows]}
        )
        return
    for row in rows:
        say(f"{row['label']}: {row['latency_p50_ms']:.3g} ms")
    say(f"The baseline of {count_cases(len(rows))} now starts at {run_id}.", "green")


@click.command()
@store_option
@click.option("--keep-days", metavar="N", type=click.FloatRange(0), default=14, help="[default: 14]")
@click.option("--keep-runs", metavar="N", type=click.IntRange(0), default=3, help="However old.  [default: 3]")
@click.option("--environments", is_flag=True, help="Also free unused ones of app.packages, which projects share.")
@click.option("--dry-run", is_flag=True, help="Only show what would be freed.")
@json_option
def gc(store: str | None, keep_days: float, keep_runs: int, environments: bool, dry_run: bool, as_json: bool) -> None:
    """Free old runs' dumps, logs and pages, and builds that have not been used lately.

    Tables and approved goldens are never touched, and `goldrun report RUN` makes a page again.

    \b
    Example: goldrun gc --keep-days 7
    """
    from goldrun.runtimes.unused_environments import free_environments
    from goldrun.store.gc import collect_garbage

    freed = collect_garbage(Store.at(store), keep_days, keep_runs, dry_run=dry_run)
    sizes = free_environments(keep_days, dry_run=dry_run) if environments else []
    freed.bytes += sum(sizes)
    if as_json:
        print_json(vars(freed) | {"dry_run": dry_run} | ({"environments": len(sizes)} if environments else {}))
        return
    what = f"artifacts of runs: {freed.runs}, cache entries: {freed.cache_entries}"
    what += f", pages: {freed.pages}" if freed.pages else ""
    what += f", environments: {len(sizes)}" if environments else ""
    say(f"{'Would free' if dry_run else 'Freed'} {freed.bytes / 2**20:,.1f} MB ({what}).")
    if freed.busy:
        say("A run is in progress, so the cache was left alone.")
