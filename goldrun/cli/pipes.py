"""Lets a command finish, and keep its exit status, after the reader of its output has gone."""

import io
import os
import sys
from typing import Any, TextIO


class _PipeTolerantFile(io.FileIO):
    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except ConnectionError:
            # The descriptor itself is redirected, so that libraries and later child processes can write too.
            with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
                os.dup2(nowhere.fileno(), self.fileno())
            return super().write(data)


def _tolerant(stream: TextIO, errors: str) -> TextIO:
    outlet = io.BufferedWriter(_PipeTolerantFile(stream.fileno(), "w", closefd=False))
    return io.TextIOWrapper(outlet, stream.encoding, errors, line_buffering=True)


def outlive_closed_pipes() -> None:
    """Discards what is printed to a closed pipe. Streams that a calling program has put in place are left alone."""
    if sys.stdout is sys.__stdout__ and sys.stdout:
        sys.stdout = _tolerant(sys.stdout, "replace")
    if sys.stderr is sys.__stderr__ and sys.stderr:
        sys.stderr = _tolerant(sys.stderr, "backslashreplace")
