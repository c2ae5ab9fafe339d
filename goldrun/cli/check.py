"""Defines `goldrun check`, which validates a config without running it."""

import sys

import click

from goldrun.cli.options import FILE, device_option, json_option, set_option, store_option
from goldrun.cli.output import print_json
from goldrun.schemas.errors import EXIT_INFRASTRUCTURE


@click.command()
@click.argument("config", type=FILE)
@store_option
@device_option
@set_option
@json_option
def check(config: str, store: str | None, devices: tuple[str, ...], settings: tuple[str, ...], as_json: bool) -> None:
    """Validate CONFIG against its model and files, and list its cases.

    What the config downloads or exports is fetched, and kept for the run.

    \b
    Example: goldrun check net.yaml
    """
    from goldrun.schemas.config.cases import expand_cases, load_document

    document = load_document(config, settings)
    cases = expand_cases(document, devices)

    from goldrun.checks.preflight import check_cases
    from goldrun.cli.terminal import print_cases
    from goldrun.store.layout import Store

    checked = check_cases(document, cases, Store.at(store))
    if as_json:
        keys = ("id", "label", "device", "params")
        print_json(
            {
                "cases": [
                    {key: getattr(each.case, key) for key in keys}
                    | {key: getattr(each, key) for key in ("samples", "synthetic", "error")}
                    for each in checked
                ]
            }
        )
    else:
        print_cases(document.name, checked)
    if any(each.error for each in checked):
        sys.exit(EXIT_INFRASTRUCTURE)
