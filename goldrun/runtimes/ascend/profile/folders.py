"""Finds the files of one export in a profiler's folder."""

import re
from pathlib import Path

from goldrun.schemas.errors import InputError, first_few

#: These kinds of file are in order from the most telling to the least.
_KINDS = (
    r"op_summary.*\.csv",
    r"kernel_details.*\.csv",
    r"task_time.*\.csv",
    r"op_statistic.*\.csv",
    r"(msprof_.*\d|trace_view)\.json",
)
_DEEPEST = 5


def _export_time(path: Path) -> str:
    stamp = re.search(r"_(\d{14})\.", path.name)
    return stamp[1] if stamp else ""


def _choose(folder: Path, found: list[Path]) -> tuple[list[Path], list[str]]:
    homes = sorted({path.parent for path in found})
    if len(homes) > 1:
        listed = first_few([str(home.relative_to(folder)) for home in homes], 8, ", ...")
        raise InputError(f"It holds {len(homes)} profiles, of several processes or devices. Name one of: {listed}.")
    # Each export of a profile leaves another whole set, and a set's slices may be stamped a moment apart.
    newest: dict[str, Path] = {}
    for path in sorted(found, key=_export_time):
        newest[re.sub(r"_\d{14}\.", ".", path.name)] = path
    is_sliced = "_slice_" in max(found, key=_export_time).name
    chosen = [path for path in newest.values() if ("_slice_" in path.name) == is_sliced]
    chosen.sort(key=lambda path: [int(number) for number in re.findall(r"\d+", path.name)])
    if len(chosen) > 1 and not all(re.fullmatch(r"[a-z_]+(_\d+)+\.csv", path.name, re.IGNORECASE) for path in chosen):
        raise InputError(f"It has {' and '.join(path.name for path in chosen[:2])}, which may be the same. Name one.")
    note = f"It was exported more than once, and {chosen[0].name} is of the latest."
    return chosen, [note] if len(chosen) < len(found) else []


def find_export(folder: Path) -> tuple[list[Path], list[str]]:
    """Returns the files that make up one whole profile, and notes on the choice."""
    files = [path for depth in range(_DEEPEST) for path in folder.glob("*/" * depth + "*.*") if path.is_file()]
    for pattern in _KINDS:
        if found := [path for path in files if re.fullmatch(pattern, path.name, re.IGNORECASE)]:
            return _choose(folder, found)
    if any(path.name.startswith(("sample.json", "info.json")) or path.suffix == ".db" for path in files):
        raise InputError("It has not been exported as text. Run `msprof --export=on --output=FOLDER` on it first.")
    raise InputError("It holds no op_summary, kernel_details, task_time or op_statistic file. Name the file itself.")
