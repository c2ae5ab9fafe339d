"""The tar archives in which folders travel to and from a device, and their checks."""

import hashlib
import io
import os
import re
import shlex
import tarfile
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

from goldrun.schemas.errors import DeviceError, TransientError
from goldrun.system.hashing import file_digest

#: A device adds this list of hashes to what it sends.
SUMS = ".goldrun-sums"
#: The installing script exits with this status if content does not match its hash.
MISMATCH = 97

#: Smaller files travel together, and a smaller bundle of them is not worth keeping.
_KEPT_FROM_BYTES = 1 << 14


def _add(archive: tarfile.TarFile, name: str, content: Path | bytes, mode: int = 0o644) -> None:
    """Adds a file without times or owners, so that equal content makes an equal archive."""
    entry = tarfile.TarInfo(name)
    entry.mode, entry.size = mode, len(content) if isinstance(content, bytes) else content.stat().st_size
    with io.BytesIO(content) if isinstance(content, bytes) else content.open("rb") as file:
        archive.addfile(entry, file)


def _is_executable(path: Path) -> bool:
    return bool(path.stat().st_mode & 0o100)


@dataclass(frozen=True)
class Upload:
    """A folder as content named by hash, and a script that puts it together on the device."""

    blobs: dict[str, Path]
    #: It runs where the archive was unpacked, with the store of content and the target as arguments.
    script: str

    @classmethod
    def of(cls, folder: Path, scratch: Path) -> "Upload":
        large, bundle = {}, scratch / "small.tar"
        with tarfile.open(bundle, "w", format=tarfile.GNU_FORMAT) as archive:
            for top, _, names in sorted(os.walk(folder, followlinks=True)):
                entry = tarfile.TarInfo(Path("tree", Path(top).relative_to(folder)).as_posix())
                entry.type, entry.mode = tarfile.DIRTYPE, 0o755
                archive.addfile(entry)
                for path in filter(Path.is_file, (Path(top, name) for name in sorted(names))):
                    if path.stat().st_size >= _KEPT_FROM_BYTES:
                        large[f"{entry.name}/{path.name}"] = path
                    else:
                        _add(archive, f"{entry.name}/{path.name}", path, 0o755 if _is_executable(path) else 0o644)
        digests = {path: file_digest(path) for path in (bundle, *large.values())}
        blobs = {digest: path for path, digest in digests.items()}
        lines = [f'[ -f {digest} ] || ln -s "$1/{digest}" .' for digest in blobs]
        lines += [f"sha256sum -c sums >/dev/null 2>&1 || exit {MISMATCH}", f"tar xmf {digests[bundle]}"]
        for digest, path in blobs.items():
            if path.stat().st_size >= _KEPT_FROM_BYTES:
                lines.append(f'[ -L {digest} ] || mv {digest} "$1"; touch "$1/{digest}"')
        for name, path in large.items():
            source, target = f'"$1/{digests[path]}"', shlex.quote(name)
            copy = f"cp {source} {target}"
            lines.append(
                f"{copy}; chmod 755 {target}" if _is_executable(path) else f"ln {source} {target} 2>/dev/null || {copy}"
            )
        return cls(blobs, "\n".join(("set -e", *lines, 'rm -rf "$2"', 'mv tree "$2"', "")))

    @property
    def can_reuse(self) -> bool:
        return any(path.stat().st_size >= _KEPT_FROM_BYTES for path in self.blobs.values())

    def write(self, target: Path, present: Collection[str]) -> None:
        """Writes the archive, without the content that is already `present` on the device."""
        with tarfile.open(target, "w", format=tarfile.GNU_FORMAT) as archive:
            for digest, path in self.blobs.items():
                if digest not in present:
                    _add(archive, digest, path)
            _add(archive, "sums", "".join(f"{digest}  {digest}\n" for digest in self.blobs).encode())
            _add(archive, "install", self.script.encode(errors="surrogateescape"))


def _copy_and_hash(source: IO[bytes], target: Path) -> str:
    digest = hashlib.sha256()
    with target.open("wb") as file:
        while block := source.read(1 << 20):
            digest.update(block)
            file.write(block)
    return digest.hexdigest()


def unpack(file: IO[bytes], folder: Path) -> None:
    """Writes only regular files and folders, only below `folder`, and checks them against the device's hashes."""
    found: Counter[str] = Counter()
    promised = None
    folder.mkdir(parents=True)
    try:
        with tarfile.open(fileobj=file, mode="r:") as archive:
            for member in archive:
                name = PurePosixPath(member.name)
                if name.is_absolute() or ".." in name.parts:
                    raise DeviceError(f"The device sent the file {member.name!r}, which lies outside its folder.")
                if member.isdir():
                    (folder / name).mkdir(parents=True, exist_ok=True)
                elif (member.isfile() or member.islnk()) and (source := archive.extractfile(member)):
                    if str(name) == SUMS:
                        promised = Counter(re.findall(r"^\\?([0-9a-f]{64}) ", source.read().decode("latin-1"), re.M))
                    else:
                        (folder / name).parent.mkdir(parents=True, exist_ok=True)
                        found[_copy_and_hash(source, folder / name)] += 1
    except (tarfile.TarError, KeyError) as error:
        raise TransientError(f"What came back from the device is damaged: {error}.") from error
    if found != promised:
        raise TransientError("What came back from the device does not match its hashes there.")
