"""Makes the Python environment that `app.packages` asks for, on the host or on a device, and starts a program in it.

An environment is made once for each Python and list of packages, and is shared by all of a user's projects.
"""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import json
import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

#: This file is written last, and touched at each use. A folder that lacks it is what an interrupted install left.
READY_FILE = "goldrun-packages.json"
_PIP_SOURCES = re.compile(r"index-url|find-links|no-index|constraint")
_UV_SOURCES = re.compile(r"UV_(DEFAULT_INDEX|INDEX|INDEX_URL|EXTRA_INDEX_URL|FIND_LINKS|CONFIG_FILE|OFFLINE)")


def user_cache(name: str) -> Path:
    """Returns a folder that all of the user's stores share. The variable `GOLDRUN_<NAME>` moves it.

    It raises RuntimeError for an account that has no home.
    """
    if moved := os.environ.get(f"GOLDRUN_{name.upper()}"):
        return Path(moved).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "goldrun", name).absolute()


def environments_folder() -> Path:
    return user_cache("environments")


def _folder_for(wanted: dict[str, Any]) -> Path:
    key = json.dumps([wanted, sys.version, sys.base_prefix, platform.machine()], sort_keys=True)
    return environments_folder() / hashlib.sha256(key.encode()).hexdigest()[:16]


def find_uv() -> str | None:
    """Finds uv, unless only pip has been told where packages come from, since uv does not read pip's settings."""
    uv = shutil.which("uv", path=os.pathsep.join([*os.get_exec_path(), str(Path(sys.executable).parent)]))
    homes = (os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "/etc")
    if not uv or any(map(_UV_SOURCES.fullmatch, os.environ)) or any(Path(x, "uv", "uv.toml").exists() for x in homes):
        return uv
    settings = subprocess.run([sys.executable, "-m", "pip", "config", "list"], capture_output=True, text=True)
    return None if settings.returncode or _PIP_SOURCES.search(settings.stdout) else uv


def _install(folder: Path, wanted: dict[str, Any]) -> None:
    uv, python = find_uv(), str(folder / "bin" / "python")
    if uv:
        steps = [[uv, "venv", "--quiet", "--no-project", "--python", sys.executable, str(folder)]]
        install = [uv, "pip", "install", "--python", python]
    else:
        steps = [[sys.executable, "-m", "venv", str(folder)]]
        install = [python, "-m", "pip", "install", "--disable-pip-version-check", "--no-input"]
    if wanted["packages"]:
        steps.append([*install, *wanted["packages"]])
    if wanted["bare"]:
        steps.append([*install, "--no-deps", *wanted["bare"]])
    # With goldrun's own PYTHONPATH, pip would take what is on it for installed.
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    for step in steps:
        if subprocess.run(step, env=variables, cwd=folder.parent).returncode:
            shutil.rmtree(folder, ignore_errors=True)
            sys.exit(f"{Path(step[0]).name} could not install app.packages. The lines above say why.")
    (folder / READY_FILE).write_text(json.dumps(wanted))


def prepare(choices: list[dict[str, Any]]) -> Path:
    """Returns the first of the environments that is there already, or else makes the last."""
    for folder in map(_folder_for, choices):
        if (folder / READY_FILE).exists():
            with contextlib.suppress(OSError):  # It may be another user's, or on a read-only disk.
                os.utime(folder / READY_FILE)
            return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / READY_FILE).exists():
            shutil.rmtree(folder, ignore_errors=True)
            _install(folder, choices[-1])
    return folder


def main() -> None:
    """Its arguments are the choices as JSON, and a command, for which `python` is then the environment's."""
    try:
        folder = prepare(json.loads(sys.argv[1]))
        os.environ.pop("PYTHONPATH", None)
        os.environ.update(VIRTUAL_ENV=str(folder), PATH=os.pathsep.join([str(folder / "bin"), *os.get_exec_path()]))
        os.execvp(sys.argv[2], sys.argv[2:])
    except OSError as error:
        sys.exit(f"{error.filename or sys.argv[2]}: {error.strerror}")
