"""Reads the texts of an input: from lines, from a CSV column, or from a folder of files."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from goldrun.data.media.folders import files_of
from goldrun.data.tables import first_row, numbered_lines, plain_name, read_table, read_text
from goldrun.schemas.answers import Origin
from goldrun.schemas.config.root import MAX_SAMPLES
from goldrun.schemas.errors import InputError, suggest

TABLE_SUFFIXES = (".csv", ".tsv")
_TEXT_HEADING = re.compile(r"(text|sentence|prompt|query|question|review|utterance|content|message|input)s?")


@dataclass(frozen=True)
class Sentence:
    name: str
    path: Path
    #: There are two for a model that takes pairs.
    parts: tuple[str, ...]

    @property
    def origin(self) -> Origin:
        return Origin(self.path, text=" | ".join(self.parts))


def line_name(number: int) -> str:
    return f"line {number}"


def _from_table(path: Path, columns: Sequence[str] | None) -> list[Sentence]:
    tests = [plain_name(column).__eq__ for column in columns] if columns else [_TEXT_HEADING.fullmatch]
    if not (table := read_table(path, tests[0])):
        problem = f"has no column {columns[0]!r}" if columns else "has no column headed `text`"
        raise InputError(f"{path} {problem}. Set `column` to a heading. Its first row is: {first_row(path)}")
    if not columns and len(likely := list(filter(_TEXT_HEADING.fullmatch, table.headings))) > 1:
        raise InputError(f"{path} has several columns that may hold the text. Set `column` to {' or '.join(likely)}.")
    indices = [index for test in tests if (index := table.column(test)) is not None]
    if columns and len(indices) < len(columns):
        raise InputError(f"{path} has no column {columns[1]!r}. {suggest(columns[1], table.headings)}")
    texts = ((line, tuple(cells[index] for index in indices)) for line, cells in table.rows)
    return [Sentence(line_name(line), path, parts) for line, parts in texts if any(parts)]


def read_sentences(path: Path, columns: Sequence[str] | None) -> list[Sentence]:
    if path.is_dir():
        found = [Sentence(name, file, (read_text(file).strip(),)) for name, file in files_of("text", path).items()]
    elif columns or path.suffix.lower() in TABLE_SUFFIXES:
        found = _from_table(path, columns)
    else:
        found = [Sentence(line_name(number), path, (line,)) for number, line in numbered_lines(path)]
    if not 0 < len(found) <= MAX_SAMPLES:
        raise InputError(f"{path} holds {len(found)} texts. It needs from 1 to {MAX_SAMPLES}.")
    return found
