"""Unpacks .npz archives, so that their arrays are read like any other .npy file."""

import json
import shutil
import tempfile
import zipfile
import zlib
from pathlib import Path

from goldrun.schemas.errors import InputError
from goldrun.store.cache import Cache
from goldrun.system.hashing import file_digest


def extract_npz(path: Path, scratch: Path) -> dict[str, Path]:
    """Unpacks into a new folder under `scratch`, and returns the files by array name. The names never become paths."""
    folder, arrays = Path(tempfile.mkdtemp(prefix="npz-", dir=scratch)), {}
    try:
        with zipfile.ZipFile(path) as archive:
            members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
            size = sum(member.file_size for member in members)
            if size > shutil.disk_usage(folder).free:
                raise InputError(f"{path}: claims to unpack to {size} bytes, more than {scratch} has free.")
            for index, member in enumerate(members):
                target = arrays[member.filename.removesuffix(".npy")] = folder / f"{index}.npy"
                with archive.open(member) as source, target.open("wb") as file:
                    shutil.copyfileobj(source, file)
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError) as error:
        raise InputError(f"{path}: not a .npz file, or a damaged one. Save it with numpy.savez.") from error
    if not arrays:
        raise InputError(f"{path}: holds no arrays. Save it with numpy.savez.")
    return arrays


def cached_npz(path: Path, cache: Cache) -> dict[str, Path]:
    def make(folder: Path) -> None:
        files = {name: str(file.relative_to(folder)) for name, file in extract_npz(path, folder).items()}
        (folder / "names.json").write_text(json.dumps(files))

    folder = cache.get("npz", file_digest(path), make).folder
    return {name: folder / file for name, file in json.loads((folder / "names.json").read_bytes()).items()}
