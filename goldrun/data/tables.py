"""Reads text files and CSV tables as people and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from goldrun.schemas.errors import InputError

MOST_TEXT_BYTES = 1 << 28
SEPARATORS = ",;\t|"
#: The header is among so many of the first rows that are not empty. Those above it are titles.
_HEADER_WITHIN = 6


def read_text(path: Path) -> str:
    if path.stat().st_size > MOST_TEXT_BYTES:
        raise InputError(f"{path} is larger than 256 MB. Use a part of it.")
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text. Save it as that.") from error
    if "\0" in text:
        raise InputError(f"{path}: not UTF-8 text. Save it as that.")
    return text


def numbered_lines(path: Path) -> list[tuple[int, str]]:
    """Returns the lines that are not empty, each with its number."""
    return [(number, line.strip()) for number, line in enumerate(read_text(path).split("\n"), start=1) if line.strip()]


def plain_name(text: str) -> str:
    """Two headings, or two names of a class, are the same if this makes them equal."""
    return re.sub(r"[\s_-]+", " ", text).strip().casefold()


@dataclass(frozen=True)
class Table:
    #: These have passed through `plain_name`.
    headings: list[str]
    #: Each row has the number of its first line, and a cell for every heading.
    rows: list[tuple[int, list[str]]]

    def column(self, is_wanted: Callable[[str], object]) -> int | None:
        return next((index for index, heading in enumerate(self.headings) if is_wanted(heading)), None)


def _rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield line, [cell.strip() for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(line) from error


def _headers(text: str, is_wanted: Callable[[str], object]) -> Iterator[tuple[int, int, str, list[str]]]:
    """Yields each row that could be the header: its number of headings, its line, the separator and its cells."""
    for separator in SEPARATORS:
        with suppress(csv.Error):
            for line, cells in islice(_rows(text, separator), _HEADER_WITHIN):
                if any(map(is_wanted, headings := list(map(plain_name, cells)))):
                    yield sum(map(bool, headings)), line, separator, headings
                    break


def first_row(path: Path) -> str:
    return next((line[:200] for _, line in numbered_lines(path)), "")


def read_table(path: Path, is_wanted: Callable[[str], object]) -> Table | None:
    """Reads the rows below the header that has a wanted heading. Returns None if there is no such header."""
    text = read_text(path)
    if not (found := max(_headers(text, is_wanted), key=lambda header: header[0], default=None)):
        return None
    _, header_line, separator, headings = found
    try:
        rows = [(line, cells) for line, cells in _rows(text, separator) if line > header_line]
    except csv.Error as error:
        problem = "a cell has a stray quotation mark, or is too long. Double each mark inside a quoted cell."
        raise InputError(f"{path}:{error.args[0]}: {problem}") from error
    for line, cells in rows:
        if any(cells[len(headings) :]):
            problem = f"has more cells than the header's {len(headings)}"
            raise InputError(f"{path}:{line}: {problem}. Put a text that holds {separator!r} in double quotes.")
    return Table(headings, [(line, cells + [""] * (len(headings) - len(cells))) for line, cells in rows])
