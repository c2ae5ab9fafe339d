"""Frees old artifacts, pages and cache entries. It never touches tables, approved goldens or accepted changes."""

import shutil
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from goldrun.schemas.errors import DeviceError, InputError
from goldrun.store.inventory import files_made, remove_made
from goldrun.store.layout import Store, is_run_id, start_of
from goldrun.store.pages import free_page
from goldrun.store.runs import run_ids
from goldrun.system.locks import locked

_DAY_S = 86_400


@dataclass
class Freed:
    runs: int = 0
    cache_entries: int = 0
    bytes: int = 0
    #: This is true if the cache was left alone, because a run may be using it.
    busy: bool = False
    pages: int = 0


def _size(paths: Iterable[Path]) -> int:
    return sum(path.lstat().st_size for path in paths if not path.is_dir())


def collect_garbage(store: Store, keep_days: float, keep_runs: int, *, dry_run: bool) -> Freed:
    """Frees old artifacts and pages, and unused cache entries. A run's own stay if either limit keeps them."""
    if not (store.root / "reports").is_dir():
        raise InputError(f"{store.root} is not a store. Name one with --store.")
    store.create()
    freed, since = Freed(), time.time() - keep_days * _DAY_S
    with store.holding_off_runs():
        folders = sorted(path for path in (store.root / "artifacts").iterdir() if is_run_id(path.name))
        freed.busy = any(store.is_running(path.name) for path in folders)
        runs = [path for path in folders if path.is_dir() and not path.is_symlink() and files_made(path)]
        for path in runs[: max(len(runs) - keep_runs, 0)]:
            if start_of(path.name).timestamp() < since and not store.is_running(path.name):
                freed.runs, freed.bytes = freed.runs + 1, freed.bytes + _size(files_made(path))
                if not dry_run:
                    remove_made(path)
        for path in () if freed.busy else store.cache.entries():
            seal = path.with_suffix(".sha256")
            with suppress(DeviceError), locked(path.with_suffix(".lock"), "a cache entry", wait_s=0):
                if (seal if seal.exists() else path).stat().st_mtime < since:
                    freed.cache_entries, freed.bytes = freed.cache_entries + 1, freed.bytes + _size(path.rglob("*"))
                    if not dry_run:
                        seal.unlink(missing_ok=True)
                        shutil.rmtree(path)
    ids = run_ids(store)
    for run_id in ids[: max(len(ids) - keep_runs, 0)]:
        if start_of(run_id).timestamp() < since and (size := free_page(store.report(run_id), dry_run=dry_run)):
            freed.pages, freed.bytes = freed.pages + 1, freed.bytes + size
    return freed
