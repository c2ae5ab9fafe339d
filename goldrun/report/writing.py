"""Writes a run's tables, which appear all at once or not at all."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import yaml

from goldrun.profiles.tree import operator_rows
from goldrun.report.render import render
from goldrun.schemas.config.cases import Case
from goldrun.schemas.errors import explain
from goldrun.schemas.records import CaseResult
from goldrun.schemas.tables import TABLES
from goldrun.store.layout import Store
from goldrun.store.parquet import Row, read_rows, table_writer
from goldrun.store.results import CaseFolder
from goldrun.store.rows import case_row, counter_row, timing_rows
from goldrun.system.progress import log

_AGAINST_BASELINE = ("score", "changed", "difference", "card")


def _sample_rows(folder: CaseFolder) -> Iterable[Row]:
    if not folder.baseline_rows.exists():
        return read_rows(folder.sample_rows)
    return (
        {**row, "baseline_answer": old["golden_answer"], **{f"baseline_{key}": old[key] for key in _AGAINST_BASELINE}}
        for row, old in zip(read_rows(folder.sample_rows), read_rows(folder.baseline_rows), strict=True)
    )


def _rows(table: str, result: CaseResult, folder: CaseFolder, origin: Row) -> Iterable[Row]:
    if table == "cases":
        return [{**case_row(result), **origin}]
    if table == "tensors" and result.verdict:
        return read_rows(folder.tensor_rows)
    if table == "samples" and result.verdict and result.verdict.task:
        return _sample_rows(folder)
    if table == "ops" and result.operators:
        return operator_rows(result.operators)
    if table == "first_ops":
        return ({**row, "phase": x} for x, each in result.first_operators.items() for row in operator_rows(each))
    if table == "steps" and result.verdict and folder.step_rows.exists():
        return read_rows(folder.step_rows)
    if table == "timings" and result.timing:
        return timing_rows(result.timing)
    return map(counter_row, result.counts) if table == "counters" else []


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def publish_report(
    store: Store, run_id: str, cases: Sequence[Case], results: Sequence[CaseResult], origin: Row, target: Path
) -> Path:
    """Makes the folder `target`. `origin` has the columns that say where the run was made."""
    staged = store.work(run_id) / "report"
    staged.mkdir()
    for table, schema in TABLES.items():
        with table_writer(staged / f"{table}.parquet", schema) as add:
            for result in results:
                for row in _rows(table, result, CaseFolder.of(store, run_id, result.case_id), origin):
                    add({**row, "run_id": run_id, "case_id": result.case_id})
    resolved = {case.id: case.to_json()["config"] for case in cases}
    (staged / "config.yaml").write_text(yaml.safe_dump(resolved, sort_keys=False, allow_unicode=True), "utf-8")
    try:
        render(store, staged, staged)
    except OSError:
        raise
    except Exception as error:  # The tables are the record, and a rendering can be made again.
        log.warning("The report's page was not made. %s", explain(error))
    # The files reach the disk before the rename, so that after a power cut a report is whole or absent.
    for path in (*staged.iterdir(), staged):
        _sync(path)
    staged.rename(target)
    _sync(target.parent)
    return target
