"""Prints JSON and makes text safe for a terminal. It imports nothing heavy, so any command can use it."""

import re

import click


def printable(text: str) -> str:
    """Removes control characters, with which a tensor's name or a device's output could drive the terminal."""
    return re.sub(r"\x1b\[[0-9;]*m|[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", text)


def print_json(value: object) -> None:
    from pydantic_core import to_json

    click.echo(to_json(value, indent=1, inf_nan_mode="null"))
