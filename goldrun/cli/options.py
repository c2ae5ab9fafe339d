"""Defines the options that several commands share."""

from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem


class _PathParameter(click.types.StringParamType):
    """Lets a shell complete a parameter as a path. It checks nothing, as each command has its own error message."""

    def __init__(self, kind: str) -> None:
        self._kind = kind

    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> "list[CompletionItem]":
        from click.shell_completion import CompletionItem

        return [CompletionItem(incomplete, type=self._kind)]


def _remember_json(context: click.Context, _: click.Parameter, as_json: bool) -> bool:
    context.meta["json"] = as_json  # An error is then printed as JSON too.
    return as_json


FILE, FOLDER = _PathParameter("file"), _PathParameter("dir")

configs_argument = click.argument("config", type=FILE, metavar="CONFIG...", nargs=-1, required=True)
store_option = click.option(
    "--store", metavar="DIR", type=FOLDER, help="Where reports, artifacts and caches go.  [default: .goldrun]"
)
device_option = click.option(
    "--device", "devices", metavar="NAME", multiple=True, help="Only this device. May be repeated."
)
set_option = click.option(
    "--set",
    "settings",
    metavar="KEY=VALUE",
    multiple=True,
    help="Override a key of the config. May be repeated.",
)
prefect_logs_option = click.option("--prefect-logs", is_flag=True, help="Show Prefect's own logs.")
case_option = click.option(
    "--case", "cases", metavar="ID", multiple=True, help="Only this case, by id or label. May be repeated."
)
verbose_option = click.option(
    "-v", "--verbose", is_flag=True, help="Also print the profiles, the samples and every note."
)
json_option = click.option("--json", "as_json", is_flag=True, callback=_remember_json, help="Print JSON.")
