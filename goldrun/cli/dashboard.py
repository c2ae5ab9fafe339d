"""Defines `goldrun dashboard`, which renders the whole store as a static site."""

from pathlib import Path

import click

from goldrun.cli.options import FOLDER, json_option, store_option
from goldrun.cli.output import print_json
from goldrun.schemas.errors import InputError

_MOST_LINES = 20


@click.command()
@store_option
@click.option("--out", metavar="DIR", type=FOLDER, help="Where the site goes.  [default: dashboard/ in the store]")
@json_option
def dashboard(store: str | None, out: str | None, as_json: bool) -> None:
    """Make a static site of every model, device and night in the store, or bring it up to date.

    It opens from a folder, a CI artifact or a bucket, and needs no server.

    \b
    Example: goldrun dashboard --out public
    """
    from goldrun.cli.progress import live_progress
    from goldrun.cli.text import nearby, say
    from goldrun.flows.server.due_runs import due_runs
    from goldrun.report.dashboard import build_dashboard
    from goldrun.report.dashboard.news import KINDS
    from goldrun.store.layout import Store
    from goldrun.store.runs import require_runs

    if "://" in (out or ""):
        raise InputError(f"--out {out} must be a folder. Make the site in one, and then copy that there.")
    require_runs(opened := Store.at(store))
    with live_progress():
        site = build_dashboard(opened, Path(out).expanduser().absolute() if out else None, due_runs(opened))
    if as_json:
        news = [entry for item in site.news for entry in item.as_json()]
        print_json(
            {"page": site.page, "models": len(site.models), "runs": site.runs, "written": site.written, "news": news}
        )
        return
    new = [item for item in site.news if item.kind != "still"]
    for item in new[:_MOST_LINES]:
        first, more = item.subjects[0], f" and {len(item.subjects) - 1} more" * (len(item.subjects) > 1)
        where = f"{first.model.name}, {first.row['label']}" if first.row else first.model.name
        say(f"{KINDS[item.kind][0]}: {where}{more}: {item.sentence}")
    if len(new) > _MOST_LINES:
        say(f"The page has {len(new) - _MOST_LINES} more.")
    say(
        f"Dashboard: {nearby(site.page)} (models: {len(site.models)}, runs: {site.runs}, pages written: {site.written})"
    )
