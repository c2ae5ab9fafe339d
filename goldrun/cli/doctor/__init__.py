"""Defines `goldrun doctor`, which tests the host, the devices and their tools by using them."""

import sys
from contextlib import nullcontext

import click

from goldrun.cli.options import FILE, device_option, json_option, set_option, store_option
from goldrun.cli.output import print_json
from goldrun.schemas.errors import EXIT_INFRASTRUCTURE


@click.command()
@click.argument("config", type=FILE, required=False)
@store_option
@device_option
@set_option
@json_option
def doctor(
    config: str | None, store: str | None, devices: tuple[str, ...], settings: tuple[str, ...], as_json: bool
) -> None:
    """Test the tools and devices that CONFIG needs, by using them.

    Without CONFIG, it shows what this machine can do.

    \b
    Example: goldrun doctor net.yaml
    """
    from goldrun.schemas.config.cases import expand_cases, load_document, pointing_into

    if config is None and (devices or settings):
        raise click.UsageError("--device and --set need a CONFIG.")
    document = None if config is None else load_document(config, settings)
    cases = None if document is None else expand_cases(document, devices)

    from goldrun.cli.doctor.examine import examine
    from goldrun.cli.terminal import print_findings
    from goldrun.store.layout import Store

    findings = examine(cases, Store.at(store))
    with nullcontext() if document is None else pointing_into(document):
        if as_json:
            print_json({"findings": (found := list(findings))})
            failed = sum(each.status == "failed" for each in found)
        else:
            failed = print_findings(findings)
    if failed:
        sys.exit(EXIT_INFRASTRUCTURE)
