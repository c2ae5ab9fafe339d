"""Defines `goldrun report`, which opens or rebuilds a run's report."""

import os
import sys
import webbrowser
from pathlib import Path

import click

from goldrun.cli.options import FOLDER, json_option, store_option
from goldrun.cli.output import print_json


@click.command()
@click.argument("run", default="latest")
@store_option
@click.option("--out", metavar="DIR", type=FOLDER, help="Write report.html, junit.xml and summary.md there.")
@click.option("--rebuild", is_flag=True, help="Make them again from the tables, even if they are there.")
@click.option("--open/--no-open", "opens", default=None, help="In a browser.  [default: on a desktop's terminal]")
@json_option
def report(run: str, store: str | None, out: str | None, rebuild: bool, opens: bool | None, as_json: bool) -> None:
    """Open a run's report.html, after rebuilding it if it is missing or `goldrun gc` has freed it.

    RUN is an id, its start or end, a config's name for its latest run, `previous` or, by default, `latest`.

    \b
    Example: goldrun report --out public
    """
    from goldrun.cli.text import nearby, say
    from goldrun.report.render import RENDERINGS, render
    from goldrun.report.render.stored import StoredRun, run_as_json
    from goldrun.store.layout import Store
    from goldrun.store.pages import PAGE, has_page
    from goldrun.store.runs import find_run

    opened = Store.at(store)
    tables = opened.report(find_run(opened, run))
    folder = Path(out).expanduser().absolute() if out else tables
    if out or rebuild or not has_page(tables) or not all((tables / name).exists() for name in RENDERINGS):
        render(opened, tables, folder)
    stored = StoredRun.read(opened, tables)
    if as_json:
        print_json(run_as_json(stored) | {"page": folder / PAGE})
    else:
        say(f"{stored.name}: {stored.headline}\nReport: {nearby(folder / PAGE)}")
    has_desktop = sys.platform == "darwin" or not os.environ.keys().isdisjoint(("DISPLAY", "WAYLAND_DISPLAY"))
    if opens is None:
        opens = has_desktop and sys.stdout.isatty() and not (out or as_json)
    if opens:
        webbrowser.open((folder / PAGE).as_uri())
