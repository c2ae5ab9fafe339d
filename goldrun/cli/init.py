"""Defines `goldrun init`, `goldrun schema` and `goldrun completion`, which set a user up."""

import os
import shlex
import sys
from pathlib import Path
from typing import get_args

import click

from goldrun.cli.options import FILE, store_option
from goldrun.schemas.answers import TaskKind
from goldrun.schemas.errors import InputError


def _sizes(_: click.Context, __: click.Parameter, settings: tuple[str, ...]) -> dict[str, int]:
    pairs = [setting.rpartition("=")[::2] for setting in settings]
    if not all(name and size.strip().isdecimal() and int(size) for name, size in pairs):
        raise click.BadParameter("write NAME=SIZE, such as sequence_length=32.")
    return {name.strip(): int(size) for name, size in pairs}


@click.command()
@click.argument("model", type=FILE)
@click.option("--dim", "given", metavar="NAME=SIZE", multiple=True, callback=_sizes, help="An open dimension's size.")
@click.option("--data", type=click.Path(path_type=Path), help="A folder of images or recordings, or a file of texts.")
@click.option("--task", type=click.Choice(get_args(TaskKind), case_sensitive=False), help="What the outputs mean.")
@click.option("--force", is_flag=True, help="Replace a config of that name.")
@click.option("--trust-remote-code", is_flag=True, help="Let a Transformers model run the code in its repository.")
@store_option
def init(
    model: str,
    given: dict[str, int],
    data: Path | None,
    task: TaskKind | None,
    force: bool,
    trust_remote_code: bool,
    store: str | None,
) -> None:
    """Write a config for MODEL into the current folder, with a schema for editors.

    MODEL is an ONNX file, or a PyTorch model: a module:function, a .pt2 file or hf://owner/repo.
    A batch is set to 1. It asks for any other size that the model leaves open.
    With --data it writes how the samples become tensors, and the task and labels where it can tell them.
    A language model takes a file of prompts.

    \b
    Example: goldrun init net.onnx --dim N=4
    Example: goldrun init hf://microsoft/resnet-50 --data photos
    """
    from goldrun.cli.starter import SCHEMA_FILE, SCHEMA_SIGNATURE, Starter, located
    from goldrun.cli.text import say
    from goldrun.schemas.config.json_schema import config_schema
    from goldrun.schemas.config.plugins import MODELS, class_of
    from goldrun.schemas.executions import View
    from goldrun.store.layout import Store
    from goldrun.system.outputs import is_foreign, replacing

    kind, source = located(model)
    view = View(trust_remote_code=trust_remote_code)
    opened = class_of(MODELS, kind)(source, (), Store.at(store).cache).viewed(view)
    starter = Starter.of(model, kind, opened, data and data.expanduser(), task, trust_remote_code=trust_remote_code)
    if os.path.lexists(path := Path(starter.file_name)) and not force:
        raise InputError(f"{path} exists. Rename it, or replace it with --force.")
    sizes = starter.settled(given)
    for name in [name for name, size in sizes.items() if size is None and sys.stdin.isatty()]:
        sizes[name] = click.prompt(f"The size of {name!r}, {starter.place_of(name)}", type=click.IntRange(1))
    with replacing(path) as partial:
        partial.write_text(starter.text(sizes), "utf-8")
    if is_foreign(Path(SCHEMA_FILE), SCHEMA_SIGNATURE):
        say(f"Wrote {path}. {SCHEMA_FILE} is not a file that goldrun wrote, so it was left as it is.")
    else:
        with replacing(Path(SCHEMA_FILE)) as partial:
            partial.write_text(config_schema())
        say(f"Wrote {path}, and {SCHEMA_FILE} for your editor.")
    if unknown := [name for name, size in sizes.items() if size is None]:
        say(f"The model leaves sizes open. Fill in, under `dims`: {', '.join(unknown)}.", "bold yellow")
    if shapeless := [each.name for each in starter.seeded if each.shape is None]:
        say(
            f"The model declares no shape for {', '.join(shapeless)}. Give one, or a file, under `inputs`.",
            "bold yellow",
        )
    if starter.data and not starter.data.has_settings:
        section = "generate" if starter.data.is_prompts else "inputs"
        problem = f"Nothing published with the model says how it takes {starter.data.medium}."
        say(f"{problem} Correct the keys under `{section}`.", "bold yellow")
    if starter.data and not (starter.task or starter.data.generates):
        say("The model does not say what its outputs mean. Set `task.kind` to compare its answers.", "bold yellow")
    say(f"Next: goldrun run {shlex.quote(str(path))}")


@click.command()
def schema() -> None:
    """Print the config's JSON Schema, which gives an editor completion.

    \b
    Example: goldrun schema > goldrun.schema.json
    """
    from goldrun.schemas.config.json_schema import config_schema

    click.echo(config_schema(), nl=False)


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that makes a shell complete goldrun's commands.

    \b
    Example: eval "$(goldrun completion bash)"
    """
    from click.shell_completion import shell_complete

    shell_complete(context.find_root().command, {}, "goldrun", "_GOLDRUN_COMPLETE", f"{shell}_source")
