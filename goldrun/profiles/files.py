"""A profile's files: reads any that another tool recorded, and writes goldrun's."""

import functools
import json
import math
import pkgutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from goldrun.profiles.chrome_trace import write_trace
from goldrun.profiles.op_profile import read_op_profile, write_op_profile
from goldrun.profiles.tree import build_tree
from goldrun.runtimes.recording import Recording
from goldrun.schemas.config.plugins import PROFILE_READERS
from goldrun.schemas.errors import InputError
from goldrun.schemas.profiles import PS_PER_S, Peaks
from goldrun.schemas.tables import OPS
from goldrun.system.outputs import TABLE_SIGNATURE, refuse_foreign

OPS_FILE, OP_PROFILE_FILE, TRACE_FILE = "ops.parquet", "op_profile.json", "trace.json"
_SIGNATURES = {
    OPS_FILE: TABLE_SIGNATURE,
    OP_PROFILE_FILE: rb'\{"byCategory": \{"name": "by_category", .*"byCategoryExcludeIdle": ',
    TRACE_FILE: rb'\{"displayTimeUnit":"ns","traceEvents":\[\{"ph": "M", [^}]*\{"name": "device"\}',
}
_REPEATED = [each.name for each in OPS if each.type == pa.string() and each.name != "name"]
_LARGEST_JSON = 1 << 30
_NO_PEAKS = "Utilisation needs the device's peaks: give --peak-gflops and --peak-bandwidth-gb-s."
_PEAKS_UNUSED = "The peaks that were given are not used, as the file's shares are of its own."
_BEATEN = "The operators ran faster than the peak. Correct --peak-gflops, which is in 10^9 operations a second."


def _document(path: Path) -> Any:
    if path.stat().st_size > _LARGEST_JSON:
        raise InputError("It is JSON of more than 1 GB. Import the CSV beside it, or record fewer steps.")
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"It is not valid JSON: {error}. Was it cut short?") from error


def _read(path: Path, warmup: int) -> Recording:
    document = functools.cache(_document)

    def events_in(file: Path) -> Any:
        return document(file)["traceEvents"] if isinstance(document(file), dict) else document(file)

    is_json = path.is_file() and path.suffix.lower() == ".json"
    if is_json and isinstance(whole := document(path), dict) and "traceEvents" not in whole:
        if not any(key.startswith(("byCategory", "by_category", "byProgram", "by_program")) for key in whole):
            raise InputError("It is JSON, but neither an op_profile nor a trace.")
        if warmup:
            raise InputError("An op_profile is already added up, so warm-up cannot be left out.")
        return read_op_profile(whole)
    try:
        for name in PROFILE_READERS:
            recording: Recording | None = pkgutil.resolve_name(name)(path, warmup, events_in)
            if recording:
                return recording
    except InputError:
        raise
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise InputError(f"Its events are not as the profiler writes them ({error}).") from error
    raise InputError("It is neither ONNX Runtime's trace nor an Ascend timeline.")


def read_profile(path: Path, warmup: int = 0) -> Recording:
    """Reads a profile from a file, or from the folder that a profiler left."""
    try:
        if not (path.is_dir() or path.is_file()):
            raise InputError("There is no such file or folder.")
        if path.suffix.lower() in (".pb", ".db", ".xlsx", ".xls", ".gz", ".zip"):
            raise InputError("Only CSV and JSON can be imported. Export it as one of those with its own tool.")
        recording = _read(path, warmup)
        if not len(recording.leaves):
            raise InputError("It holds no operators.")
        if not (pc.sum(recording.leaves["raw_time"]).as_py() or 0) + (recording.idle_ps or 0) < math.inf:
            raise InputError("Its times are not finite. Record it again.")
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    return recording


def write_exports(recording: Recording, folder: Path) -> pa.Table:
    """Writes the op_profile and, if there is a timeline, the trace. Returns the tree."""
    folder.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(1) as pool:
        trace = recording.timeline is not None and pool.submit(write_trace, recording.timeline, folder / TRACE_FILE)
        write_op_profile(tree := build_tree(recording), folder / OP_PROFILE_FILE)
        if trace:
            trace.result()
    return tree


def with_ids(tree: pa.Table, run_id: str, case_id: str) -> pa.Table:
    ids = (pa.repeat(pa.scalar(each), len(tree)) for each in (run_id, case_id))
    return pa.table([*ids, *tree.columns[2:]], schema=OPS)


def _with_peaks(recording: Recording, given: Peaks) -> Recording:
    """Sets the recording's peaks. Those that are `given` win over those that the file implies."""
    own, is_given = recording.peaks, bool(given.flops_per_s or given.bytes_per_s)
    if "raw_flops" in recording.relative:
        return replace(recording, peaks=replace(own, note=_PEAKS_UNUSED if is_given else None))
    rate, bandwidth = given.flops_per_s or own.flops_per_s, given.bytes_per_s or own.bytes_per_s
    is_implied = (rate, bandwidth) != (given.flops_per_s, given.bytes_per_s)
    source = " and ".join(name for name, applies in (("given", is_given), ("profile", is_implied)) if applies) or None
    flops, time_ps = (pc.sum(recording.leaves[name]).as_py() or 0 for name in ("raw_flops", "raw_time"))
    is_beaten = flops > (given.flops_per_s or 0) * time_ps / PS_PER_S > 0
    peaks = Peaks(rate, bandwidth, source, None if rate and bandwidth else _NO_PEAKS)
    return replace(recording, peaks=peaks, notes=(*recording.notes, _BEATEN) if is_beaten else recording.notes)


def import_profile(path: Path, out: Path, given: Peaks, warmup: int) -> tuple[pa.Table, list[Path]]:
    """Imports a profile into `out`, and returns its tree and the files that were written."""
    recording = _with_peaks(read_profile(path, warmup), given)
    written = [out / OPS_FILE, out / OP_PROFILE_FILE]
    if recording.timeline is not None:
        written.append(out / TRACE_FILE)
    if any(each.exists() and each.samefile(path) for each in written):
        raise InputError(f"{path} would be overwritten. Choose another --out.")
    if (out / "cases.parquet").exists():
        raise InputError(f"{out} is a run's report, which never changes. Choose another --out.")
    for each in written:
        refuse_foreign(each, _SIGNATURES[each.name])
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{out} cannot be made a folder: {error.strerror}. Choose another --out.") from error
    with tempfile.TemporaryDirectory(dir=out) as staged:
        tree = with_ids(write_exports(recording, Path(staged)), "import", path.resolve().name)
        pq.write_table(tree, Path(staged, OPS_FILE), compression="zstd", use_dictionary=_REPEATED)
        for each in written:
            Path(staged, each.name).replace(each)
    return tree, written
