"""Tells apart the reasons why a compiled program did not start on a device, which shells word alike."""

import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from goldrun.schemas.interfaces import CommandResult
from goldrun.system.elf import Binary, read_binary

#: Shells and loaders end with these when they cannot start a program.
_STATUSES = (1, 2, 126, 127)
#: These are the words of glibc's loader, of musl's and of Android's.
_MISSING_LIBRARY = re.compile(
    r"loading shared libraries: (\S+): cannot open|Error loading shared library (\S+):|"
    r'CANNOT LINK .*library "(.+?)" not found'
)
_OLD_LIBRARY = re.compile(r"(\S+): version [`']([^']+)' not found")
_NOT_STARTED = re.compile(
    r"Permission denied|Exec format error|cannot execute|not executable|[sS]yntax error|not found|No such file|"
    r"Could not open|failed to map segment"
)
#: This script takes the path of a loader. It runs in the work folder.
_PROBE = r"""
printf '#!%s\n' "$(command -v sh)" >probe && chmod +x probe && { ./probe 2>/dev/null || echo "folder=noexec"; }
rm -f probe
echo "machine=$(uname -m)"
[ -e "$1" ] || echo "loader=missing"
"""


def _programs(folders: Iterable[Path]) -> Iterator[tuple[str, Binary]]:
    for path in (path for folder in folders for path in sorted(folder.rglob("*"))):
        if path.is_file() and path.stat().st_mode & 0o100 and (binary := read_binary(path)) and not binary.soname:
            yield path.name, binary


def why_not_started(
    result: CommandResult, folders: Iterable[Path], ask: Callable[[str, str], str], *, has_launcher: bool
) -> str | None:
    """Returns the cause with its fix, or None if the program did start.

    `folders` are the host's copies of what was deployed, and `ask` runs a script with one argument on the device.
    """
    output = result.output if result.exit_code in _STATUSES else ""
    if missing := _MISSING_LIBRARY.search(output):
        advice = "Put it among the app's files or in the SDK, or set LD_LIBRARY_PATH in the device's `env`."
        return f"The library {next(filter(None, missing.groups()))} is missing there. {advice}"
    if old := _OLD_LIBRARY.search(output):
        return f"The device's {Path(old[1]).name} is older than {old[2]}. Build with the device's own toolchain."
    programs = list(_programs(folders)) if _NOT_STARTED.search(output) else []
    if not programs:
        return None
    # A shell that takes a foreign program for a script may not name it.
    name, binary = next((each for each in programs if each[0] in output), programs[0])
    found = dict(re.findall(r"^(\w+)=(.*\S)", ask(_PROBE, binary.loader or "/"), re.MULTILINE))
    if "folder" in found:
        return "The work folder does not let programs run: it is mounted noexec. Choose another `workdir`."
    if has_launcher:
        return None
    if "machine" in found and not binary.can_run_on(found["machine"]):
        problem = f"{name} has the wrong architecture: it is for {binary.machine}, and the device is"
        return f"{problem} {found['machine']}. Set app.toolchain.cc to a compiler for the device."
    if "loader" in found:
        problem = f"{name} was built for another system: the device lacks its loader, {binary.loader}."
        return f"{problem} Set app.toolchain.cc to a compiler for the device's C library."
    return None
