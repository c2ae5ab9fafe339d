"""Frees the environments of `app.packages` that no project on this machine has used lately."""

import re
import shutil
import time
from contextlib import suppress

from goldrun.runner.environment import READY_FILE, environments_folder
from goldrun.schemas.errors import DeviceError
from goldrun.system.locks import locked

_DAY_S = 86_400


def free_environments(keep_days: float, *, dry_run: bool) -> list[int]:
    """Returns the bytes of each one that it frees. One that was used in the last day stays, as a run may be in it."""
    since, freed = time.time() - max(keep_days, 1) * _DAY_S, list[int]()
    for lock in sorted(environments_folder().glob("*.lock")):
        folder = lock.with_suffix("")
        if folder.is_symlink() or not re.fullmatch(r"[0-9a-f]{16}", folder.name):
            continue
        with suppress(DeviceError, FileNotFoundError), locked(lock, "an environment", wait_s=0):
            if (folder / READY_FILE).stat().st_mtime < since:
                freed.append(sum(path.lstat().st_size for path in folder.rglob("*") if not path.is_dir()))
                if not dry_run:
                    (folder / READY_FILE).unlink()
                    shutil.rmtree(folder)
    return freed
