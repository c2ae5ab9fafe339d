"""Lists the images, recordings or texts in a folder, and names them."""

from collections import Counter
from itertools import groupby, zip_longest
from pathlib import Path

from goldrun.data.files import natural_order
from goldrun.schemas.config.inputs import Medium
from goldrun.schemas.config.root import MAX_SAMPLES
from goldrun.schemas.errors import InputError
from goldrun.system.walking import files_below

SUFFIXES: dict[Medium, tuple[str, ...]] = {
    "images": (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".pgm", ".ppm"),
    "audio": (".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".au", ".caf"),
    "text": (".txt",),
}
#: Files of these kinds are samples too, so leaving them out in silence would check less than the user meant.
_UNREADABLE: dict[Medium, tuple[tuple[str, ...], str]] = {
    "images": ((".heic", ".heif", ".jxl", ".dng", ".cr2", ".nef", ".arw"), "JPEG or PNG"),
    "audio": ((".m4a", ".aac", ".wma", ".amr", ".webm"), "WAV or FLAC"),
    "text": ((), ""),
}
_STRAY_FOLDERS = ("__MACOSX", "@eaDir")


def _is_stray(path: Path) -> bool:
    return path.name.startswith(".") or path.name in _STRAY_FOLDERS


def visible_files(folder: Path) -> list[Path]:
    """Lists the files at any depth, a folder at a time, with 2 before 10."""
    files = files_below(folder, _is_stray)
    return sorted(files, key=lambda path: ([natural_order(Path(x)) for x in path.parent.parts], natural_order(path)))


def files_of(medium: Medium, path: Path) -> dict[str, Path]:
    """Returns the samples' files by name. Subfolders take turns, so that the first few samples come from all."""
    files = visible_files(path) if path.is_dir() else [path]
    suffixes, better = _UNREADABLE[medium]
    for file in (file for file in files if file.suffix.lower() in suffixes):
        raise InputError(f"{file} is in a format that goldrun cannot read. Save it as {better}, or move it away.")
    if not path.is_dir():
        return {path.stem: path}
    files = [file for file in files if file.suffix.lower() in SUFFIXES[medium]]
    if not 0 < len(files) <= MAX_SAMPLES:
        kinds = ", ".join(SUFFIXES[medium])
        raise InputError(f"{path} holds {len(files)} files that end in {kinds}. It needs from 1 to {MAX_SAMPLES}.")
    folders = [list(group) for _, group in groupby(files, key=lambda file: file.parent)]
    relative = [file.relative_to(path) for turn in zip_longest(*folders) for file in turn if file]
    uses = Counter(each.with_suffix("") for each in relative)
    return {(x if uses[x.with_suffix("")] > 1 else x.with_suffix("")).as_posix(): path / x for x in relative}
