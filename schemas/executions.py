"""The records that pass between a model, a runtime and the stages that drive them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from goldrun.schemas.config.root import ProfileConfig
from goldrun.schemas.dtypes import Precision
from goldrun.schemas.looping import Moment
from goldrun.schemas.profiles import OperatorProfile
from goldrun.schemas.quantisation import RecipeName, Scheme
from goldrun.schemas.records import Batch, Build, Entry, InputSet, ModelFacts, RawDumps, Timing

#: How a model's arithmetic is rewritten for an export. docs/extend-goldrun.md describes each.
Lowering = Literal[
    "source", "fp32", "fp16", "rounded-fp16", "rounded-bf16", "int8", "narrow-int8", "wide-int8", "symmetric-int8",
    "int4",
]  # fmt: skip


@dataclass(frozen=True)
class Form:
    """What a model is to be exported as."""

    lowering: Lowering = "source"
    #: The config declares this precision. The default is the model's own.
    precision: Precision | None = None
    format: str = "onnx"
    #: These operators, by name or pattern, stay in float32.
    keep_float: tuple[str, ...] = ()
    #: The ranges of int8 tensors are taken from these samples.
    calibration: InputSet | None = None
    timeout_s: float = 3600
    #: Functions, branches and loops become plain operators, so that their tensors can be dumped.
    unfolded: bool = False
    #: It is False where the precision is the model's own, because the config names none.
    is_precision_asked: bool = True
    #: The goldens come from this very model, so its tensors are dumped under their own meaning.
    is_reference: bool = True
    scheme: Scheme = field(default_factory=Scheme)


@dataclass(frozen=True)
class View:
    """How a case looks at a model's graph."""

    #: It lays the inputs out, so it is called only for a source, and for a model that has branches or loops.
    inputs: Callable[[], InputSet] | None = None
    #: A branch or a loop is opened if all these samples go through it in the same way.
    samples: Sequence[int] = ()
    #: This names the implementation that is right, by operator name, type or pattern.
    trust: Mapping[str, str] = field(default_factory=dict)
    timeout_s: float = 3600
    #: Loading and exporting a source may each take so long.
    build_timeout_s: float = 3600
    #: A source keeps its recordings and its export in this cache, also for a trial whose builds are not kept.
    lasting_cache: Path | None = None
    #: A source may run code that comes with its weights.
    trust_remote_code: bool = False
    #: It describes the export that a source is held against. That names the source's inputs and outputs.
    export: Callable[[], ModelFacts | None] = lambda: None
    #: A source is exported for these samples, if it is looked at on others.
    examples: Callable[[], InputSet] | None = None
    #: A source is opened as a decoder, which takes and returns its cache.
    generates: bool = False


@dataclass(frozen=True)
class Exported:
    """A model in the form that a runtime asked for. Its files are in the cache, and must not be changed."""

    path: Path
    #: These describe the source model.
    facts: ModelFacts
    #: A runtime that loads the file as it is returns this as its build.
    build: Build
    #: A toolchain that quantises by itself calibrates on these samples, if they are not the judged ones.
    calibration: InputSet | None = None

    def built_into(self, entry: Entry) -> Build:
        """Returns the build of a runtime that has converted the file into a cache entry."""
        return replace(self.build, folder=entry.folder, digest=entry.digest, cached=entry.cached)


@dataclass(frozen=True)
class Capabilities:
    """What a runtime can do. Code outside its folder asks this, and never which runtime it is."""

    #: Each precision that it offers maps to the export that it needs. A runtime without any takes no model.
    forms: Mapping[Precision, Lowering] = field(default_factory=dict)
    format: str = "onnx"
    #: It shows intermediate tensors by itself. Otherwise it is given a tapped export to build.
    own_dumps: bool = False
    #: It can be asked for some tensors only.
    selective_dumps: bool = True
    operator_times: bool = False
    #: Its timings come from an emulator.
    emulated_timing: bool = False
    #: This says what it computes on, in words, if that is not the CPU.
    accelerator: str | None = None
    #: Its program starts through the device's `launcher`.
    uses_launcher: bool = False
    #: Its timed loop runs in goldrun's runner, which can count events on its own thread.
    counts_in_process: bool = False
    #: These settings of the app make it rewrite the model less than it does now. The plainest comes last.
    plainer_settings: Sequence[Mapping[str, str]] = ()
    #: It quantises a float export by itself, and gives a tapped one the scales of the build that ships.
    keeps_scales: bool = False
    #: An int8 build's activations can have so many bits.
    activation_bits: tuple[int, ...] = (8,)
    #: It rounds to 16-bit activations, but computes with them in float32.
    emulates_wide_activations: bool = False
    #: An int8 build can follow these recipes.
    recipes: tuple[RecipeName, ...] = ("static",)


@dataclass(frozen=True)
class Time:
    """Asks for the plain execution: `warmup` and `runs` inferences on the first sample, and every sample's outputs."""

    inputs: InputSet
    settings: ProfileConfig


@dataclass(frozen=True)
class Profile:
    """Asks for the time of each operator, over `operator_runs` inferences."""

    inputs: InputSet
    settings: ProfileConfig


@dataclass(frozen=True)
class Dump:
    """Asks for the outputs of the batch's samples and, of a runtime with its own dumps, for the batch's tensors."""

    inputs: InputSet
    batch: Batch


Request = Time | Profile | Dump


@dataclass(frozen=True)
class Execution:
    """What a runtime found for one request. It gives its tensors either by position or by name."""

    timing: Timing | None = None
    #: Each sample has a .npy file for each output of the exported model, in that model's order.
    outputs: Mapping[int, Sequence[Path]] = field(default_factory=dict)
    #: These go by the source model's names.
    tensors: RawDumps = field(default_factory=lambda: RawDumps(()))
    operators: OperatorProfile | None = None


@dataclass(frozen=True)
class Stepped:
    """What came of running a model step by step."""

    #: Each output has one more leading axis, which is the steps. Where that is 1, it may hold only the last of many.
    outputs: RawDumps
    #: These are the files of each captured call's inputs, by the model's part and the moment.
    calls: Mapping[tuple[str, Moment], Mapping[str, Path]]
    timing: Timing


@dataclass(frozen=True)
class Turns:
    """Asks for two builds to be timed alternately."""

    inputs: InputSet
    rounds: int
    #: No further round starts after this long.
    seconds: float
    warmup: int


@dataclass(frozen=True)
class Round:
    #: This is the new build's latency over the old one's.
    ratio: float
    old_ms: float


@dataclass(frozen=True)
class Calibration:
    """How the runner measures the best rate that a runtime reaches."""

    #: These are the engine's module, and any that it imports.
    modules: tuple[str, ...]
    #: The engine is made with these.
    settings: Mapping[str, Any]
    #: The small models that it is given have this precision.
    precision: Precision
    #: Whether their int8 products must be signed with zero points of 0, and quantise their own weights.
    symmetric: bool = False
    #: This starts the runner's calibration. By default, that runs on the device's own Python.
    command: tuple[str, ...] = ()
