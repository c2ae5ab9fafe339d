"""Opens the two sides of `compare`: folders of dumps, or of arrays."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from goldrun.msaccucmp.conventions import Code, Refusal, say
from goldrun.runtimes.ascend.dumps.dump import Dump, read_dump
from goldrun.runtimes.ascend.dumps.folders import (
    DumpName,
    TensorName,
    by_operator,
    file_form,
    leaf_folders,
    list_dumps,
    parse_stem,
    true_names,
)
from goldrun.runtimes.ascend.dumps.graph import Port
from goldrun.schemas.errors import InputError
from goldrun.schemas.tensors import RawTensor
from goldrun.system.walking import files_below
from goldrun.tensors.manifest import MANIFEST, TensorFolder
from goldrun.tensors.npy import if_untyped
from goldrun.tensors.npz import extract_npz

_QUANTISED = re.compile("_quant|_dequant|AscendQuant|AscendWeightQuant|AscendDequant|AntiQuant")


@dataclass
class Dumps:
    #: The keys are operators' names as file names spell them. Each list has the latest dump first.
    files: dict[str, list[DumpName]]
    _read: dict[Path, Dump] = field(default_factory=dict)

    @property
    def quantised(self) -> bool:
        return any(map(_QUANTISED.search, self.files))

    def read(self, file: DumpName) -> Dump:
        if file.path not in self._read:
            self._read[file.path] = read_dump(file.path)
        return self._read[file.path]

    def distinct(self) -> dict[str, DumpName]:
        """Returns the latest dump of each operator, and of each of its slices, in the order of time."""
        found: dict[str, DumpName] = {}
        for name, files in self.files.items():
            headers = [self._true_name(file) for file in files] if len(files) > 1 else [name]
            for file, header in zip(files, headers, strict=True):
                label = header if len(set(headers)) > 1 else name
                found.setdefault(label if file.thread is None else f"{label}[{file.thread}]", file)
        return dict(sorted(found.items(), key=lambda item: item[1].time_us))

    def _true_name(self, file: DumpName) -> str:
        try:
            return self.read(file).op_name or file.name
        except InputError:
            return file.path.name

    def find(self, operator: str) -> DumpName | None:
        """Finds an operator's latest dump. `a/b` and `a.b` share a file name, so among several the header decides."""
        files = self.files.get(file_form(operator), [])
        own = (file for file in files if len(files) == 1 or self.read(file).op_name == operator)
        return next(own, files[0] if files else None)


@dataclass
class Arrays:
    #: The keys are a name, a side and an index. They are in the order of time if the file names have one.
    files: dict[tuple[str, str, int | None], RawTensor]

    @property
    def quantised(self) -> bool:
        return any(_QUANTISED.search(name) for name, _, _ in self.files)

    def find(self, port: Port) -> RawTensor | None:
        """Finds an output's file by the vendor's name for goldens, by `name.index.npy` or, for output 0, `name.npy`."""
        name, index = port
        keys: list[tuple[str, str, int | None]] = [(file_form(name), "output", index)]
        for stem in (name, file_form(name)):
            keys += [(plain, "output", None) for plain in (f"{stem}.{index}", *([] if index else [stem]))]
        return next((self.files[key] for key in keys if key in self.files), None)


def _arrays(root: Path, files: dict[str, Path], dtype: str | None) -> Arrays:
    def order(item: tuple[TensorName, Path]) -> object:
        return item[0].time_us, re.sub(r"\d+", lambda digits: digits[0].zfill(20), item[0].name)

    named = sorted(((parse_stem(stem), path) for stem, path in files.items()), key=order)  # type: ignore[arg-type]
    latest = {(n.name, n.side, n.index): RawTensor(n.name, 0, path, if_untyped(path, dtype)) for n, path in named}
    if len(latest) < len(named):
        say(f"{root}: {len(named) - len(latest)} files are left out for later ones of the same tensors.", "WARNING")
    return Arrays(latest)


def _from_manifest(root: Path) -> Arrays:
    """Opens a folder of artifacts or goldens that a run of goldrun wrote."""
    files: dict[tuple[str, str, int | None], RawTensor] = {}
    for (name, sample, *_), stored in TensorFolder.read(root).tensors.items():
        raw = RawTensor(name, sample, root / stored.file, quantisation=stored.quantisation, rounded_to=stored.dtype)
        files[f"{sample}/{name}", "output", None] = raw
    return Arrays(files)


def open_side(root: Path, flag: str, dtype: str | None, scratch: Path) -> Dumps | Arrays:
    if not root.is_dir():
        if root.suffix.lower() != ".npz":
            raise Refusal(f"{flag} {root}: give a folder or a .npz file, or two .npy files.", Code.BAD_PATH)
        return _arrays(root, extract_npz(root, scratch), dtype)
    if (root / MANIFEST).is_file() and (root / MANIFEST).read_bytes().startswith(b'{"format_version"'):
        return _from_manifest(root)
    leaves = leaf_folders(root)
    if len(leaves) > 1 and root not in leaves:
        raise Refusal(
            f"{flag} {root}: holds {len(leaves)} folders of dumps, such as {leaves[0]} and {leaves[1]}. "
            "Name one, or give -f a folder for batch mode.",
            Code.NO_USABLE_FILES,
        )
    if leaves and (leaves[0] == root or not any(root.glob("*.npy"))):
        return Dumps(by_operator(list_dumps(leaves[0])))
    hashed, files = true_names(root), dict[str, Path]()
    for path in sorted(files_below(root)):
        stem, _, suffix = (hashed.get(path.name) or path.relative_to(root).as_posix()).rpartition(".")
        if suffix.lower() == "npz":
            files |= {f"{stem}/{name}": file for name, file in extract_npz(path, scratch).items()}
        elif suffix.lower() == "npy":
            files[stem] = path
    if not files:
        raise Refusal(f"{flag} {root}: holds neither dumps nor .npy files.", Code.NO_USABLE_FILES)
    return _arrays(root, files, dtype)
