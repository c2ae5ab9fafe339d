"""Defines the `goldrun` command and its terminal output. A subcommand's module is imported only when it is called."""

import importlib
import sys
from typing import Any

import click

from goldrun import __version__
from goldrun.cli.output import print_json, printable
from goldrun.cli.pipes import outlive_closed_pipes
from goldrun.schemas.errors import GoldrunError, exit_code_of, explain

EXIT_INTERRUPTED = 130

_MODULES = {
    "demo": "run",
    "init": "init",
    "run": "run",
    "report": "report",
    "dashboard": "dashboard",
    "export": "export",
    "check": "check",
    "doctor": "doctor",
    "devices": "devices",
    "validate": "run",
    **dict.fromkeys(("serve", "notify", "worker"), "serve"),
    **dict.fromkeys(("history", "diff"), "history"),
    **dict.fromkeys(("approve", "accept", "gc"), "store"),
    "bisect": "bisect",
    "import-profile": "import_profile",
    **dict.fromkeys(("file_compare", "convert", "compare"), "msaccucmp"),
    **dict.fromkeys(("schema", "completion"), "init"),
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name == "overflow":
            raise click.UsageError("goldrun does not support `overflow`. Use `compare -overflow_detection`.")
        if cmd_name not in _MODULES:
            return None
        module = importlib.import_module(f"goldrun.cli.{_MODULES[cmd_name]}")
        command: click.Command = getattr(module, cmd_name.replace("-", "_"))
        return command

    def main(self, *arguments: Any, **options: Any) -> Any:
        outlive_closed_pipes()
        return super().main(*arguments, **options)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (GoldrunError, OSError) as error:
            click.echo(f"error: {printable(explain(error))}", err=True)
            if ctx.meta.get("json"):
                print_json({"error": explain(error), "exit_code": exit_code_of(error)})
            sys.exit(exit_code_of(error))
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            sys.exit(EXIT_INTERRUPTED)
        except (click.ClickException, click.exceptions.Exit, click.Abort):
            raise
        except Exception as error:
            # A fault in goldrun itself. Python's own status, 1, would read as a failed gate.
            sys.excepthook(type(error), error, error.__traceback__)
            sys.exit(exit_code_of(error))


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="goldrun")
def main() -> None:
    """Is the model still right, and still fast, on every device and precision?

    \b
    Example: goldrun demo
    Exit status: 0 passed, 1 a gate failed, 2 bad usage, config or input,
    3 a build, device or server failed. The three msaccucmp commands keep that tool's codes.
    """
