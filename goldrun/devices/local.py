"""The `local` device: the host itself, with the app in its own process and folder."""

import os
import shutil
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath

from goldrun.schemas.config.devices import LocalDeviceConfig
from goldrun.schemas.interfaces import CommandResult
from goldrun.system.process import run_process


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copy(source, target)


def _irregular(folder: str, names: list[str]) -> list[str]:
    paths = {name: Path(folder, name) for name in names}
    return [name for name, path in paths.items() if path.is_symlink() or not (path.is_file() or path.is_dir())]


def _unreadable(folder: str, names: list[str]) -> list[str]:
    """Lists the links that lead nowhere, which a copy that follows links must leave out."""
    return [name for name in names if not Path(folder, name).exists()]


class LocalDevice:
    identity = "local"
    is_host = True

    def __init__(self, config: LocalDeviceConfig, scratch: Path) -> None:
        self.python = config.python or sys.executable
        self._scratch = scratch

    def make_folder(self) -> PurePosixPath:
        return PurePosixPath(tempfile.mkdtemp(prefix="device-", dir=self._scratch))

    def remove_folder(self, remote: PurePosixPath) -> None:
        shutil.rmtree(remote, ignore_errors=True)

    def push(self, local: Path, remote: PurePosixPath) -> None:
        # Real copies: an app that writes to its files must not alter the cache.
        self.remove_folder(remote)
        shutil.copytree(local, remote, copy_function=shutil.copy, ignore=_unreadable)

    def pull(self, remote: PurePosixPath, local: Path) -> None:
        shutil.copytree(remote, local, copy_function=_link_or_copy, ignore=_irregular)

    def run(
        self, argv: Sequence[str], *, cwd: PurePosixPath, env: Mapping[str, str], timeout_s: float
    ) -> CommandResult:
        return run_process(argv, cwd=Path(cwd), env=env, timeout_s=timeout_s)

    def close(self) -> None:
        """There is no connection to end."""
