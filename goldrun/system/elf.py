"""Reads what a compiled program or library is for, and what it needs to start."""

from dataclasses import dataclass
from pathlib import Path

#: Each processor maps to the starts of the names that `uname -m` gives machines which can run its programs.
_RUNS_ON = {
    "aarch64": ("aarch64", "arm64", "armv8"),
    "arm": ("arm", "aarch64"),
    "x86_64": ("x86_64", "amd64"),
    "x86": ("i386", "i486", "i586", "i686", "x86_64"),
    "riscv": ("riscv",),
}


@dataclass(frozen=True)
class Binary:
    #: This names the processor, such as `aarch64`.
    machine: str
    #: A program that is linked dynamically is started by this file.
    loader: str | None
    #: Programs ask for a library by this name.
    soname: str | None
    needs: tuple[str, ...]

    def can_run_on(self, uname: str) -> bool:
        """A processor that is not known here gets the benefit of the doubt."""
        return uname.startswith(_RUNS_ON.get(self.machine, ""))


def read_binary(path: Path) -> Binary | None:
    """Returns None for a file that is no ELF file, such as a script."""
    from elftools.common.exceptions import ELFError
    from elftools.elf.dynamic import DynamicSegment
    from elftools.elf.elffile import ELFFile
    from elftools.elf.segments import InterpSegment

    with path.open("rb") as file:
        try:
            elf = ELFFile(file)
            segments = list(elf.iter_segments())
            loaders = [each.get_interp_name() for each in segments if isinstance(each, InterpSegment)]
            tags = [vars(tag) for each in segments if isinstance(each, DynamicSegment) for tag in each.iter_tags()]
        except ELFError:
            return None
    machine = str(elf["e_machine"]).removeprefix("EM_").lower().replace("386", "x86")
    sonames, needs = ([tag[key] for tag in tags if key in tag] for key in ("soname", "needed"))
    return Binary(machine, next(iter(loaders), None), next(iter(sonames), None), tuple(needs))
