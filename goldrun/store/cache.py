"""Caches folders by the content that went into them, and verifies them on every hit."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from goldrun.schemas.records import Entry
from goldrun.system.hashing import digest_of, path_digest
from goldrun.system.locks import locked
from goldrun.system.outputs import LOCK_SIGNATURE, is_foreign


@dataclass(frozen=True)
class Cache:
    root: Path

    def entries(self) -> list[Path]:
        """Returns the folders that `get` made, finished or not. Other programs name folders by hashes too."""

        def is_entry(folder: Path) -> bool:
            # An entry's lock is older than its folder, and is never removed.
            lock = folder.with_suffix(".lock")
            try:
                return bool(lock.stat().st_size) and not is_foreign(lock, LOCK_SIGNATURE)
            except OSError:
                return False

        found = sorted(self.root.glob(f"*/{'[0-9a-f]' * 32}"))
        return [path for path in found if path.is_dir() and not path.is_symlink() and is_entry(path)]

    def is_damaged(self, folder: Path) -> bool:
        """Says whether the folder is an entry of this cache that is no longer as it was made."""
        seal = folder.with_suffix(".sha256")
        try:
            return folder.parent.parent == self.root and seal.read_text() != path_digest(folder)
        except OSError:
            return True

    def discard(self, folder: Path) -> None:
        with locked(folder.with_suffix(".lock"), "a cache entry"):
            folder.with_suffix(".sha256").unlink(missing_ok=True)
            shutil.rmtree(folder, ignore_errors=True)

    def get(self, kind: str, key: object, make: Callable[[Path], None]) -> Entry:
        """Returns the entry for `key`. If it is absent or has been altered, `make` fills an empty folder."""
        folder = self.root / kind / digest_of(key)[:32]
        seal = folder.with_suffix(".sha256")
        folder.parent.mkdir(parents=True, exist_ok=True)
        with locked(folder.with_suffix(".lock"), f"the same {kind}"):
            if folder.is_dir() and seal.is_file():
                digest = path_digest(folder)
                if seal.read_bytes() == digest.encode():
                    with suppress(PermissionError):
                        seal.touch()  # gc goes by the last use.
                    return Entry(folder, digest, cached=True)
            seal.unlink(missing_ok=True)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            try:
                make(folder)
            except BaseException:
                shutil.rmtree(folder, ignore_errors=True)
                raise
            digest = path_digest(folder)
            seal.write_text(digest)
            return Entry(folder, digest, cached=False)
