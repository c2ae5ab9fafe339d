"""Asks compilers for their versions, which are part of what a build is cached by."""

import functools
import os
import shutil
from pathlib import Path

from goldrun.schemas.errors import BuildError
from goldrun.system.process import run_process


@functools.cache
def _version(path: str, _modified_ns: int) -> str:
    lines = run_process([path, "--version"], timeout_s=60).output.strip().splitlines() or [""]
    return next((line for line in lines if "release" in line), lines[0])


def compiler_version(program: str, search_path: str | None = None) -> str | None:
    """Returns the compiler's version line, or None if there is no such program."""
    path = shutil.which(program, path=search_path or os.environ.get("PATH"))
    return path and _version(path, Path(path).stat().st_mtime_ns)


def require_compiler(program: str, search_path: str | None) -> str:
    if (version := compiler_version(program, search_path)) is None:
        raise BuildError(f"The compiler {program} was not found. Install it, or set app.toolchain.")
    return version
