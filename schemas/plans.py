"""The records that flows hand to tasks. They are frozen, and whatever can be large waits in a file."""

import pickle
import secrets
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Generic, TypeVar

from goldrun.schemas.baselines import SpeedRatio
from goldrun.schemas.config.cases import Case
from goldrun.schemas.config.root import Config, ProfileConfig
from goldrun.schemas.looping import Moment
from goldrun.schemas.profiles import Count, OperatorProfile
from goldrun.schemas.records import Batch, Build, Goldens, InputSet, RawDumps, Speed, Timing

Record = TypeVar("Record")


@dataclass(frozen=True)
class Saved(Generic[Record]):
    """A record in a run's scratch space. Prefect searches every argument for results, and does not look in here."""

    path: Path

    @staticmethod
    def of(record: Record, folder: Path) -> "Saved[Record]":
        saved: Saved[Record] = Saved(folder / f"{secrets.token_hex(8)}.record")
        saved.write(record)
        return saved

    def write(self, record: Record) -> None:
        self.path.write_bytes(pickle.dumps(record))

    def read(self) -> Record:
        record: Record = pickle.loads(self.path.read_bytes())
        return record


@dataclass(frozen=True)
class SourceFile:
    """One of the user's Python modules, as it was when the run started."""

    module: str
    path: Path
    content: bytes


@dataclass(frozen=True)
class CasePlan:
    """A case whose files are fixed. The models in its config are the run's own copies."""

    case: Case
    store: Path
    run_id: str
    #: They are None if every input is seeded or constant, which the config alone fixes.
    inputs: InputSet | None = None
    labels: Path | None = None
    metric_code: tuple[SourceFile, ...] = ()
    #: These files are read where they lie. Each has the digest that it had when the run started.
    watched: dict[Path, str] = field(default_factory=dict)
    #: These cache entries hold the copies. Each says whether it was there already.
    copies: dict[Path, bool] = field(default_factory=dict)
    #: It covers all of the above, so that a resumed run can tell whether a result still holds.
    digest: str = ""
    #: Builds go here in place of the store's cache, if they are not worth keeping.
    build_cache: Path | None = None
    #: Branches and loops are opened as this sample runs them, in place of the dumped samples.
    followed: int | None = None
    #: This folder has the data of a task with a kind.
    task_folder: Path | None = None
    #: These are the samples of `app.calibration`, if the case has a use for them.
    calibration: InputSet | None = None
    #: These two are set for a single call of a model that runs step by step, which is examined as a case by itself.
    #: The first is its folder in the case's, and the second has the calls that a source is exported for.
    subfolder: str = ""
    examples: InputSet | None = None

    @property
    def config(self) -> Config:
        return self.case.config

    def varied(self, **sections: object) -> "CasePlan":
        """Returns the same case with other sections in its config."""
        return replace(self, case=replace(self.case, config=self.config.model_copy(update=sections)))


@dataclass(frozen=True)
class Lease:
    """It names a device that a flow of this process is holding."""

    id: str


@dataclass(frozen=True)
class Rival:
    """A second build, which is timed in turns with a trial's own."""

    plan: CasePlan
    build: Build


@dataclass(frozen=True)
class Trial:
    """What to do with one build on one device."""

    plan: CasePlan
    inputs: InputSet
    #: This folder receives the outputs, the dumps and the profile.
    folder: Path
    #: Without these settings, nothing is timed.
    timing: ProfileConfig | None = None
    operators: bool = False
    counters: bool = False
    dump: Batch | None = None
    rival: Rival | None = None
    #: A model that runs step by step is run as far as these moments, and what it is fed there is saved.
    capture: tuple[Moment, ...] = ()


@dataclass(frozen=True)
class Deployment:
    """A build that is ready on a device."""

    trial: Saved[Trial]
    build: Build
    lease: Lease
    hardware: dict[str, str]


@dataclass(frozen=True)
class Timed:
    """What the plain execution gave."""

    #: It has the precision that the runtime really computed in.
    build: Build
    speed: Speed
    timing: Saved[Timing]
    outputs: Saved[RawDumps]


@dataclass(frozen=True)
class Call:
    """What one part of a model was fed at one moment."""

    part: str
    moment: Moment
    #: It has this one sample.
    inputs: InputSet


@dataclass(frozen=True)
class Measured:
    """What a trial found. A part is None if it was not asked for, or if the trial broke off before it."""

    build: Build
    #: This is the trial's folder. It is set once the tensors are converted.
    folder: Path | None = None
    hardware: dict[str, str] = field(default_factory=dict)
    timed: Timed | None = None
    operators: Saved[OperatorProfile] | None = None
    counts: tuple[Count, ...] = ()
    #: These are the rival's latency over this build's, and this build's own in milliseconds.
    turns: tuple[SpeedRatio, float] | None = None
    #: These are the captured calls, in the trial's folder.
    calls: tuple[Call, ...] = ()
    device_notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Evidence:
    """What a case's dumps are compared and diagnosed with."""

    plan: CasePlan
    inputs: InputSet
    build: Build
    goldens: Goldens
