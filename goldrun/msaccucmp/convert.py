"""Implements `convert`, which turns dump files into .npy or .bin files."""

import csv
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from goldrun.msaccucmp.conventions import Code, Refusal, code_of, existing, say
from goldrun.msaccucmp.reformat import reformat
from goldrun.runtimes.ascend.dumps.dump import Dump, DumpedTensor, read_dump
from goldrun.runtimes.ascend.dumps.folders import MAPPING_FILE, OVERFLOW_PREFIX, file_form, leaf_folders, true_names
from goldrun.schemas.errors import GoldrunError, explain
from goldrun.schemas.tensors import Shape
from goldrun.system.outputs import is_foreign, refuse_foreign, replacing
from goldrun.system.workers import on_every_core
from goldrun.tensors.elements import open_stored
from goldrun.tensors.layouts import effective_layout
from goldrun.tensors.npy import plain_dtype, save_npy, write_elements

FAILED_LIST = "convert_failed_file_list.txt"

_NOT_DUMPS = {".csv", ".txt", ".json", ".log", ".md", ".npy", ".npz", ".bin", ".parquet"}
_LONGEST_NAME = 254
#: A line of mapping.csv has a number or a hash, and then the name of a dump or of a converted file.
_MAPPING_SIGNATURE = rb"\W*(\d+|[0-9a-f]{32})\b.*(\.\d+\.\d+|put\.\d+\.|\.\d+\.bin)"
_FAILED_LIST_SIGNATURE = rb"(/.*\n)+\Z"


@dataclass(frozen=True)
class Job:
    path: Path
    #: This is the file's name or, if that is a hash, the name that it stands for.
    true_name: str
    folder: Path


@dataclass
class Outcome:
    written: int = 0
    #: This pairs each file that was not written under its true name with that name.
    renamed: list[tuple[str, str]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    errors: list[tuple[Code, str]] = field(default_factory=list)


@dataclass(frozen=True)
class Conversion:
    target: str | None
    shape: Shape | None
    #: If this is set, only the tensor with that side and index is converted.
    only: tuple[str, int] | None
    kind: str
    scripts: Path | None

    def __call__(self, job: Job) -> Outcome:
        outcome = Outcome()
        with _noting_errors(outcome):
            dump = read_dump(job.path)
            tensors = [tensor for tensor in dump.tensors if self.only in (None, (tensor.side, tensor.index))]
            if self.only and not tensors:
                count = sum(tensor.side == self.only[0] for tensor in dump.tensors)
                raise Refusal(f"{job.path}: has {count} {self.only[0]}s, so none at {self.only[1]}.", Code.BAD_INDEX)
            for tensor in tensors:
                with _noting_errors(outcome):
                    self._write(job, dump, tensor, outcome)
            for raw in () if self.target else dump.buffers:
                with _new_file(job, job.path.name, f"{raw.name}.bin", outcome) as path, path.open("wb") as file:
                    write_elements(file, open_stored(raw), np.dtype(np.uint8))
        return outcome

    def _write(self, job: Job, dump: Dump, tensor: DumpedTensor, outcome: Outcome) -> None:
        raw = tensor.raw
        assert raw.packing
        array = open_stored(raw)
        layout = effective_layout(raw.packing.layout, len(array.shape))
        if self.target:
            array, layout = reformat(raw, self.target, self.shape, self.scripts, outcome.warnings.append)
        dtype = np.dtype(np.float64) if "float8" in str(raw.dtype) else plain_dtype(array)
        sizes = [str(size) for size in array.shape or (1,)]
        stem = job.path.name
        if self.kind == "bin":
            ending = f".{'_'.join(sizes) if self.target else array.size}.{dtype.name}.{layout}.bin"
        elif self.kind == "msnpy":
            fields = job.true_name.split(".")
            if dump.op_name:
                fields[1:2] = [file_form(dump.op_name.rpartition("/")[2]).replace("\0", "_")]
            stem, ending = ".".join(fields), f".{layout}.npy"
            job = replace(job, true_name=stem)
        else:
            ending = f".{'x'.join(sizes)}.npy" if self.target else ".npy"
        with _new_file(job, stem, raw.name + ending, outcome) as path:
            if self.kind == "bin":
                with path.open("wb") as file:
                    write_elements(file, array, dtype)
            else:
                save_npy(path, array, dtype)


@contextmanager
def _noting_errors(outcome: Outcome) -> Iterator[None]:
    try:
        yield
    except (GoldrunError, OSError) as error:
        outcome.errors.append((code_of(error), explain(error)))


@contextmanager
def _new_file(job: Job, stem: str, ending: str, outcome: Outcome) -> Iterator[Path]:
    """Yields where to write the file, which replaces an earlier conversion of that dump only once it is whole."""
    name, true_name = f"{stem}.{ending}", f"{job.true_name}.{ending}"
    if len(name.encode(errors="replace")) > _LONGEST_NAME:
        name = uuid.uuid3(uuid.NAMESPACE_DNS, name).hex + Path(ending).suffix
    refuse_foreign(job.folder / name, rb"\x93NUMPY" if name.endswith(".npy") else b"")
    if name != true_name:
        refuse_foreign(job.folder / MAPPING_FILE, _MAPPING_SIGNATURE)
    with replacing(job.folder / name) as partial:
        yield partial
    outcome.written += 1
    outcome.renamed += [(name, true_name)] if name != true_name else []


def _jobs_in(root: Path, out: Path) -> list[Job]:
    jobs = []
    leaves = leaf_folders(root)
    for leaf in leaves if leaves and root not in leaves else [root]:
        names, folder = true_names(leaf), out / leaf.relative_to(root)
        for path in sorted(leaf.iterdir()):
            name = names.get(path.name, path.name)
            if name.startswith(OVERFLOW_PREFIX):
                say(f"{path}: skipped, as it is an overflow record and holds no tensor.", "WARNING")
            elif path.is_file() and path.suffix.lower() not in _NOT_DUMPS and not name.startswith("."):
                jobs.append(Job(path, name, folder))
    if not jobs:
        raise Refusal(f"-d {root}: holds no dump files, at any depth.", Code.NO_USABLE_FILES)
    return jobs


def find_jobs(dumps: str, out: Path) -> list[Job]:
    """Finds the dumps in a file, a comma-separated list or a folder. A folder without dumps stands for those below."""
    given = [dumps] if os.access(dumps, os.F_OK) else [name.strip() for name in dumps.split(",")]
    jobs = []
    for path in (existing(name, "-d") for name in given):
        if path.is_dir():
            jobs += _jobs_in(path, out)
        elif path.name.startswith(OVERFLOW_PREFIX):
            raise Refusal(f"{path}: is an overflow record, which goldrun does not decode.", Code.BAD_DTYPE)
        else:
            jobs.append(Job(path, true_names(path.parent).get(path.name, path.name), out))
    targets: dict[Path, Path] = {}
    for job in jobs:
        if (other := targets.setdefault(job.folder / job.path.name, job.path)) != job.path:
            raise Refusal(f"{other} and {job.path} would overwrite each other. Convert them apart.", Code.BAD_FLAGS)
    return jobs


def convert_files(jobs: list[Job], conversion: Conversion, out: Path, *, lists_failures: bool) -> Code:
    """Goes on past files that fail, and returns the first failure's code."""
    for folder in {job.folder for job in jobs}:
        folder.mkdir(parents=True, exist_ok=True)
    code, written, failed = Code.FINISHED, 0, []
    for job, outcome in zip(jobs, on_every_core(conversion, jobs), strict=True):
        written += outcome.written
        for warning in outcome.warnings:
            say(warning, "WARNING")
        for own_code, message in outcome.errors:
            say(message, "ERROR")
            code = code or own_code
        failed += [job.path.absolute()] if outcome.errors else []
        if outcome.renamed:
            with (job.folder / MAPPING_FILE).open("a", newline="") as file:
                csv.writer(file, lineterminator="\n").writerows(outcome.renamed)
    say(f"Wrote {written} {'file' if written == 1 else 'files'} to {out}.")
    if not is_foreign(out / FAILED_LIST, _FAILED_LIST_SIGNATURE):
        (out / FAILED_LIST).unlink(missing_ok=True)
    if failed and lists_failures:
        refuse_foreign(out / FAILED_LIST, _FAILED_LIST_SIGNATURE)
        (out / FAILED_LIST).write_text("".join(f"{path}\n" for path in failed), errors="surrogateescape")
        say(f"{len(failed)} of {len(jobs)} dumps were not converted whole. {out / FAILED_LIST} lists them.", "ERROR")
    return code
