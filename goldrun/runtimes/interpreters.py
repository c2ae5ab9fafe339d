"""Finds a Python on the host for a converter that needs a later one than goldrun runs on. It never downloads one."""

import functools
import os
import re
import sys
from pathlib import Path

from goldrun.system.process import run_process


@functools.cache
def find_python(least: tuple[int, int]) -> str | None:
    """Returns goldrun's own if that will do, and else the oldest that does, since pinned packages lag behind."""
    if sys.version_info >= least:
        return sys.executable
    # pyenv and uv keep their Pythons side by side, and off the PATH.
    folders = [*map(Path, os.get_exec_path()), *sorted(Path(sys.base_prefix).parent.glob("*/bin"))]
    paths = (path for folder in folders for path in folder.glob("python3.*"))
    named = [(int(found[1]), path) for path in paths if (found := re.fullmatch(r"python3\.(\d+)", path.name))]
    for minor, path in sorted(named, key=lambda pair: pair[0]):
        is_candidate = (3, minor) >= least and os.access(path, os.X_OK)
        if is_candidate and not run_process([str(path), "-Ic", "import venv"], timeout_s=60).exit_code:
            return str(path)
    return None
