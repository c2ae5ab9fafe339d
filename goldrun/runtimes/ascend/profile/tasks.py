"""Turns the rows of op_summary, kernel_details, task_time and op_statistic into a recording."""

from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from goldrun.runtimes.ascend.profile.sheets import TEXTS, Header, find_header, numbers, read_cells
from goldrun.runtimes.ascend.profile.work import estimate
from goldrun.runtimes.intervals import union_length
from goldrun.runtimes.recording import LEAVES, Reals, Recording, nullable, reals, sums
from goldrun.schemas.errors import InputError

#: This type is wide enough for nanoseconds since 1970. A float64 resolves only a quarter of a microsecond there.
EXACT = pa.decimal128(34, 12)
#: These kinds of task compute. In task_time and timelines, the rest are waits, copies and housekeeping.
COMPUTES = r"(?i)AI_?CORE|AI_?VECTOR|AI_?CPU|AIVEC|MIX_|DSA|DVPP|FFTS"
_COMMUNICATES = r"(?i)^\s*(HCCL|COMMUNICATION)\s*$"
_TOTAL = r"(?i)^\s*((grand )?total|合计|总计):?\s*$"
_SIGNATURE = ("op_type", "input_shapes", "input_types", "input_formats", "output_shapes", "output_types")
_ROUNDED = "A spreadsheet has rounded the start times, so there is no timeline and idle time is unknown."


def _matches(column: pa.DictionaryArray, pattern: str) -> NDArray[np.bool_]:
    found = pc.match_substring_regex(column.dictionary, pattern).take(column.indices)
    return np.asarray(found.fill_null(False))


def _is_rounded(starts: pa.ChunkedArray) -> bool:
    """Tells whether a spreadsheet rounded the start times to 1.73641E+15, even if it wrote that out again."""
    written_out = pc.all(pc.match_substring_regex(starts, r"^\s*\d{6,12}0{7}([.,]0*)?\s*$")).as_py()
    return bool(written_out or pc.any(pc.match_substring_regex(starts, r"\d[Ee]\+?\d")).as_py())


def _read(header: Header, notes: list[str]) -> pa.Table:
    """Reads a file, with `length` and `start` in microseconds, and what the device counted as `flops` and `bytes`."""
    cells = read_cells(header)
    columns = {name: cells[name] for name in TEXTS if name in header.places}

    def real(name: str) -> Reals:
        values = reals(numbers(header, cells, name, pa.float64()))
        if (values < 0).any() or np.isinf(values).any():
            raise InputError(f"The column {header.heading(name)} has a negative or infinite value.")
        return values

    columns["length"] = nullable(real("length") / (1e3 if "ns" in header.heading("length").lower() else 1))
    if "count" in header.places:
        columns["count"] = nullable(real("count"))
    for name, kind, unit in (("flops", "fops ", 1), ("bytes", "kb ", 1024)):
        if parts := [real(each) for each in header.places if each.startswith(kind)]:
            columns[name] = nullable(np.where(np.isnan(parts).all(axis=0), np.nan, np.nansum(parts, axis=0) * unit))
    if "start" in header.places:
        if _is_rounded(cells["start"].slice(0, 1000)):
            notes.append(_ROUNDED)
        else:
            starts = numbers(header, cells, "start", EXACT)
            in_ns = "us" not in header.heading("start").lower().replace("µ", "u")
            if in_ns:
                starts = pc.multiply(starts.cast(pa.decimal128(28, 6), safe=False), Decimal("0.001")).cast(EXACT)
            columns["start"] = starts
    return pa.table(columns)


def _groups(columns: Sequence[pa.DictionaryArray]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Numbers the groups of rows that agree in all these columns, and returns one example row of each group too."""
    codes, count = np.zeros(len(columns[0]), np.int64), 1
    for column in columns:
        if count * (size := len(column.dictionary) + 1) >= 2**62:
            codes, count = pa.array(codes).dictionary_encode().indices.to_numpy().astype(np.int64), len(codes)
        codes, count = codes * size + column.indices.fill_null(size - 1).to_numpy(), count * size
    encoded = pa.array(codes).dictionary_encode()
    groups, examples = encoded.indices.to_numpy(), np.zeros(len(encoded.dictionary), np.int64)
    examples[groups] = np.arange(len(groups))
    return groups, examples


def _text(table: pa.Table, name: str) -> pa.DictionaryArray:
    if name in table.column_names:
        return table[name].unify_dictionaries().combine_chunks()
    return pa.nulls(len(table), pa.string()).dictionary_encode()


def _real(table: pa.Table, name: str, otherwise: float = np.nan) -> Reals:
    return reals(table[name]) if name in table.column_names else np.full(len(table), otherwise)


def _trimmed(column: pa.DictionaryArray) -> pa.Array:
    return pc.utf8_trim_whitespace(column.dictionary).take(column.indices)


def _leaves(table: pa.Table, texts: dict[str, pa.DictionaryArray]) -> pa.Table:
    """Returns a row for each operator and set of shapes."""
    groups, examples = _groups([texts[name] for name in ("name", "core", *_SIGNATURE)])
    own = {name: column.take(examples) for name, column in texts.items()}
    count = sums(groups, len(examples), _real(table, "count", 1))
    kinds, samples = _groups([own[name] for name in _SIGNATURE])
    guesses = list(map(estimate, *(_trimmed(own[name].take(samples)).to_pylist() for name in _SIGNATURE)))
    is_link = _matches(own["core"], _COMMUNICATES)
    columns = {
        "level": pa.array(["op", "communication"]).take(is_link.astype(np.int8)),
        **{name: _trimmed(own[name]) for name in ("name", "op_type", "core")},
        "count": nullable(count),
        "raw_time": nullable(sums(groups, len(examples), reals(table["length"])) * 1e6),
        "shapes": pa.array([each.shapes for each in guesses], pa.string()).take(kinds),
        "operators": pa.nulls(len(examples), pa.list_(pa.string())),
    }
    columns["name"] = pc.coalesce(columns["name"], columns["op_type"], columns["core"], "(no name)")
    for name, column in (("flops", "raw_flops"), ("bytes", "raw_bytes_accessed")):
        measured = sums(groups, len(examples), _real(table, name))
        estimated = np.array([getattr(each, name) for each in guesses], float)[kinds] * count
        columns[column] = nullable(np.where(np.isnan(measured), estimated, measured))
        source = np.where(np.isnan(measured), np.isnan(estimated) + 1, 0)
        columns[f"{name}_source"] = pa.array(["measured", "estimated", None]).take(source)
    reasons = pa.array([*(each.note for each in guesses), "Communication is not computation.", None], pa.string())
    is_known = np.asarray(columns["raw_flops"].is_valid())
    columns["note"] = reasons.take(np.where(is_known, len(guesses) + 1, np.where(is_link, len(guesses), kinds)))
    return pa.table([columns[name] for name in LEAVES.names], schema=LEAVES)


def _after_warmup(table: pa.Table, warmup: int) -> pa.Table:
    steps = _text(table, "step")
    order = pc.unique(steps.indices.drop_null())
    # The rows may have been sorted by something else.
    texts = pc.utf8_trim_whitespace(steps.dictionary.take(order))
    order = order.take(pc.sort_indices(pc.utf8_lpad(texts, 20, "0")))
    if len(order) <= warmup:
        found = f"It holds {len(order)} steps" if len(order) else "It has no Step Id or Infer ID"
        raise InputError(f"{found}, so {warmup} of warm-up cannot be left out.")
    return table.filter(pc.invert(pc.is_in(steps.indices, order[:warmup])))


def _without_untimed(table: pa.Table, notes: list[str]) -> pa.Table:
    if not table["length"].null_count:
        return table
    untimed = table.filter(table["length"].is_null())
    if count := max(len(untimed) - _text(untimed, name).null_count for name in ("name", "op_type")):
        notes.append(f"{count} of its rows have no duration, and are left out.")
    return table.filter(table["length"].is_valid())


def _without_totals(table: pa.Table, notes: list[str]) -> pa.Table:
    """Drops the rows of sums that were added in a spreadsheet, which have a duration but no operator."""
    if "start" in table.column_names and not table["start"].null_count:
        return table
    texts = [_text(table, name) for name in ("name", "op_type", "core")]
    is_total = np.all([np.asarray(each.is_null()) | _matches(each, _TOTAL) for each in texts], axis=0)
    if "start" in table.column_names:
        is_total &= np.asarray(table["start"].is_null())
    elif "core" not in table.column_names:
        is_total &= np.any([_matches(each, _TOTAL) for each in texts], axis=0)
    if not is_total.any() or is_total.all():
        return table
    notes.append(f"{is_total.sum()} of its rows look like totals, and are left out.")
    return table.filter(~is_total)


def _without_housekeeping(table: pa.Table, notes: list[str]) -> pa.Table:
    cores = _text(table, "core")
    is_work = _matches(cores, COMPUTES) | _matches(cores, _COMMUNICATES)
    if not is_work.all():
        left_out = f"{reals(table['length'])[~is_work].sum():,.3f} µs in {(~is_work).sum()} waits, copies"
        notes.append(f"{left_out} and housekeeping tasks are left out.")
    return table.filter(is_work)


def summarise_tasks(table: pa.Table, warmup: int, notes: list[str], *, has_housekeeping: bool) -> Recording:
    """`table` has a row for each execution, or with `count` for several. Its columns are those of `_read`."""
    table = _without_totals(_without_untimed(table, notes), notes)
    table = _after_warmup(table, warmup) if warmup else table
    table = _without_housekeeping(table, notes) if has_housekeeping else table
    if not len(table):
        raise InputError("It holds no operator with a duration.")
    texts = {name: _text(table, name) for name in TEXTS if name != "step"}
    if has_housekeeping and texts["op_type"].null_count == len(table):
        texts["op_type"] = texts["core"]
    leaves = _leaves(table, texts)
    if "start" not in table.column_names or table["start"].null_count:
        return Recording(leaves, None, notes=tuple(dict.fromkeys(notes)))
    lengths, origin = reals(table["length"]), pc.min(table["start"])
    starts = reals(pc.subtract(table["start"], origin).cast(pa.float64()))
    span, busy = float((starts + lengths).max()), union_length(starts, lengths)
    if (overlap := lengths.sum() - busy) > 1e-4 * span:
        notes.append(
            f"Streams overlap by {overlap:,.0f} µs, so the total is more than the {span:,.0f} µs of wall time."
        )
    if len(devices := texts["device"].dictionary) > 1:
        notes.append(f"It holds {len(devices)} devices. Idle time is when none of them worked.")
    tracks, examples = _groups([texts["device"], texts["stream"]])
    places = zip(*(texts[name].take(examples).to_pylist() for name in ("device", "stream")), strict=True)
    title = "device {device}, stream {stream}" if len(devices) > 1 else "stream {stream}"
    titles = [title.format(device=device, stream=stream or "unknown") for device, stream in places]
    timeline = {name: texts[name] for name in ("name", "op_type")} | {"start": starts, "length": lengths}
    timeline["track"] = pa.DictionaryArray.from_arrays(tracks, titles)
    return Recording(leaves, max(span - busy, 0) * 1e6, pa.table(timeline), notes=tuple(dict.fromkeys(notes)))


def read_tasks(paths: Sequence[Path], warmup: int = 0) -> Recording:
    """`paths` are the slices of one export."""
    headers, notes = list(map(find_header, paths)), list[str]()
    table = pa.concat_tables([_read(header, notes) for header in headers], promote_options="default")
    is_task_time = headers[0].heading("core").lower().replace(" ", "_") == "kernel_type"
    return summarise_tasks(table, warmup, notes, has_housekeeping=is_task_time)
