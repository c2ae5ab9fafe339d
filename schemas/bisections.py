"""The records of a bisection, which finds the first bad commit or release."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from goldrun.schemas.diagnoses import Culprit
from goldrun.schemas.errors import EXIT_FAILED, EXIT_PASSED

Judgement = Literal["good", "bad", "skipped"]


@dataclass(frozen=True)
class Question:
    """What a bisection is asked."""

    good: str
    #: None stands for HEAD, or for the release that the config uses.
    bad: str | None = None
    #: With a package, the ends are its releases. Otherwise they are commits.
    package: str | None = None
    #: These are the ids, patterns or groups of the checks to follow. Without any, whatever got worse is followed.
    checks: tuple[str, ...] = ()
    #: Each commit is judged by its own goldens and inputs, and not by the good end's.
    own_goldens: bool = False


@dataclass(frozen=True)
class Candidate:
    """A commit or a release."""

    #: This is the whole hash, or the version.
    id: str
    #: These two name it in a sentence, as in `commit 1a2b3c4d` or `onnxruntime 1.22.0`.
    kind: str
    short: str
    parents: tuple[str, ...] = ()
    #: This has a commit's subject, author and date.
    description: str = ""

    def __str__(self) -> str:
        return f"{self.kind} {self.short}"


@dataclass(frozen=True)
class Symptom:
    """What the bad end shows and the good end does not."""

    kind: Literal["gate", "slowdown", "figure", "crash", "build"]
    #: These are the ids of the gates, or the name of the figure.
    subjects: tuple[str, ...] = ()
    #: The figure has this value at the good end, and is bad beyond the other.
    good_value: float | None = None
    worst: float | None = None
    #: This is the bad end's latency over the good end's.
    ratio: float | None = None


@dataclass(frozen=True)
class Try:
    """One measurement of a candidate. The first of each is a step, and any other a rerun."""

    candidate: str
    judgement: Judgement
    evidence: str
    #: This is its latency over the good end's, if the two were timed in turns.
    ratio: float | None = None


@dataclass(frozen=True)
class Finding:
    headline: str
    #: It is None if skipped candidates leave several `suspects`, or if reruns contradict the bad end.
    first_bad: Candidate | None = None
    last_good: Candidate | None = None
    suspects: tuple[Candidate, ...] = ()
    #: These lines say what is wrong at the first bad one.
    details: tuple[str, ...] = ()
    culprits: tuple[Culprit, ...] = ()
    #: This is the page of the first bad one's run.
    report: Path | None = None

    @property
    def exit_code(self) -> int:
        return EXIT_PASSED if self.first_bad else EXIT_FAILED


@dataclass(frozen=True)
class Bisection:
    """The store keeps this record, and adds each try as it ends."""

    id: str
    #: This digest covers the question, the case and the candidates, by which a bisection is found to be resumed.
    request: str
    name: str
    label: str
    question: Question
    #: This digest covers the good end's model, inputs and goldens.
    fixed: str | None = None
    symptom: Symptom | None = None
    tries: tuple[Try, ...] = ()
    notes: tuple[str, ...] = ()
    finding: Finding | None = None

    @property
    def steps(self) -> list[Try]:
        first: dict[str, Try] = {}
        for each in self.tries:
            first.setdefault(each.candidate, each)
        return list(first.values())

    @property
    def reruns(self) -> list[Try]:
        seen = [each.candidate for each in self.tries]
        return [each for index, each in enumerate(self.tries) if each.candidate in seen[:index]]
