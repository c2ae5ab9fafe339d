"""Writes Parquet files a group of rows at a time."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

_GROUP_ROWS = 1 << 14

Row = Mapping[str, Any]


@contextmanager
def table_writer(path: Path, schema: pa.Schema) -> Iterator[Callable[[Row], None]]:
    """Yields a function that takes one row. Columns that a row lacks are null."""
    pending: list[Row] = []
    with pq.ParquetWriter(path, schema, compression="zstd") as writer:

        def flush() -> None:
            writer.write_table(pa.Table.from_pylist(pending, schema))
            pending.clear()

        def add(row: Row) -> None:
            pending.append(row)
            if len(pending) == _GROUP_ROWS:
                flush()

        yield add
        if pending:
            flush()


def read_rows(path: Path) -> Iterator[Row]:
    with pq.ParquetFile(path) as file:
        for batch in file.iter_batches(_GROUP_ROWS):
            yield from batch.to_pylist()
