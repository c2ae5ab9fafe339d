"""The records of a case against what came before it: earlier runs, or an older model."""

from dataclasses import dataclass, field
from typing import Literal

from goldrun.schemas.answers import Answer
from goldrun.schemas.outcomes import Checked

SpeedChange = Literal["unchanged", "slower", "faster", "inconclusive"]


@dataclass(frozen=True)
class Change:
    """A lasting step in a series."""

    #: This is the index of the first point at the new level.
    index: int
    before: float
    after: float


@dataclass(frozen=True)
class HistoryCheck(Checked):
    """The result of comparing a case with its earlier runs."""

    status: Literal["too_short", "steady", "unconfirmed", "regressed"]
    baseline_latency_ms: float | None = None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class SpeedRatio:
    """The new model's latency over the old one's."""

    change: SpeedChange
    ratio: float
    #: The interval's ends are None if there were too few rounds.
    low: float | None
    high: float | None
    rounds: int

    def __str__(self) -> str:
        interval = f"{self.low - 1:+.1%} to {self.high - 1:+.1%}, " if self.low and self.high else ""
        return f"{self.ratio - 1:+.1%} ({interval}{self.rounds} {'round' if self.rounds == 1 else 'rounds'})"


@dataclass(frozen=True)
class Parting:
    """The first tensor in which a changed model differs from the one that it replaces."""

    tensor: str
    operator: str
    op_type: str
    module: str | None
    sample: int
    #: It is None if the two differ in shape, or in where they are NaN.
    distance: float | None
    #: This many tensors before it are the same in both models.
    agreeing: int

    @property
    def sentence(self) -> str:
        where = f"{self.operator} ({self.op_type}){f' in {self.module}' if self.module else ''}"
        how = "in shape or in NaN" if self.distance is None else f"by {self.distance:.2g}"
        return f"The two models part at {where}, whose result differs {how} on sample {self.sample}."


@dataclass(frozen=True)
class Validation(Checked):
    """The result of comparing a changed model with the one that it replaces."""

    baseline_latency_ms: float
    speed: SpeedRatio
    #: Each task metric has its old and its new value.
    metrics: dict[str, tuple[float, float]] = field(default_factory=dict)
    #: This is the largest relative Euclidean distance between the two models' outputs.
    distance: float | None = None
    added: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    slowed: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    #: These samples' answers differ most. The old model's stand in the golden's place.
    worst: tuple[Answer, ...] = ()
    #: It is looked for only if the outputs or the task's metrics fail against the old model's.
    parting: Parting | None = None
