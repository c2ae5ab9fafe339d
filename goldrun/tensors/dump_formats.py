"""Lets the files that vendors' tools dump stand wherever a folder of tensors is read."""

import functools
import pkgutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Protocol

from goldrun.schemas.config.plugins import DUMP_FORMATS
from goldrun.schemas.tensors import RawTensor


class DumpFormat(Protocol):
    def sample_folders(self, folder: Path) -> list[Path]:
        """Finds the folders, at or below this one, that each hold one inference's dumps."""

    def read(self, folder: Path, name_of: Callable[[str, int, Path], str]) -> Iterator[RawTensor]:
        """Yields the folder's tensors. `name_of` names each from its operator, its output's index and its file."""

    def spelling(self, operator: str) -> str:
        """Returns an operator's name as the tools write it in a file's."""

    def output_named(self, stem: str) -> tuple[str, int] | None:
        """Returns the operator and the index of the output that a file is named after, in the tools' way."""


@functools.cache
def dump_formats() -> list[DumpFormat]:
    return [pkgutil.resolve_name(name)() for name in DUMP_FORMATS]


def dumped_samples(folder: Path) -> list[tuple[Path, DumpFormat]]:
    return [(home, each) for each in dump_formats() for home in each.sample_folders(folder)]
