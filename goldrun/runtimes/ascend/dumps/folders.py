"""Finds dumps and goldens by their file names, which may be hashed."""

import csv
import os
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from goldrun.runtimes.ascend.dumps.dump import read_dump
from goldrun.schemas.errors import InputError

MAPPING_FILE = "mapping.csv"
OVERFLOW_PREFIX = "Opdebug.Node_OpDebug."

# type.name.task[.stream].time, and four more numbers for an FFTS+ slice.
_DUMP = r"(?P<type>[^.]+)\.(?P<name>[^.]+)\.\d+(?:\.\d+)?\.(?P<time>\d+)(?P<slice>(?:\.\d+){4})?"
_DUMP_NAME = re.compile(_DUMP, re.ASCII)
_CONVERTED_NAME = re.compile(_DUMP + r"\.(?P<side>input|output)\.(?P<index>\d+)(?:\.\w+)?", re.ASCII)
_GOLDEN_NAME = re.compile(r"(?P<name>.+)\.(?P<index>\d+)\.(?P<time>\d{10,})", re.ASCII)


def file_form(name: str) -> str:
    """Returns an operator's name as it stands in file names."""
    return re.sub(r"[ ./\\]", "_", name)


def true_names(folder: Path) -> dict[str, str]:
    """Maps each file that was renamed to a number, because its name was too long, to that name."""
    path = folder / MAPPING_FILE
    if not path.is_file():
        return {}
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text. Restore it, or save it as that.") from error
    names = {}
    for line in lines:
        # The runtime writes commas. A spreadsheet that saved the file again may have chosen otherwise.
        if separator := re.search("[,;\t|]", line):
            try:
                cells = [cell.strip() for cell in next(csv.reader([line], delimiter=separator[0]))]
            except csv.Error as error:
                raise InputError(f"{path}: {error}. Restore it.") from error
            hashed, name, *_ = (*filter(None, cells), "", "")
            names[hashed] = name
    return names


@dataclass(frozen=True)
class DumpName:
    path: Path
    op_type: str
    #: This is the operator's name as `file_form` spells it.
    name: str
    time_us: int
    #: This is the thread of an FFTS+ slice of the operator.
    thread: int | None = None


def _is_hashed(name: str) -> bool:
    return name.isascii() and name.isdigit()


def _operator_in(path: Path) -> str | None:
    """Returns the name of the operator that a file holds, or None if the file is no dump."""
    try:
        return read_dump(path).op_name or path.name
    except InputError:
        return None


def list_dumps(folder: Path) -> list[DumpName]:
    """Lists the folder's own dump files, by time. Overflow records are not among them."""
    names, found = true_names(folder), []
    for path in sorted(folder.iterdir()):
        name = names.get(path.name, path.name)
        if not path.is_file() or name.startswith(OVERFLOW_PREFIX):
            continue
        if match := _DUMP_NAME.fullmatch(name):
            thread = int(match["slice"].split(".")[3]) if match["slice"] else None
            found.append(DumpName(path, match["type"], match["name"], int(match["time"]), thread))
        elif _is_hashed(name) and (operator := _operator_in(path)):
            found.append(DumpName(path, "", file_form(operator), 0))
    return sorted(found, key=lambda dump: dump.time_us)


def _holds_dumps(folder: str, files: list[str]) -> bool:
    hashed = (Path(folder, name) for name in files if _is_hashed(name))
    return any(map(_DUMP_NAME.fullmatch, files)) or any(map(_operator_in, hashed))


def leaf_folders(root: Path) -> list[Path]:
    """Lists the folders at or below `root` that hold dumps. Their depth varies with what the runtime knows."""
    leaves = [Path(folder) for folder, _, files in os.walk(root) if _holds_dumps(folder, files)]
    return sorted(leaves, key=lambda leaf: [part.zfill(20) for part in leaf.parts])


@dataclass(frozen=True)
class TensorName:
    """What the stem of a .npy file says of its tensor."""

    #: This is an operator's name in its file form, or else the whole stem.
    name: str
    side: str = "output"
    #: It is None for an ordinary file.
    index: int | None = None
    time_us: int = 0


def parse_stem(stem: str) -> TensorName:
    """Parses a golden's `name.index.time`, a name that `convert` gives, or any other stem."""
    if match := _CONVERTED_NAME.fullmatch(stem):
        return TensorName(match["name"], match["side"], int(match["index"]), int(match["time"]))
    if match := _GOLDEN_NAME.fullmatch(stem):
        return TensorName(file_form(match["name"]), "output", int(match["index"]), int(match["time"]))
    return TensorName(stem)


def by_operator(dumps: list[DumpName]) -> dict[str, list[DumpName]]:
    """Groups the dumps by operator, each group with the latest first."""
    grouped = defaultdict(list)
    for dump in reversed(dumps):
        grouped[dump.name].append(dump)
    return dict(grouped)
