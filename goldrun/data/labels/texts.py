"""Reads a label in words for each sample: a transcript, or the name of a class or a group."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from goldrun.data.labels.matching import SampleFinder
from goldrun.data.media.folders import visible_files
from goldrun.data.media.sentences import line_name
from goldrun.data.tables import SEPARATORS, Table, first_row, numbered_lines, plain_name, read_table, read_text
from goldrun.schemas.errors import InputError

CLASS_HEADING = re.compile(r"(class|label|target|category|group)( ?(id|index|name))?s?")
TRANSCRIPT_HEADING = re.compile(r"(text|transcript|transcription|sentence|label|reference|truth)s?")

#: A label comes with the place that states it, and with its sample.
_Entry = tuple[str, str, str]


def _by_name(entries: Iterable[_Entry], path: Path, samples: Sequence[str]) -> list[str]:
    found: dict[str, str] = {}
    for place, sample, label in entries:
        if found.setdefault(sample, label) != label:
            raise InputError(f"{place}: gives the sample {sample!r} a second label. Keep one.")
    for sample in (sample for sample in samples if sample not in found):
        raise InputError(f"{path}: has no label for the sample {sample!r}.")
    return [found[sample] for sample in samples]


def _by_position(labels: list[str], path: Path, samples: Sequence[str], count: int) -> list[str]:
    if len(labels) != count:
        advice = "Write a label for each, alone on its line or after the sample's name."
        raise InputError(f"{path}: has {len(labels)} labels, but there are {count} samples. {advice}")
    return labels[: len(samples)]


def _named_rows(table: Table, column: int, path: Path, finder: SampleFinder) -> list[_Entry]:
    """The column that names most samples is the one with their names."""

    def named_by(index: int) -> list[_Entry]:
        rows = ((f"{path}:{line}", finder.find(cells[index]), cells[column]) for line, cells in table.rows)
        return [(place, sample, label) for place, sample, label in rows if sample]

    return max((named_by(index) for index in range(len(table.headings)) if index != column), key=len, default=[])


def _unquoted(text: str) -> str:
    is_quoted = re.fullmatch(r'"([^"]|"")*"', text)
    return next(csv.reader([text]))[0] if is_quoted else text


def _named_lines(path: Path, finder: SampleFinder) -> Iterator[_Entry]:
    """A line that names no sample may be a title, or the label of a sample that is not in the folder."""
    for number, line in numbered_lines(path):
        for name, _, label in (line.partition(separator) for separator in f"{SEPARATORS} "):
            if sample := finder.find(_unquoted(name.strip())):
                yield f"{path}:{number}", sample, _unquoted(label.strip())
                break


def _from_files(folder: Path, finder: SampleFinder) -> Iterator[_Entry]:
    for file in (file for file in visible_files(folder) if file.suffix.lower() == ".txt"):
        if sample := finder.find(file.relative_to(folder).as_posix()):
            yield str(file), sample, read_text(file).strip()


def read_text_labels(
    path: Path,
    samples: Sequence[str],
    available: Sequence[str],
    heading: str | re.Pattern[str],
    *,
    holds_the_samples: bool = False,
) -> list[str]:
    """Returns a label for each of the `samples`, which are the first of those `available`.

    `heading` is the column that the config names, or the pattern of the usual ones.
    """
    finder = SampleFinder(available)
    if path.is_dir():
        return _by_name(_from_files(path, finder), path, samples)
    is_wanted = plain_name(heading).__eq__ if isinstance(heading, str) else heading.fullmatch
    table = read_table(path, is_wanted)
    if table is None and (isinstance(heading, str) or holds_the_samples):
        wanted = repr(heading) if isinstance(heading, str) else "headed `label`"
        raise InputError(f"{path} has no column {wanted}. Set task.label_column. Its first row is: {first_row(path)}")
    if table is None:
        lines = numbered_lines(path)
        # Samples that are only numbered have no names that a line could start with.
        is_numbered = list(available) == list(map(str, range(len(available)))) and len(lines) == len(available)
        entries = list(_named_lines(path, finder))
        if entries and not (is_numbered and len({sample for _, sample, label in entries if label}) < len(lines)):
            return _by_name(entries, path, samples)
        return _by_position([line for _, line in lines], path, samples, len(available))
    if len(likely := list(filter(is_wanted, table.headings))) > 1:
        advice = f"Set task.label_column to {' or '.join(likely)}."
        raise InputError(f"{path} has several columns that may hold the labels. {advice}")
    column = table.headings.index(likely[0])
    if holds_the_samples:
        return _by_name(((str(path), line_name(line), cells[column]) for line, cells in table.rows), path, samples)
    if entries := _named_rows(table, column, path, finder):
        return _by_name(entries, path, samples)
    return _by_position([cells[column] for _, cells in table.rows], path, samples, len(available))
