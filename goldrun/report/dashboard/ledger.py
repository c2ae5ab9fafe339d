"""Keeps in the site what its series need of every run, so that a new night reads no earlier report."""

from collections.abc import Mapping
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from goldrun.report.dashboard.folder import LEDGER, SiteFolder, edition
from goldrun.report.render.trends import SERIES_COLUMNS
from goldrun.schemas.tables import CASES
from goldrun.store.runs import Row
from goldrun.system.outputs import replacing

COLUMNS = (*SERIES_COLUMNS, "failed_checks")
_EDITION_KEY = b"goldrun.dashboard_edition"


@dataclass(frozen=True)
class Entry:
    """One run."""

    #: It changes if any of the run's tables does.
    fingerprint: str
    cases: list[Row]

    @property
    def name(self) -> str:
        return str(self.cases[0]["name"])


def _schema() -> pa.Schema:
    fields = [*(CASES.field(name).remove_metadata() for name in COLUMNS), pa.field("fingerprint", pa.string())]
    return pa.schema(fields, CASES.metadata | {_EDITION_KEY: edition()})


def read_ledger(site: SiteFolder) -> dict[str, Entry]:
    """Returns the runs that have their pages, by id. There are none if another edition made the site."""
    try:
        with pq.ParquetFile(site.root / LEDGER) as file:
            is_current = (file.metadata.metadata or {}).get(_EDITION_KEY) == edition().encode()
            rows = file.read().to_pylist() if is_current else []
    except (OSError, pa.ArrowException):
        return {}
    entries: dict[str, Entry] = {}
    for row in rows:
        entries.setdefault(row["run_id"], Entry(row.pop("fingerprint"), [])).cases.append(row)
    return entries


def write_ledger(site: SiteFolder, entries: Mapping[str, Entry]) -> None:
    rows = [row | {"fingerprint": entry.fingerprint} for entry in entries.values() for row in entry.cases]
    with replacing(site.root / LEDGER) as partial:
        pq.write_table(pa.Table.from_pylist(rows, _schema()), partial, compression="zstd")
