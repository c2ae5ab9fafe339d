"""Computes SHA-256 digests of files, folders and settings."""

import functools
import hashlib
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from goldrun.system.walking import files_below

# File times are coarse: a file this young can change again without its times showing it. Some file systems count in
# whole seconds, or two. The others follow the kernel's tick.
_SETTLED_S, _SETTLED_IF_FINE_S = 2, 0.05
_WORTH_A_THREAD = 1 << 17


def digest_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()


@functools.lru_cache(maxsize=1 << 16)
def _read_digest(path: Path, _version: object) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def file_digest(path: Path) -> str:
    """Returns the file's digest. It reads the file, unless this process has done so since it was last written."""
    stat = path.stat()
    settled = time.time() - stat.st_ctime > (_SETTLED_IF_FINE_S if stat.st_ctime_ns % 10**9 else _SETTLED_S)
    return _read_digest(path, (stat.st_ino, stat.st_size, stat.st_ctime_ns) if settled else object())


def folder_digests(folder: Path) -> dict[str, str]:
    """Returns the digest of every file below the folder, by its relative path."""
    files = sorted(files_below(folder, lambda path: path.name == "__pycache__"))
    large = [path for path in files if path.stat().st_size > _WORTH_A_THREAD]
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        known = dict(zip(large, pool.map(file_digest, large), strict=True))
    return {path.relative_to(folder).as_posix(): known.get(path) or file_digest(path) for path in files}


def path_digest(path: Path) -> str:
    return digest_of(folder_digests(path)) if path.is_dir() else file_digest(path)
