"""One line of the doctor's report."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Protocol, runtime_checkable

from goldrun.schemas.errors import ConfigError, GoldrunError, explain


@dataclass(frozen=True)
class Finding:
    subject: str
    status: Literal["passed", "failed", "not needed"]
    #: What was found and, for a failure, the fix.
    detail: str


@runtime_checkable
class ExaminedDevice(Protocol):
    """A device whose own profiler can be tried without an app."""

    def check_profiler(self) -> tuple[str, Callable[[], str]]:
        """Returns a subject, and the check of it."""


def attempt(subject: str, check: Callable[[], str], *, needed: bool = True) -> Finding:
    """Turns a check into a finding. The check returns what it found, or raises."""
    try:
        return Finding(subject, "passed", check())
    except (GoldrunError, OSError) as error:
        key = f"{'.'.join(map(str, error.key))}: " if isinstance(error, ConfigError) and error.key else ""
        return Finding(subject, "failed" if needed else "not needed", key + explain(error))


def unused(subject: str) -> Finding:
    return Finding(subject, "not needed", "Nothing in the config uses it.")


def enough_space(free_mb: float, needed_mb: float, where: object, fix: str) -> str:
    if free_mb < needed_mb:
        raise GoldrunError(f"{where} has {free_mb:,.0f} MB free, and a run needs at least {needed_mb:,.0f}. {fix}")
    return f"{free_mb / 1024:,.1f} GB free in {where}"
