"""The records of a zoo: several configs that are run together, and summed up together."""

from dataclasses import dataclass
from pathlib import Path

from goldrun.schemas.config.unattended import Notify
from goldrun.schemas.errors import exit_code_of, explain
from goldrun.schemas.records import RunResult


@dataclass(frozen=True)
class Member:
    """How one config of a zoo ended."""

    config: Path
    #: This is the config's name, or its file's if that cannot be read.
    name: str
    exit_code: int
    #: It is None if the config did not run.
    run_id: str | None = None
    #: This says why it did not run, or why its report was not published.
    problem: str | None = None
    notify: Notify | None = None

    @classmethod
    def of_run(cls, config: Path, run: RunResult, notify: Notify | None) -> "Member":
        return cls(config, run.cases[0].name, run.exit_code, run.run_id, run.problem, notify)

    @classmethod
    def of_error(cls, config: Path, name: str, error: Exception, notify: Notify | None = None) -> "Member":
        return cls(config, name, exit_code_of(error), problem=explain(error), notify=notify)


@dataclass(frozen=True)
class Zoo:
    """The store keeps this record, and adds each member as it ends."""

    id: str
    #: This digest covers the configs' paths, `--device` and `--set`, by which a zoo is found to be resumed.
    request: str
    members: tuple[Member, ...] = ()
    is_finished: bool = False
