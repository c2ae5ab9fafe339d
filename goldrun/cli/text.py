"""Makes text and tables for the terminal. Names from configs and models are shown as text, never read as markup."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from goldrun.cli.output import printable

STYLES = {"passed": "green", "failed": "bold red", "waived": "yellow", "error": "bold yellow", "not run": "yellow"}
_LEFT_ALIGNED = (
    *("case", "status", "id", "inputs", "category", "operator", "type", "bound"),
    *("most time", "most waste", "peaks", "event", "counted by", "config", "trend", "A", "B"),
    *("cases", "run"),
)


def plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def open_console() -> Console:
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = 1000  # A log is not wrapped.
    return console


def say(text: str, style: str = "") -> None:
    open_console().print(plain(text, style), soft_wrap=True)


def table_of(rows: Sequence[Mapping[str, str]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for column in rows[0]:
        table.add_column(plain(column), justify="left" if column in _LEFT_ALIGNED else "right", overflow="fold")
    for row in rows:
        table.add_row(*(plain(cell, STYLES[cell] if key == "status" else "") for key, cell in row.items()))
    return table


def count_cases(count: int) -> str:
    return "1 case" if count == 1 else f"{count} cases"


def nearby(path: Path) -> str:
    return os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)
