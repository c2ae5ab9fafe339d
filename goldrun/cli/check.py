"""Defines `goldrun check`, which validates configs without running them."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from goldrun.cli.options import configs_argument, device_option, json_option, set_option, store_option
from goldrun.cli.output import print_json
from goldrun.schemas.errors import EXIT_INFRASTRUCTURE, EXIT_PASSED, GoldrunError, exit_code_of, explain

if TYPE_CHECKING:
    from goldrun.checks.preflight import CheckedCase


def _as_json(checked: Sequence["CheckedCase"]) -> list[dict[str, object]]:
    return [
        {key: getattr(each.case, key) for key in ("id", "label", "device", "params")}
        | {key: getattr(each, key) for key in ("samples", "synthetic", "error")}
        for each in checked
    ]


def _exit_code(checked: Sequence["CheckedCase"]) -> int:
    return EXIT_INFRASTRUCTURE if any(each.error for each in checked) else EXIT_PASSED


def _check_one(config: str, store: str | None, devices: Sequence[str], settings: Sequence[str], as_json: bool) -> int:
    from goldrun.schemas.config.cases import expand_cases, load_document

    document = load_document(config, settings)
    cases = expand_cases(document, devices)

    from goldrun.checks.preflight import check_cases
    from goldrun.cli.terminal import print_cases
    from goldrun.store.layout import Store

    checked = check_cases(document, cases, Store.at(store))
    if as_json:
        print_json({"cases": _as_json(checked)})
    else:
        print_cases(document.name, checked)
    return _exit_code(checked)


def _check_zoo(
    arguments: Sequence[str], store: str | None, devices: Sequence[str], settings: Sequence[str], as_json: bool
) -> int:
    from goldrun.checks.preflight import check_cases
    from goldrun.cli.text import STYLES, count_cases, say
    from goldrun.cli.zoo import configs_in
    from goldrun.schemas.config.members import load_members
    from goldrun.store.layout import Store

    opened, found, codes = Store.at(store), [], []
    for path, loaded in load_members(configs_in(arguments), devices, settings).items():
        checked: list[CheckedCase] = []
        try:
            if isinstance(loaded, GoldrunError):
                raise loaded
            checked = check_cases(*loaded, opened)
            problem, code = "\n".join(dict.fromkeys(each.error for each in checked if each.error)), _exit_code(checked)
        except Exception as error:  # Whatever went wrong, the other configs are checked.
            problem, code = explain(error), exit_code_of(error)
        codes.append(code)
        found.append(
            {"config": path.absolute(), "exit_code": code, "error": problem or None, "cases": _as_json(checked)}
        )
        if not as_json and problem:
            say("\n  ".join((f"{path} cannot run:", *problem.splitlines())), STYLES["error"])
        elif not as_json:
            say(f"{path} is valid: {count_cases(len(checked))}.")
    if as_json:
        print_json({"exit_code": max(codes), "configs": found})
    else:
        say(
            f"\nValid configs: {codes.count(EXIT_PASSED)} of {len(codes)}.", STYLES["error" if any(codes) else "passed"]
        )
    return max(codes)


@click.command()
@configs_argument
@store_option
@device_option
@set_option
@json_option
def check(
    config: tuple[str, ...], store: str | None, devices: tuple[str, ...], settings: tuple[str, ...], as_json: bool
) -> None:
    """Validate CONFIG against its model and files, and list its cases.

    It takes several, or a folder of them. What a config downloads or exports is fetched, and kept for the run.

    \b
    Example: goldrun check net.yaml
    """
    from goldrun.schemas.config.folders import is_zoo

    options = store, devices, settings, as_json
    sys.exit(_check_zoo(config, *options) if is_zoo(config) else _check_one(config[0], *options))
