"""What the checks return, and what is decided from it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date
from typing import Literal, Self

from goldrun.schemas.errors import EXIT_USAGE, exit_code_of, explain

Status = Literal["passed", "failed", "error"]
#: A check's id is one of these, followed by a dot and its subject if it has one.
CHECK_GROUPS = ("tensors", "coverage", "task", "speed", "diagnosis", "history", "baseline")


@dataclass(frozen=True)
class Outcome:
    """The answer of one check."""

    #: A waiver can name it, as in `speed.latency_p50_ms`.
    id: str
    status: Literal["passed", "failed", "unchecked"]
    #: It has a line for each thing that is wrong.
    reason: str | None = None
    #: The run exits with this status if this check could not be made.
    exit_code: int = EXIT_USAGE

    @classmethod
    def of(cls, check: str, breaches: Iterable[str]) -> Self:
        """Makes an outcome that has passed unless there is a sentence that says why not."""
        reason = "\n".join(breaches)
        return cls(check, "failed", reason) if reason else cls(check, "passed")

    @classmethod
    def broken_off(cls, error: Exception) -> Self:
        """Makes the outcome of a case whose checks an error cut short."""
        return cls("case", "unchecked", explain(error), exit_code_of(error))


@dataclass(frozen=True)
class Checked:
    """A record that holds outcomes."""

    outcomes: tuple[Outcome, ...] = field(default=(), kw_only=True)

    def _sentences(self, status: str) -> tuple[str, ...]:
        reasons = (each.reason or "" for each in self.outcomes if each.status == status)
        return tuple(line for reason in reasons for line in reason.splitlines())

    @property
    def failures(self) -> tuple[str, ...]:
        """There is a sentence for each gate that failed."""
        return self._sentences("failed")

    @property
    def unchecked(self) -> tuple[str, ...]:
        """There is a sentence for each thing that had to be checked and could not be."""
        return self._sentences("unchecked")


@dataclass(frozen=True)
class Waiver:
    """A waiver as it applied to one case."""

    reason: str
    until: date
    expired: bool
    #: The waiver names these checks. Without any, it covers them all.
    checks: tuple[str, ...] = ()


@dataclass(frozen=True)
class Decision:
    status: Status
    exit_code: int
    reason: str | None
    #: This is the waiver that matters most, among those that name the case.
    waiver: Waiver | None
    #: There is a sentence on each waiver.
    remarks: tuple[str, ...]
