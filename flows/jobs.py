"""A case on its way to a thread, a cluster or a worker."""

from dataclasses import dataclass
from typing import Any

from goldrun.report.summary import status_word
from goldrun.schemas.config.cases import Case
from goldrun.schemas.records import CaseResult
from goldrun.store.layout import Store
from goldrun.store.results import CaseFolder
from goldrun.system.progress import log
from goldrun.system.pulse import is_lifeless


@dataclass(frozen=True)
class Job:
    """A case that is still to run."""

    case: Case
    #: Its place in the run and its label.
    title: str
    store: Store
    run_id: str
    shared_server: bool

    @property
    def folder(self) -> CaseFolder:
        return CaseFolder.of(self.store, self.run_id, self.case.id)

    @property
    def parameters(self) -> dict[str, Any]:
        own = {"case": self.case.to_json(), "store": str(self.store.root), "run_id": self.run_id}
        return own | {"shared_server": self.shared_server}

    def is_abandoned(self) -> bool:
        """For a case whose flow Prefect takes to be running: a worker's whole host can die without a word."""
        return is_lifeless(self.store.work(self.run_id) / f"{self.case.id}.pulse")

    def finish(self, otherwise: str | None) -> None:
        """Sees to it that the case has a result. If it left none, the reason is `otherwise`."""
        if (result := self.folder.read_result()) is None:
            self.folder.write_result(result := CaseResult.begin(self.case, otherwise))
        log.info("%s in %.1f s", status_word(result), result.duration_s, extra={"case": self.title, "finished": True})
