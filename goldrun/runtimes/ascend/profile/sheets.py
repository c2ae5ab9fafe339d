"""Reads the wanted columns of an exported CSV file, in any of its dialects and as a spreadsheet saves it again."""

import csv
import re
import sys
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from goldrun.schemas.errors import InputError

#: These are each column's headings, in lower case without spaces and underscores. The first one found is taken.
_HEADINGS = {
    "name": ("opname", "name", "kernelname"),
    "op_type": ("optype", "type"),
    "core": ("tasktype", "acceleratorcore", "coretype", "kerneltype"),
    "length": ("taskduration(us)", "duration(us)", "tasktime(us)", "totaltime(us)", "time(us)", "tasktime(ns)"),
    "start": ("taskstarttime(us)", "starttime(us)", "taskstart(us)", "taskstarttime", "taskstart(ns)"),
    "count": ("count",),
    "step": ("stepid", "inferid"),
    "stream": ("streamid",),
    "device": ("deviceid",),
    "input_shapes": ("inputshapes",),
    "input_types": ("inputdatatypes",),
    "input_formats": ("inputformats",),
    "output_shapes": ("outputshapes",),
    "output_types": ("outputdatatypes",),
}
#: The device counted these. A file may have several of each, which add up.
_MEASURED = {"fops": r"(ai[cv])?(cube|vector)fops", "kb": r"(ai[cv])?(read|write)mainmemorydatas\(kb\)"}
TEXTS = tuple(name for name in _HEADINGS if name not in ("length", "start", "count"))
_TEXT = pa.dictionary(pa.int32(), pa.string())
_NULLS = ["", "N/A", "n/a", "#N/A", "NA"]
_MOST_LINES_ABOVE = 50
_LONGEST_LINE = 1 << 16


@dataclass(frozen=True)
class Header:
    path: Path
    lines_above: int
    separator: str
    cells: list[str]
    #: This is the place of each column that is wanted.
    places: dict[str, int]

    def heading(self, column: str) -> str:
        return self.cells[self.places[column]].strip() if column in self.places else ""


def _places(cells: list[str]) -> dict[str, int]:
    plain = [re.sub(r"[\s_]", "", cell.lower()).replace("µ", "u") for cell in cells]
    found = {name: [plain.index(each) for each in headings if each in plain] for name, headings in _HEADINGS.items()}
    places = {name: each[0] for name, each in found.items() if each}
    for kind, pattern in _MEASURED.items():
        places |= {f"{kind} {place}": place for place, cell in enumerate(plain) if re.fullmatch(pattern, cell)}
    return places


def find_header(path: Path) -> Header:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(islice(iter(lambda: file.readline(_LONGEST_LINE), ""), _MOST_LINES_ABOVE)):
            if "\0" in line:
                raise InputError("It is not UTF-8 text. Save it as CSV in UTF-8.")
            for separator in ",;\t|":
                cells = next(csv.reader([line], delimiter=separator))
                places = _places(cells)
                if "length" in places and places.keys() & {"name", "op_type"}:
                    return Header(path, number, separator, cells, places)
    raise InputError(
        "It has no header with an operator's name or type and a duration, such as Op Name and Task Duration(us). "
        "Give an op_summary, kernel_details, op_statistic or task_time file."
    )


def _mended(header: Header, lines: list[str], schema: pa.Schema) -> pa.Table:
    """Rescues the rows that have too few or too many cells. The cells up to the duration are trusted."""
    last, rows = header.places["length"], []
    for cells in csv.reader(lines, delimiter=header.separator):
        if len(cells) > last + 1:
            wanted = ((name, cells[place]) for name, place in header.places.items() if place <= last)
            rows.append({name: cell for name, cell in wanted if cell not in _NULLS})
        elif any(re.fullmatch(r"\s*[\d.]+\s*", cell) for cell in cells) and len(cells) > 1:
            raise InputError(f"A row is cut short: {header.separator.join(cells)[:120]!r}. Export the profile again.")
    return pa.Table.from_pylist(rows, schema)


def read_cells(header: Header) -> pa.Table:
    """Reads the wanted columns. Text columns are dictionaries. Numbers are still text, and N/A is null."""
    odd: list[str] = []

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        odd.append(row.text)
        return "skip"

    names = {place: name for name, place in header.places.items()}
    # Where such a row is not UTF-8, pyarrow would print a traceback before it raises another error.
    unraised: list[object] = []
    hook, sys.unraisablehook = sys.unraisablehook, unraised.append
    try:
        table = pyarrow.csv.read_csv(
            header.path,
            pyarrow.csv.ReadOptions(
                skip_rows=header.lines_above + 1,
                column_names=[names.get(place, str(place)) for place in range(len(header.cells))],
            ),
            pyarrow.csv.ParseOptions(delimiter=header.separator, invalid_row_handler=set_aside),
            pyarrow.csv.ConvertOptions(
                include_columns=list(header.places),
                column_types={name: _TEXT if name in TEXTS else pa.string() for name in header.places},
                null_values=_NULLS,
                strings_can_be_null=True,
            ),
        )
    except pa.ArrowInvalid as error:
        if unraised or "UTF8" in str(error):
            raise InputError("It is not UTF-8 text. Save it as CSV in UTF-8.") from error
        raise InputError(f"It is not CSV: {error}") from error
    finally:
        sys.unraisablehook = hook
    table = pa.concat_tables([table, _mended(header, odd, table.schema)])
    # Files that were joined repeat their header.
    is_header = pc.equal(table["length"], header.cells[header.places["length"]]).fill_null(False)
    return table.filter(pc.invert(is_header)) if pc.any(is_header).as_py() else table


def numbers(header: Header, table: pa.Table, column: str, kind: pa.DataType) -> pa.ChunkedArray:
    cells = pc.ascii_trim_whitespace(table[column])
    if header.separator != ",":
        cells = pc.replace_substring(cells, ",", ".")
    try:
        return cells.cast(kind)
    except pa.ArrowInvalid:
        cells = pc.if_else(pc.is_in(cells, pa.array(_NULLS)), None, cells)
    try:
        return cells.cast(kind)
    except pa.ArrowInvalid as error:
        wrong = cells.filter(pc.invert(pc.match_substring_regex(cells, r"^\d{1,19}(\.\d{0,12})?$")))
        raise InputError(
            f"The column {header.heading(column)} holds {wrong[0].as_py()[:40]!r}, which is not a plain number. "
            "Import the file as it was exported."
        ) from error
