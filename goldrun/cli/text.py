"""Makes text and tables for the terminal. Names from configs and models are shown as text, never read as markup."""

import math
import os
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path

from rich import box
from rich.cells import cell_len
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
WIDEST_TABLE = 100
#: A case's label is wrapped down to this width before any column is left out.
_NARROWEST_LABEL = 28


def plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def open_console() -> Console:
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = 1000  # A log is not wrapped.
    return console


def say(text: str, style: str = "") -> None:
    open_console().print(plain(text, style), soft_wrap=True)


def table_of(rows: Sequence[Mapping[str, str]], widths: Mapping[str, int] | None = None) -> Table:
    def cell(column: str, text: str, style: str = "") -> Text:
        if not widths or cell_len(text) <= widths[column]:
            return plain(text, style)
        return Text("\n").join(
            plain(line, style) for line in textwrap.wrap(text, widths[column], break_on_hyphens=False)
        )

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for column in rows[0]:
        table.add_column(cell(column, column), justify="left" if column in _LEFT_ALIGNED else "right", overflow="fold")
    for row in rows:
        table.add_row(*(cell(key, text, STYLES[text] if key == "status" else "") for key, text in row.items()))
    return table


def fitted_table(rows: Sequence[Mapping[str, str]], width: int | None) -> tuple[Table, list[str]]:
    """Fits a table of cases into the width, and into 100 columns. It also returns the headings that it left out.

    Headings are wrapped first, then the cases' labels, and then the last columns go. Without a `width`, all stay.
    """
    room = min(width, WIDEST_TABLE) if width else math.inf
    cells = {column: max(cell_len(printable(row[column])) for row in rows) for column in rows[0]}
    widths = {column: max(size, cell_len(column)) for column, size in cells.items()}

    def excess() -> float:
        return sum(widths.values()) + 2 * (len(widths) - 1) - room

    if excess() > 0:
        widths = {column: max(size, *map(cell_len, column.split() or [""])) for column, size in cells.items()}
    label, left_out = widths["case"], list[str]()
    widths["case"] = min(label, _NARROWEST_LABEL)
    while excess() > 0 and (last := list(widths)[-1]) != "status":
        left_out.insert(0, last)
        del widths[last]
    widths["case"] = int(min(label, max(widths["case"] - excess(), 8)))
    table = table_of([{column: row[column] for column in widths} for row in rows], widths)
    return table, left_out


def count_cases(count: int) -> str:
    return "1 case" if count == 1 else f"{count} cases"


def nearby(path: Path) -> str:
    return os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)
