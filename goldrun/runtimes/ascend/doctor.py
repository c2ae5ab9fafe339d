"""Checks what an `ascend` app needs: the toolkit, the library and the chip."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from goldrun.devices.findings import Finding, attempt
from goldrun.runtimes.ascend.toolkit import LIBRARY, library_advice, with_toolkit
from goldrun.schemas.config.ascend import AscendAppConfig
from goldrun.schemas.errors import DeviceError
from goldrun.schemas.interfaces import OUTPUT_FILE, Site, last_lines

#: This script prints `loader PATH` if the loader would find a library, and `disk PATH` for a copy in a usual place.
_FIND_LIBRARY = r"""
for folder in $(echo "$LD_LIBRARY_PATH" | tr : " "); do [ -e "$folder/$1" ] && echo "loader $folder/$1"; done
PATH=$PATH:/sbin ldconfig -p | sed -n "s|.* => \(.*/$1\)$|loader \1|p"
find $ASCEND_HOME_PATH "$HOME/Ascend" /usr/local/Ascend -name "$1" ! -path "*/stub/*" ! -path "*/devlib/*" |
    sed "s/^/disk /"
"""
#: A chip in these states still computes, and many 310B4 boards show Alarm.
_USABLE_HEALTH = ("Warning", "Alarm")


@dataclass(frozen=True)
class Chip:
    id: int
    name: str
    health: str
    #: These options select it in npu-smi's other commands, by its card and its place there.
    options: str = field(default="", compare=False)


def read_chips(table: str) -> list[Chip]:
    """Parses `npu-smi info`, where a chip takes two rows. A card with two chips gives each an id in the second."""
    lines = (line.split("|")[1:-1] for line in table.partition("Process")[0].splitlines())
    # A 950's table has a bar between the id and the name.
    rows = [(" ".join(cells[:-2]).split(), cells[-2].strip()) for cells in lines if len(cells) in (3, 4)]
    chips = []
    for (first, health), (second, _) in pairwise(rows):
        if (
            len(first) > 1
            and first[0].isdigit()
            and health.isalpha()
            and health != "NA"
            and all(map(str.isdigit, second))
        ):
            options = f"-i {first[0]} -c {second[0]}" if second else f"-i {first[0]}"
            chips.append(Chip(int(second[1] if second[1:] else first[0]), " ".join(first[1:]), health, options))
    return chips


def _ask(site: Site, app: AscendAppConfig, script: str, *arguments: str) -> str:
    command = ["sh", "-c", f"{script}\ntrue", "sh", *arguments]
    folder = with_toolkit(site, app).execute("doctor", lambda _: command, files={}, timed=False)
    return (folder / OUTPUT_FILE).read_text("utf-8")


def _library(site: Site, app: AscendAppConfig) -> str:
    output = _ask(site, app, _FIND_LIBRARY, LIBRARY)
    found = dict(reversed(re.findall(r"^(loader|disk) (.*)", output, re.MULTILINE)))
    if "loader" in found:
        return str(found["loader"])
    raise DeviceError(f"The loader does not find it. {library_advice(found.get('disk', '').rpartition('/')[0])}")


def _check_soc_version(chip: Chip, soc_version: str) -> None:
    name = f"Ascend{chip.name.removeprefix('Ascend')}"
    if re.fullmatch(r"Ascend(910|950\w*)", chip.name):
        # The table of an A3 or a 950 leaves out the number that ends its version.
        fits = soc_version.startswith(f"{name}_")
        right = f"{name}_ and the NPU Name from `npu-smi info -t board {chip.options}`"
    else:
        # A version such as Ascend910B4-1 or Ascend310P is of the same family as its name without the ending.
        fits, right = soc_version.startswith(name) or name.startswith(soc_version), name
    if not fits:
        raise DeviceError(f"The chip's name is {chip.name}, but app.soc_version is {soc_version}. Set {right}.")


def _chip(site: Site, app: AscendAppConfig, npu: int) -> str:
    output = _ask(site, app, "PATH=$PATH:/usr/local/sbin:/usr/local/bin npu-smi info")
    chips = sorted(read_chips(output), key=lambda chip: chip.id)
    if not chips:
        raise DeviceError(
            f"`npu-smi info` shows no chip. Install the driver, or check its rights.\n{last_lines(output, 5)}"
        )
    # AscendCL counts the chips that it sees from 0. In a container, the table may keep the host's ids.
    ids, remarks = [chip.id for chip in chips], []
    if npu >= len(chips) and npu not in ids:
        choices = ", ".join(map(str, range(len(chips))))
        raise DeviceError(f"It has no chip {npu}. Set the device's `npu` to one of: {choices}.")
    index = npu if npu < len(chips) else ids.index(npu)
    if index != npu:
        remarks.append(f"If AscendCL cannot open chip {npu}, set `npu` to {index}: it counts from 0.")
    chip, driver = chips[index], re.search(r"Version:\s*([^\s|]+)", output)
    if chip.health != "OK":
        trouble = f"The health of chip {npu} is {chip.health}. `npu-smi info -t health {chip.options}` says why."
        if chip.health not in _USABLE_HEALTH:
            raise DeviceError(trouble)
        remarks.append(trouble)
    _check_soc_version(chip, app.soc_version)
    return "\n".join([f"{chip.name}, health {chip.health}" + (f", driver {driver[1]}" if driver else ""), *remarks])


def examine_ascend(site: Site, name: str, app: AscendAppConfig, npu: int) -> Iterator[Finding]:
    yield attempt(f"{name}: {LIBRARY}", lambda: _library(site, app))
    yield attempt(f"{name}: Ascend chip", lambda: _chip(site, app, npu))
