"""The records of a ranking, which says whose rounding moves a model's outputs most."""

from dataclasses import dataclass
from typing import Literal

from goldrun.schemas.quantisation import Grid

CauseKind = Literal["clipped", "two_ranges", "outlier_channel", "rare_values", "weights", "steps"]

#: Summaries name so many operators.
LEADING = 3


@dataclass(frozen=True)
class Histogram:
    """A tensor's values on one sample, beside the grid that they are rounded to."""

    tensor: str
    grid: Grid
    #: The bins are equally wide, and lie between these two values.
    low: float
    high: float
    counts: tuple[int, ...]


@dataclass(frozen=True)
class Cause:
    kind: CauseKind
    words: str
    histogram: Histogram | None = None


@dataclass(frozen=True)
class Effect:
    """What one operator's own error does to the outputs when all else is exact."""

    operator: str
    op_type: str
    tensor: str
    #: This is the root mean square, over the ranked samples, of the outputs' largest distance.
    effect: float
    #: This is its square's part in the sum of all squares, which is how independent errors add up.
    share: float
    module: str | None = None
    cause: Cause | None = None

    @property
    def title(self) -> str:
        is_telling = self.module and self.module.rpartition(".")[2] not in self.operator
        return f"{self.operator} ({self.op_type}{f' in {self.module}' if is_telling else ''})"

    @property
    def sentence(self) -> str:
        cause = f" {self.cause.words}" if self.cause else ""
        return f"{self.share:.0%}: {self.title} alone moves the outputs by {self.effect:.2g}.{cause}"


@dataclass(frozen=True)
class Ranking:
    #: The largest comes first.
    effects: tuple[Effect, ...]
    samples: tuple[int, ...]
    #: The time limit left so many operators out.
    unranked: int
    #: Together, the effects come near enough to the device's error to account for it.
    explains: bool
    next_step: str | None = None

    @property
    def headline(self) -> str:
        leading = self.effects[:LEADING]
        others = f" and {len(leading) - 1} more cause" if len(leading) > 1 else " causes"
        share = sum(each.share for each in leading)
        return f"The case fails by rounding: {leading[0].operator}{others} {share:.0%} of the error"

    @property
    def lines(self) -> list[str]:
        found = [each.sentence for each in self.effects[:LEADING]]
        if self.unranked:
            found.append(f"diagnose.ranking_s left no time to rank {self.unranked} more operators.")
        return [*found, self.next_step] if self.next_step else found
