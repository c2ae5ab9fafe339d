"""Finds stored runs and reads their tables."""

import functools
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from goldrun.schemas.errors import InputError
from goldrun.schemas.tables import ACCEPTED, CASES, FORMAT_KEY, FORMAT_VERSION, TABLES
from goldrun.store.layout import Store, is_run_id

Row = dict[str, Any]

PREVIOUS = "previous"
_RUNS_AT_ONCE = 40
_SCHEMAS = {**TABLES, "accepted": ACCEPTED}
#: Every version has written these columns beside the ids. A file without them is some other table.
_REQUIRED = {
    "cases": ("name", "device", "label", "status", "started_at"),
    "tensors": ("tensor",),
    "ops": ("level", "raw_time"),
    "timings": ("latency_ms", "warmup"),
    "counters": ("event",),
    "samples": ("sample",),
    "steps": ("sample", "step"),
    "first_ops": ("level", "raw_time", "phase"),
    "accepted": ("accepted_at",),
}
_JSON_COLUMNS = {field.name for field in CASES if field.metadata[b"doc"].startswith(b"JSON")}


def run_ids(store: Store) -> list[str]:
    """Returns the ids of the store's reports, the oldest first."""
    folder = store.root / "reports"
    return sorted(filter(is_run_id, os.listdir(folder))) if folder.is_dir() else []  # noqa: PTH208


def require_runs(store: Store) -> list[str]:
    if not (ids := run_ids(store)):
        raise InputError(f"{store.root} holds no reports. Run a config first, or name another store with --store.")
    return ids


def _readable(store: Store, ids: Iterable[str]) -> Iterator[str]:
    return (run_id for run_id in ids if read_rows(store, [run_id], "cases"))


def runs_of_config(store: Store, ids: Sequence[str], name: str) -> Iterator[str]:
    """Yields the readable runs of one config among the `ids`, the latest first."""
    for end in range(len(ids), 0, -_RUNS_AT_ONCE):
        rows = read_rows(store, ids[max(end - _RUNS_AT_ONCE, 0) : end], "cases", ("run_id", "name"))
        yield from _readable(store, dict.fromkeys(row["run_id"] for row in reversed(rows) if row["name"] == name))


def previous_run(store: Store, run_id: str) -> str:
    """Finds the run that the same config had before this one."""
    name = cases_of(store, run_id)[0]["name"]
    for found in runs_of_config(store, [each for each in run_ids(store) if each < run_id], name):
        return found
    raise InputError(f"{store.root} has no run 'previous': {run_id} is the first of {name}. Run that config again.")


def find_run(store: Store, text: str) -> str:
    """Finds a run by its id, that id's start or end, or its folder.

    `latest` is the store's last readable run, and `previous` the run of the same config before that. A config's name
    stands for its latest run.
    """
    ids, name = require_runs(store), Path(text).name
    if name.lower() in ("latest", PREVIOUS):
        found = list(islice(_readable(store, reversed(ids)), 1))
        found = [previous_run(store, each) for each in found] if name.lower() == PREVIOUS else found
    else:
        found = [each for each in ids if name and (each.startswith(name.upper()) or each.endswith(name))]
        found = list(_readable(store, found)) if len(found) > 1 else found
        if len(found) != 1:
            found = list(islice(runs_of_config(store, ids, text), 1)) or found
    if len(found) == 1:
        return found[0]
    problem = f"{len(found)} runs match {text!r}" if found else f"{store.root} has no run {text!r}"
    latest = ", ".join(islice(_readable(store, reversed(found or ids)), 3))
    raise InputError(f"{problem}. The latest are {latest}." if latest else f"{problem}. Run a config first.")


@contextmanager
def opened_table(path: Path, table: str) -> Iterator[pq.ParquetFile]:
    """Opens a file as the named table. Whatever is wrong with it, then or while it is read, is an InputError."""
    try:
        with pq.ParquetFile(path) as file:
            if int((file.metadata.metadata or {}).get(FORMAT_KEY.encode(), 0)) > FORMAT_VERSION:
                raise InputError(f"{path} was written by a newer goldrun. Upgrade this one.")
            names = file.schema_arrow.names
            if absent := [name for name in ("run_id", "case_id", *_REQUIRED[table]) if name not in names]:
                raise InputError(f"{path} is not goldrun's table of {table}: it has no column {absent[0]!r}.")
            yield file
    except InputError:
        raise
    except FileNotFoundError as error:
        raise InputError(f"{path} is missing.") from error
    except (OSError, ValueError, pa.ArrowException) as error:
        raise InputError(f"{path} cannot be read: {str(error)[:120]}") from error


@functools.cache
def _schema_of(table: str, columns: tuple[str, ...]) -> pa.Schema:
    return pa.schema(map(_SCHEMAS[table].field, columns))


def conformed(found: pa.Table, table: str, columns: Sequence[str]) -> pa.Table:
    """Returns the columns in goldrun's types, which pandas and others change. Those that a file lacks are null."""
    if found.schema.equals(_schema_of(table, tuple(columns))):
        return found
    present = dict(zip(found.column_names, found.columns, strict=True))

    def column(name: str) -> pa.ChunkedArray:
        kind, values = _SCHEMAS[table].field(name).type, present.get(name)
        if values is None or values.null_count == len(found):
            return pa.nulls(len(found), kind)
        return values if values.type == kind else values.cast(kind)

    return pa.table({name: column(name) for name in columns})


def _check_cases(cases: pa.Table) -> None:
    if not len(cases):
        raise ValueError("it has no cases.")
    for name in cases.column_names:
        if name in ("run_id", "case_id", *_REQUIRED["cases"]) and cases[name].null_count:
            raise ValueError(f"a case has no {name}.")
        if name in _JSON_COLUMNS:
            for text in filter(None, cases[name].to_pylist()):
                json.loads(text)


def read_file(path: Path, table: str, columns: Sequence[str] | None = None) -> pa.Table:
    """Reads the named table's columns, or those that are given."""
    columns = columns or _SCHEMAS[table].names
    with opened_table(path, table) as file:
        found = conformed(file.read(columns, use_threads=False), table, columns)
        if table == "cases":
            _check_cases(found)
        return found


def status_of(row: Row) -> str:
    return "waived" if row["waived"] else str(row["status"])


def read_rows(store: Store, ids: Iterable[str], table: str, columns: Sequence[str] | None = None) -> list[Row]:
    """Reads a table's rows in the order of the runs. A damaged report is named in a warning and skipped."""

    def read(run_id: str) -> pa.Table | None:
        try:
            return read_file(store.report(run_id) / f"{table}.parquet", table, columns)
        except InputError as error:
            store.skip(error)
            return None

    with ThreadPoolExecutor(4) as pool:
        tables = [each for each in pool.map(read, ids) if each is not None]
    return pa.concat_tables(tables).to_pylist() if tables else []


def cases_of(store: Store, run_id: str, wanted: Sequence[str] = ()) -> list[Row]:
    """Returns a run's cases, or only those with the `wanted` ids or labels."""
    rows: list[Row] = read_file(store.report(run_id) / "cases.parquet", "cases").to_pylist()
    for text in wanted:
        if not any(text in (row["case_id"], row["label"]) for row in rows):
            raise InputError(f"{run_id} has no case {text!r}. Use one of: {', '.join(row['case_id'] for row in rows)}.")
    return [row for row in rows if not wanted or {row["case_id"], row["label"]} & set(wanted)]
