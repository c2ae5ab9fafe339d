"""The small records that stages hand to each other. Tensors stay in the files that these point at."""

from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from goldrun.schemas.answers import TaskSummary
from goldrun.schemas.baselines import HistoryCheck, Validation
from goldrun.schemas.config.cases import Case
from goldrun.schemas.diagnoses import Culprit, Diagnosis
from goldrun.schemas.dtypes import FINEST_FIRST, Precision
from goldrun.schemas.errors import EXIT_INFRASTRUCTURE, EXIT_PASSED, worst_exit_code
from goldrun.schemas.graphs import Review
from goldrun.schemas.looping import Course, LanguageScores, StepTiming
from goldrun.schemas.outcomes import Checked, Status, Waiver
from goldrun.schemas.profiles import Count, OperatorProfile
from goldrun.schemas.quantisation import Scheme
from goldrun.schemas.tensors import RawTensor, TensorSpec


@dataclass(frozen=True)
class Entry:
    """A folder in the cache."""

    folder: Path
    #: The digest covers what the folder holds.
    digest: str
    #: The folder was there already.
    cached: bool


@dataclass(frozen=True)
class Operator:
    name: str
    op_type: str
    #: These three say where in a PyTorch source it comes from, as those of a Node do.
    module: str | None = field(default=None, compare=False)
    module_type: str | None = field(default=None, compare=False)
    line: str | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Narrowing:
    """What, on the way to one tensor, is narrower than float32."""

    #: This is the coarsest precision of any weight or result.
    stored: Precision = "fp32"
    #: This is the coarsest floating-point precision that is computed in.
    floats: Precision = "fp32"
    #: Some activation is rounded to integers, or meets quantised weights in a product.
    is_quantised: bool = False


@dataclass(frozen=True)
class ModelFacts:
    """What is known of a model without running it."""

    path: Path
    #: The digest covers the external weight files too.
    digest: str
    external_files: tuple[str, ...]
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    #: This maps every computed tensor to its producer, in the order of execution.
    tensors: dict[str, Operator]
    precision: Precision
    #: These tensors lie inside If, Loop and Scan, where no runtime dumps them.
    nested: dict[str, Operator] = field(default_factory=dict)
    #: This maps each tensor that only a Relu or Clip reads to that operator's result.
    activations: dict[str, str] = field(default_factory=dict)
    random_operators: tuple[str, ...] = ()
    #: It has functions, branches or loops, so its tensors are dumped from an unfolded export.
    has_inner_graphs: bool = False
    #: A tensor that is absent here comes from float32 alone.
    narrowing: dict[str, Narrowing] = field(default_factory=dict)
    #: This maps the paths of PyTorch modules to their classes, including those with no operator of their own.
    module_types: dict[str, str] = field(default_factory=dict)
    #: A source returns these besides its `outputs`, but the export that it is held against does not.
    unmatched_outputs: tuple[str, ...] = ()
    #: The model's file holds these texts about itself, such as its characters.
    metadata: dict[str, str] = field(default_factory=dict)

    @property
    def operators(self) -> dict[str, Operator]:
        """Maps every tensor to its producer, at any depth."""
        return self.tensors | self.nested


@dataclass(frozen=True)
class InputSet:
    """A folder of tensors: `<sample>/<input>.npy`, with a manifest."""

    folder: Path
    digest: str
    sample_names: tuple[str, ...]
    #: These inputs were seeded.
    synthetic: tuple[str, ...]

    @property
    def samples(self) -> int:
        return len(self.sample_names)

    def first(self, count: int) -> tuple[int, ...]:
        """Returns the indices of the first `count` samples, or of all if there are fewer."""
        return tuple(range(min(count, self.samples)))


@dataclass(frozen=True)
class Build:
    """A folder with everything that the device needs to run the app."""

    folder: Path
    digest: str
    cached: bool
    #: The config declares this precision.
    precision: Precision
    #: The build really computes in this precision.
    effective_precision: Precision
    #: The rounding is forced on hardware that computes more widely.
    emulated: bool = False
    model_digest: str | None = None
    notes: tuple[str, ...] = ()
    #: This holds the inputs in the form that the app reads, where that is not the InputSet's own.
    inputs_folder: Path | None = None
    #: This precision's default gate applies, if the runtime did not compute as declared.
    gated_as: Precision | None = None
    #: It is set only for int8 weights that are known to have a scale for each channel.
    weight_bits: int | None = None
    #: This file says where each of the source's tensors is in the export that this was built from.
    recipe: Path | None = None
    #: It is False where the precision is the model's own, because the config names none.
    is_precision_asked: bool = True
    #: This is the size of its files, without those that goldrun adds.
    size_bytes: int | None = None
    #: This file has what the converter printed.
    log: Path | None = None
    #: This says why each of these tensors is missing from a tapped build.
    untapped: dict[str, str] = field(default_factory=dict)
    #: The hardware approximates these types of operator. Each may have this relative error, and be no culprit.
    approximated: dict[str, float] = field(default_factory=dict)
    #: It is set if the build was quantised from a float model by the config's settings.
    scheme: Scheme | None = None
    #: The runtime is given these options when it loads the build, and may compute otherwise without them.
    load_options: dict[str, str] = field(default_factory=dict)
    #: These are the builds of the model's further parts, such as its encoder. Each lies in a folder of this one.
    parts: dict[str, "Build"] = field(default_factory=dict)

    @property
    def gate_precision(self) -> Precision:
        return self.gated_as or self.precision

    def computed_in(self, precision: Precision | None) -> "Build":
        """Returns the build with the precision that the runtime chose. It loosens no limit that was asked for."""
        if precision is None or precision == self.effective_precision:
            return self
        is_coarser = FINEST_FIRST.index(precision) > FINEST_FIRST.index(self.precision)
        if is_coarser and self.is_precision_asked:
            note = f"The runtime computed in {precision}, and is gated as the {self.precision} that was asked for."
            return replace(self, effective_precision=precision, notes=(*self.notes, note))
        advice = f" Set app.precision to hold it to {self.precision}." if is_coarser else ""
        note = f"The runtime computed in {precision}, not {self.precision}, and is gated as {precision}.{advice}"
        return replace(self, effective_precision=precision, gated_as=precision, notes=(*self.notes, note))


@dataclass(frozen=True)
class Batch:
    """What one dumping execution covers."""

    samples: tuple[int, ...]
    #: None stands for every tensor.
    tensors: tuple[str, ...] | None = None


#: A tensor that is absent for this reason is no part of the build's work, so it does not count against the coverage.
FOLDED_AWAY = "no input's values affect it, so converters fold it away"


@dataclass(frozen=True)
class RawDumps:
    """Tensors as an execution left them on the host."""

    tensors: tuple[RawTensor, ...]
    #: This says why each of these tensors is absent.
    skipped: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Conditions:
    """The device's hottest sensor and fastest processor clock around a timing."""

    temperature_before_c: float | None = None
    temperature_after_c: float | None = None
    clock_before_mhz: float | None = None
    clock_after_mhz: float | None = None
    #: It is None where the device shows no sign either way.
    throttled: bool | None = None
    #: Only a phone has these. The status is the worse of those before and after.
    battery_percent: float | None = None
    charging: bool | None = None
    thermal_status: str | None = None


@dataclass(frozen=True)
class Timing:
    """What the uninstrumented execution measured."""

    warmup_ms: tuple[float, ...]
    latency_ms: tuple[float, ...]
    load_ms: float | None = None
    peak_memory_mb: float | None = None
    #: These are the runtime and its version, the provider and so on, as seen on the device.
    runtime: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    #: This is what the runtime really computed in, where that is its own choice.
    precision: Precision | None = None
    #: Each latency is a whole process's, start-up and files included.
    whole_process: bool = False
    #: The device is an emulator.
    emulated: bool = False
    conditions: Conditions = Conditions()
    #: It is set for a model that runs step by step. Each latency is then a step's, and for a decoder a later token's.
    steps: StepTiming | None = None


@dataclass(frozen=True)
class Speed:
    """A Timing in the figures that gates and reports use."""

    latency_p50_ms: float
    latency_p95_ms: float
    latency_p99_ms: float
    first_inference_ms: float
    load_ms: float | None
    peak_memory_mb: float | None
    #: These three are known for a decoder, and the last for a stream.
    first_token_ms: float | None = None
    tokens_per_s: float | None = None
    prefill_tokens_per_s: float | None = None
    real_time_factor: float | None = None


@dataclass(frozen=True)
class Goldens:
    """A folder of right values."""

    folder: Path
    digest: str
    cached: bool = False
    model_digest: str | None = None
    notes: tuple[str, ...] = ()
    #: This says which goldens are outputs, if their maker told.
    outputs: tuple[str, ...] | None = None
    #: This says why there are no goldens. The case still runs, so that its tensors can be approved.
    problem: str | None = None
    #: This is what a second implementation says of goldens that come from a model.
    review: Review = field(default_factory=Review)
    #: It has a folder for each of the review's disputes, with the first sample's outputs if the second is right.
    review_folder: Path | None = None


@dataclass(frozen=True)
class Score:
    """A task metric for the device's outputs, and for the goldens."""

    actual: float
    golden: float
    #: These are the half-widths of the 95% confidence intervals of `actual`, and of its difference from `golden`.
    margin: float | None = field(default=None, compare=False)
    change_margin: float | None = field(default=None, compare=False)

    @property
    def interval(self) -> tuple[float, float] | None:
        """It stops at 0 and at 1, unless the figure itself is past those."""
        if self.margin is None:
            return None
        low, high = self.actual - self.margin, self.actual + self.margin
        return low if self.actual < 0 else max(low, 0), high if self.actual > 1 else min(high, 1)

    @property
    def change_interval(self) -> tuple[float, float] | None:
        """This is the interval of `actual` less `golden`. It stops where `interval` would."""
        if self.change_margin is None:
            return None
        low, high = Score(self.actual, self.golden, self.change_margin).interval or (0, 0)
        return low - self.golden, high - self.golden


@dataclass(frozen=True)
class Verdict(Checked):
    """What the gates made of a case."""

    #: This is the largest relative Euclidean distance of any output on any sample.
    output_distance: float | None
    coverage: float
    #: This is the largest such distance between the dumping execution's outputs and the timed one's.
    dump_distance: float | None
    dump_agrees: bool | None
    #: These are top1, top5 and top1_agreement, where they apply.
    accuracy: dict[str, Score]
    metrics: dict[str, Score]
    kernel: str
    notes: tuple[str, ...]
    #: This is the largest error of any floating-point output, in ULPs.
    output_ulps: float | None = None
    #: These are the first samples on which an output failed.
    failing_samples: tuple[int, ...] = ()
    #: A gate on tensors or task metrics failed, not just one on speed or coverage.
    inaccurate: bool = False
    #: Every output was there, in its golden's shape.
    outputs_usable: bool = True
    #: Each phrase names something that the verdict does not vouch for.
    not_checked: tuple[str, ...] = ()
    #: It is set if the config gives the task a kind.
    task: TaskSummary | None = None
    #: These two are set for a model that runs step by step, the second for a decoder only.
    course: Course | None = None
    language: LanguageScores | None = None


@dataclass(frozen=True)
class CaseResult:
    """A case's durable result. Stages that did not finish leave their part None."""

    case_id: str
    label: str
    name: str
    device: str
    params: dict[str, Any]
    started_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    duration_s: float = 0
    status: Status = "error"
    reason: str | None = None
    exit_code: int = EXIT_INFRASTRUCTURE
    inputs: InputSet | None = None
    build: Build | None = None
    goldens: Goldens | None = None
    hardware: dict[str, str] = field(default_factory=dict)
    timing: Timing | None = None
    speed: Speed | None = None
    operators: OperatorProfile | None = None
    #: These are the profiles of what runs only in the first step: the `encoder` and the `prefill`.
    first_operators: dict[str, OperatorProfile] = field(default_factory=dict)
    #: A decoder's later step moves its bytes at this share of the device's peak bandwidth.
    bandwidth_share: float | None = None
    counts: tuple[Count, ...] = ()
    verdict: Verdict | None = None
    diagnosis: Diagnosis | None = None
    standing: HistoryCheck | None = None
    #: This is the old model's digest, in a validation.
    baseline_digest: str | None = None
    validation: Validation | None = None
    waiver: Waiver | None = None
    #: These tell what happened to the device, such as a link that was lost and found again.
    device_notes: tuple[str, ...] = ()
    waiver_remarks: tuple[str, ...] = ()
    #: These are the ids of the checks that failed.
    failed_checks: tuple[str, ...] = ()
    #: It covers the model, inputs, labels and metric code that the case was run on.
    plan_digest: str | None = None
    #: It is no part of the case's history.
    experiment: bool = False
    #: These tell how the model differs from that of the night before.
    changes: tuple[str, ...] = ()

    @classmethod
    def begin(cls, case: Case, reason: str | None = None) -> "CaseResult":
        """Starts a result that counts as an error, for this reason, until its checks are decided."""
        config = case.config
        keys = case.id, case.label, config.name, case.device, case.params
        return cls(*keys, reason=reason, experiment=bool(config.history.experiment))

    @property
    def is_waived(self) -> bool:
        return self.status == "failed" and self.exit_code == EXIT_PASSED

    @property
    def culprits(self) -> tuple[Culprit, ...]:
        return self.diagnosis.culprits if self.diagnosis else ()

    @property
    def not_checked(self) -> tuple[str, ...]:
        return self.verdict.not_checked if self.verdict else ()

    @property
    def notes(self) -> list[str]:
        """Lists what a reader should know before trusting the figures."""
        notes = []
        if self.inputs and self.inputs.synthetic:
            names = ", ".join(self.inputs.synthetic)
            notes.append(f"Inputs were synthetic ({names}): real data may behave differently.")
        if self.verdict and self.verdict.course:
            notes.append(self.verdict.course.sentence)
        for part in (self.build, self.goldens, self.timing, self.operators, self.verdict, self.diagnosis):
            notes += part.notes if part else ()
        for later in (self.standing, self.validation):
            notes += later.notes if later else ()
        notes += self.waiver_remarks
        if self.experiment:
            notes.append("This run is an experiment, so it stays out of the history and of later runs' baseline.")
        if self.diagnosis and self.diagnosis.problem:
            notes.append(self.diagnosis.problem)
        return [*notes, *self.changes, *self.device_notes]


@dataclass(frozen=True)
class RunResult:
    """A published run."""

    run_id: str
    #: This folder holds its Parquet tables.
    report: Path
    #: This folder holds its outputs, dumps and logs.
    artifacts: Path
    cases: tuple[CaseResult, ...]
    #: This says why its report did not reach the config's `publish`.
    problem: str | None = None

    @property
    def exit_code(self) -> int:
        """Returns the status that `goldrun run` exits with. A failed gate wins over an error."""
        codes = {case.exit_code for case in self.cases} | {EXIT_INFRASTRUCTURE if self.problem else EXIT_PASSED}
        return worst_exit_code(codes)

    @property
    def passed(self) -> bool:
        return self.exit_code == EXIT_PASSED
