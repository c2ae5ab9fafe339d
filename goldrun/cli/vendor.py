"""Makes the msaccucmp commands read their flags and exit as Huawei's tool does."""

import functools
import os
import re
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import click

from goldrun.cli.output import print_json
from goldrun.msaccucmp.conventions import Code, Refusal, account, code_of, say
from goldrun.schemas.errors import GoldrunError, explain

_Function = TypeVar("_Function", bound=Callable[..., Any])

_UNSUPPORTED = {
    "-ffts": "it does not compare FFTS+ slices",
    "-p": "it has no PyTorch mode",
    "--post_process": "it has no PyTorch mode",
}


class VendorCommand(click.Command):
    """Takes flags as the vendor's argparse does, logs errors in its format and exits with its codes."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = {flag: each for each in self.get_params(ctx) if isinstance(each, click.Option) for flag in each.opts}
        words: list[str] = []
        pending = list(args)
        while pending and not ctx.resilient_parsing:
            word = pending.pop(0)
            flag, equals, value = word.partition("=")
            if not re.match(r"--?[A-Za-z]", flag) or re.fullmatch(r"-[ionv]\d+", word):
                words.append(word)
                continue
            # Without this, `-ffts` would be read as `-f fts`.
            begun = [known for known in options if known.startswith(flag) and len(flag) > 2]
            if flag not in options and (len(begun) != 1 or flag in _UNSUPPORTED):
                why = _UNSUPPORTED.get(flag, f"`goldrun {ctx.info_name} --help` lists the flags")
                raise click.UsageError(f"goldrun does not support {flag}: {why}.", ctx)
            flag = flag if flag in options else begun[0]
            if options[flag].is_flag or not (equals or pending):
                words.append(flag + equals + value)
                continue
            value = value if equals else pending.pop(0)
            while options[flag].name == "algorithm" and pending and pending[0].isdigit():
                value += f",{pending.pop(0)}"
            words += [flag, value]
        return super().parse_args(ctx, words + pending)

    def invoke(self, ctx: click.Context) -> Any:
        # Results are private to their user, as the vendor's are.
        ctx.call_on_close(functools.partial(os.umask, os.umask(0o077)))
        as_json = ctx.params.pop("as_json")
        account.clear()
        try:
            code = super().invoke(ctx)
        except (GoldrunError, OSError) as error:
            say(explain(error), "ERROR")
            code = code_of(error)
        if as_json:
            print_json({"exit_code": int(code), **account})
        sys.exit(int(code))


def refuse_if(condition: object, message: str) -> None:
    if condition:
        raise Refusal(message, Code.BAD_FLAGS)


def numbers(text: str, flag: str) -> tuple[int, ...]:
    words = text.strip("[]() ").replace(",", " ").split()
    refuse_if(
        not words or not all(re.fullmatch(r"-?[0-9]{1,18}", word) for word in words),
        f"{flag} {text}: write whole numbers with commas between.",
    )
    return tuple(map(int, words))


def chosen_tensor(input_tensor: int | None, output_tensor: int | None) -> tuple[str, int] | None:
    refuse_if(input_tensor is not None and output_tensor is not None, "-i and -o exclude each other.")
    if input_tensor is not None:
        return "input", input_tensor
    return None if output_tensor is None else ("output", output_tensor)


def _together(*options: Callable[[_Function], _Function]) -> Callable[[_Function], _Function]:
    def decorate(function: _Function) -> _Function:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


side_options = _together(
    click.option("-m", "--my_dump_path", "mine", required=True, metavar="PATH", help="What is checked."),
    click.option("-g", "--golden_dump_path", "golden", required=True, metavar="PATH", help="The goldens."),
)
tensor_options = _together(
    click.option("-i", "--input_tensor", type=click.IntRange(0), metavar="N", help="Only this input."),
    click.option("-o", "--output_tensor", type=click.IntRange(0), metavar="N", help="Only this output."),
    click.option(
        "-v",
        "--version",
        type=click.IntRange(1, 2),
        metavar="1|2",
        expose_value=False,
        help="Either reads both versions.",
    ),
)
check_options = _together(
    click.option(
        "--dtype",
        type=click.Choice(["bfloat16", "float8_e4m3fn", "float8_e5m2"], case_sensitive=False),
        help="What untyped .npy files hold.",
    ),
    click.option("--check", is_flag=True, help="Apply gates, and exit 1 if they fail."),
    click.option(
        "--precision", metavar="NAME", help="Whose default limit applies.  [default: the coarsest in the files]"
    ),
    click.option(
        "--gate", "gates", multiple=True, metavar="KEY=VALUE", help="A tensor limit, as in a config's `gates`."
    ),
)
