"""Defines `goldrun export`, which hands over the build that was tested."""

from pathlib import Path

import click

from goldrun.cli.options import FOLDER, json_option, store_option
from goldrun.cli.output import print_json


@click.command()
@click.argument("run", default="latest")
@store_option
@click.option("--case", metavar="ID", help="The case, by id or label. A run of one case needs none.")
@click.option("--out", metavar="DIR", type=FOLDER, required=True, help="A new or empty folder.")
@click.option("--force", is_flag=True, help="Export a build although it did not pass.")
@json_option
def export(run: str, store: str | None, case: str | None, out: str, force: bool, as_json: bool) -> None:
    """Copy the very build that passed, with its hashes and the report.

    RUN is an id, its start or end, a config's name for its latest run, `previous` or, by default, `latest`.
    For a case that the precision search mended, it is the search's build.

    \b
    Example: goldrun export latest --out release
    """
    from goldrun.cli.text import nearby, say
    from goldrun.report.handover import export_build
    from goldrun.store.layout import Store
    from goldrun.store.runs import find_run

    opened, folder = Store.at(store), Path(out).expanduser().absolute()
    found = export_build(opened, find_run(opened, run), case, folder, force=force)
    if as_json:
        print_json(found | {"folder": folder})
        return
    which = "the search's build for" if found["config_lines"] else "the build of"
    verdict = "passed" if found["passed"] else "did not pass"
    say(f"Exported {which} {found['label']}, which {verdict}, to {nearby(folder)}")
    say(f"Build hash: {found['build_hash']}")
    if options := ", ".join(f"{key}={value}" for key, value in found["load_options"].items()):
        say(f"It was tested with these options of the runtime, so load it with them: {options}")
