"""Writes files into folders that also hold the user's own: whole, and never over one of theirs."""

import mmap
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from goldrun.schemas.errors import InputError

#: This matches goldrun's Parquet files, whose metadata has the key.
TABLE_SIGNATURE = rb"(?s)PAR1.*goldrun\.format_version"
#: This matches goldrun's lock files, which name their last holder.
LOCK_SIGNATURE = rb"process \d+ on "


class ForeignFileError(InputError):
    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} is in the way, and goldrun did not write it. Move it, or write to another folder.")


def is_foreign(path: Path, signature: bytes) -> bool:
    """Says whether replacing the path would lose something of the user's.

    `signature` is a regular expression that matches goldrun's file of that name from its first byte.
    """
    if not os.path.lexists(path):
        return False
    if path.is_symlink() or not path.is_file():
        return True
    if not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return re.match(signature, content) is None


def refuse_foreign(path: Path, signature: bytes) -> None:
    if is_foreign(path, signature):
        raise ForeignFileError(path)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a name that no other writer has. The file written there takes the path's place, unless writing fails."""
    partial = path.with_name(f".goldrun-{secrets.token_hex(8)}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
