"""The records of a profile: where the time went, what the device could have done in it, and what was counted."""

from dataclasses import dataclass
from typing import Literal

PS_PER_S = 1e12


@dataclass(frozen=True)
class Origin:
    """What a runtime reveals about one of its operators, from which the model's own are found."""

    #: These further names may be, or begin with, those of the model's operators or tensors.
    names: tuple[str, ...] = ()
    #: The operator leaves these tensors in the runtime's graph.
    outputs: tuple[str, ...] = ()
    #: This is the size of the real numbers that it works on.
    element_bytes: int | None = None
    #: This is the size of the inputs and outputs that the runtime lists.
    listed_bytes: float | None = None


@dataclass(frozen=True)
class OperatorTime:
    """One operator's share of one inference."""

    name: str
    op_type: str
    time_ps: float
    count: float = 1
    shapes: str | None = None
    #: This and the next are estimates, for all `count` executions.
    flops: float | None = None
    bytes_accessed: float | None = None
    #: It stands for these operators of the model.
    operators: tuple[str, ...] = ()
    #: This says why a figure is unknown.
    note: str | None = None
    #: Without an origin, it stands only for an operator of exactly its name.
    origin: Origin | None = None
    #: This is the kind of core that ran it, on Ascend.
    core: str | None = None
    #: This is the path of the PyTorch module that its main operator lies in.
    module: str | None = None


@dataclass(frozen=True)
class Slice:
    """One execution of an operator."""

    name: str
    op_type: str
    start_ps: float
    time_ps: float


@dataclass(frozen=True)
class Peaks:
    """The most that a device can do at one precision."""

    flops_per_s: float | None = None
    bytes_per_s: float | None = None
    #: This says where they came from, such as `config` or `calibrated`.
    source: str | None = None
    #: This says why a peak is unknown.
    note: str | None = None


@dataclass(frozen=True)
class OperatorProfile:
    """One inference, averaged over the profiled ones."""

    total_ps: float
    #: They are in the order of execution.
    operators: tuple[OperatorTime, ...]
    #: These nodes ran on the CPU although another provider was asked for.
    cpu_fallback: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    #: This is the time in which no operator ran. By default, operators are taken not to overlap.
    idle_ps: float | None = None
    #: This is the last inference, if the runtime tells when operators start.
    timeline: tuple[Slice, ...] = ()
    peaks: Peaks = Peaks()


@dataclass(frozen=True)
class Count:
    """One event in one inference."""

    event: str
    value: float | None = None
    source: Literal["papi", "perf"] | None = None
    unit: str | None = None
    scope: Literal["all threads", "calling thread"] | None = None
    #: This is the calling thread's share of the process's CPU time, where only that thread was counted.
    thread_share: float | None = None
    #: It had a counter for this share of the time. Under 1 it was multiplexed, and the value is scaled up.
    running_share: float | None = None
    #: This is the count of the model's estimated operations, for an event that counts those.
    expected: float | None = None
    #: This says why the value is unknown, or how to read it.
    note: str | None = None
