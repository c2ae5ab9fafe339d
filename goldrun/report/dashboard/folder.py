"""Lays out the site's folder, which may also hold the user's own files."""

import functools
import os
import re
from collections.abc import Container, Iterable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from goldrun.schemas.errors import InputError
from goldrun.system.hashing import digest_of, file_digest
from goldrun.system.outputs import TABLE_SIGNATURE, ForeignFileError, is_foreign, refuse_foreign, replacing

INDEX, LEDGER = "index.html", "goldrun-ledger.parquet"
ASSETS, MODELS, RUNS = _FOLDERS = "assets", "models", "runs"
#: This matches the address of every file that a browser needs.
SITE_FILE = re.compile(rf"{re.escape(INDEX)}|({'|'.join(_FOLDERS)})/[\w-]+\.(html|js|css)", re.ASCII)

_MARK = "Made by goldrun dashboard, which replaces it."
_PAGE_MARK, _CODE_MARK = f"<!-- {_MARK} -->", f"/* {_MARK} */"
_SIGNATURE = "|".join(map(re.escape, (_PAGE_MARK, _CODE_MARK))).encode()


@functools.cache
def edition() -> str:
    """Identifies the code that makes the site. What another edition wrote is made again."""
    sources = sorted(Path(__file__).parents[1].glob("*/*.*"))
    return digest_of(version("goldrun"), version("plotly"), [file_digest(path) for path in sources])[:12]


@dataclass(frozen=True)
class SiteFolder:
    root: Path

    def create(self) -> None:
        """Nothing is written if the folder has a first page of the user's."""
        refuse_foreign(self.root / INDEX, _SIGNATURE)
        refuse_foreign(self.root / LEDGER, TABLE_SIGNATURE)
        folders = [self.root / name for name in _FOLDERS]
        for folder in folders:
            if folder.is_symlink() or (folder.exists() and not folder.is_dir()):
                raise ForeignFileError(folder)
        try:
            for folder in folders:
                folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{self.root} cannot be made: {error.strerror}. Choose another with --out.") from error

    def is_own(self, name: str) -> bool:
        return (self.root / name).is_file() and not is_foreign(self.root / name, _SIGNATURE)

    def write(self, name: str, parts: Iterable[str]) -> Path:
        """Writes a page, script or style, whole. A file that stays the same keeps its date, so no copying takes it."""
        path, mark = self.root / name, _PAGE_MARK if name.endswith(".html") else _CODE_MARK
        content = "".join((mark, "\n", *parts)).encode("utf-8", "replace")
        refuse_foreign(path, _SIGNATURE)
        if not (path.exists() and path.stat().st_size == len(content) and path.read_bytes() == content):
            with replacing(path) as partial:
                partial.write_bytes(content)
        return path

    def names_in(self, folder: str) -> set[str]:
        return set(os.listdir(self.root / folder))  # noqa: PTH208

    def remove_others(self, folder: str, stems: Container[str]) -> None:
        """Removes goldrun's files of runs or models that the store no longer has."""
        for name in self.names_in(folder):
            if (
                name.partition(".")[0] not in stems
                and SITE_FILE.fullmatch(file := f"{folder}/{name}")
                and self.is_own(file)
            ):
                (self.root / file).unlink()
