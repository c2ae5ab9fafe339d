"""Keeps the record of a zoo or a bisection in a folder of its own, from which an interrupted one is taken up."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from pydantic import TypeAdapter

from goldrun.schemas.bisections import Bisection
from goldrun.schemas.zoos import Zoo
from goldrun.store.layout import Store, is_run_id
from goldrun.system.outputs import replacing

Record = TypeVar("Record")


@dataclass(frozen=True)
class Journal(Generic[Record]):
    """Each record has an id like a run's, which names its folder."""

    root: Path
    file_name: str
    adapter: TypeAdapter[Record]

    def folder(self, record_id: str) -> Path:
        return self.root / record_id

    def write(self, record_id: str, record: Record) -> None:
        self.folder(record_id).mkdir(parents=True, exist_ok=True)
        with replacing(self.folder(record_id) / self.file_name) as partial:
            partial.write_bytes(self.adapter.dump_json(record, indent=1))

    def latest_first(self) -> Iterator[Record]:
        """Yields the records that can be read."""
        for path in sorted(self.root.glob(f"*/{self.file_name}"), reverse=True):
            with suppress(OSError, ValueError):
                if is_run_id(path.parent.name):
                    yield self.adapter.validate_json(path.read_bytes())


def zoos_in(store: Store) -> Journal[Zoo]:
    return Journal(store.root / "zoos", "zoo.json", TypeAdapter(Zoo))


def bisections_in(store: Store) -> Journal[Bisection]:
    return Journal(store.root / "bisections", "bisection.json", TypeAdapter(Bisection))
