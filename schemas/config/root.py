"""The config's top level, and its smaller sections."""

import re
from abc import abstractmethod
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from goldrun.schemas.answers import FIGURES
from goldrun.schemas.config.apps import (
    MatlabAppConfig,
    ModelChoice,
    NativeAppConfig,
    OnnxAppConfig,
    TfliteAppConfig,
    TorchAppConfig,
    TorchSource,
)
from goldrun.schemas.config.ascend import AscendAppConfig
from goldrun.schemas.config.devices import AnyDevice, DeviceConfig
from goldrun.schemas.config.fields import (
    BY_KIND,
    ONE_OR_MORE,
    Command,
    LocalPath,
    NonNegative,
    Seconds,
    Section,
    Source,
    mistake,
    one_of,
)
from goldrun.schemas.config.formats import TensorFormat
from goldrun.schemas.config.gates import LANGUAGE_GATES, TOKEN_SPEED_GATES, Gates, Limits
from goldrun.schemas.config.inputs import InputConfig as InputConfig
from goldrun.schemas.config.inputs import from_shorthand
from goldrun.schemas.config.looping import GenerateConfig, LoopConfig
from goldrun.schemas.config.plugins import APPS, AS_ITSELF, MODELS, open_to
from goldrun.schemas.config.task import TaskConfig as TaskConfig
from goldrun.schemas.config.unattended import (
    BisectConfig,
    Executor,
    ExecutorField,
    GcConfig,
    Heartbeat,
    HistoryConfig,
    Notify,
    PublishField,
    ScheduleField,
    ValidationConfig,
    Waiver,
)
from goldrun.schemas.errors import suggest
from goldrun.schemas.quantisation import RecipeName

MAX_SAMPLES = 1_000_000
DEFAULT_DEVICE = "host"
DEFAULT_DEVICES = {DEFAULT_DEVICE: {"kind": "local"}}
#: These are the same for every case of a run.
WHOLE_RUN_KEYS = (
    *("sweep", "exclude", "waivers", "schedule", "executor"),
    *("publish", "notify", "heartbeat", "gc", "bisect"),
)

Implementation = Literal["onnxruntime", "onnx.reference"]
CounterTool = Literal["auto", "papi", "perf"]

_BuiltInApp = OnnxAppConfig | TorchAppConfig | TfliteAppConfig | NativeAppConfig | MatlabAppConfig | AscendAppConfig
AnyApp = Annotated[_BuiltInApp, Field(discriminator="kind"), open_to([MODELS, APPS], _BuiltInApp), BY_KIND, AS_ITSELF]


class ModelGolden(Section):
    """Goldens from a model, which can also be replayed for a diagnosis."""

    @abstractmethod
    def chosen_model(self) -> ModelChoice | None:
        """Returns None if that is the app's own."""


class ReferenceGolden(ModelGolden):
    """Goldens from the app's model or another ONNX one, run on the host at full precision with optimisation off."""

    kind: Literal["reference"]
    model: Source | None = None
    """The default is the app's own model."""
    encoder: Source | None = None
    """The original of `generate.encoder`. The default is that one itself."""
    prefill: Source | None = None
    """The original of `generate.prefill`. The default is that one itself."""
    trust: dict[str, Annotated[Implementation, one_of(Implementation, {"ort": "onnxruntime"})]] = {}
    """Settles a dispute: `onnxruntime` or `onnx.reference`, by an operator's name, type or pattern."""

    def chosen_model(self) -> ModelChoice | None:
        return ModelChoice("onnx", self.model) if self.model else None


class TorchGolden(ModelGolden):
    """Goldens from eager PyTorch, which hold an export against its source."""

    kind: Literal["torch"]
    model: TorchSource
    """The source, in any form that a `torch` app takes."""
    trust_remote_code: bool = False
    """A Transformers model may run the code in its own repository."""

    def chosen_model(self) -> ModelChoice:
        return ModelChoice(self.kind, self.model, trust_remote_code=self.trust_remote_code)


class DirectoryGolden(Section):
    """Goldens from files named after their tensors."""

    kind: Literal["directory"]
    path: LocalPath
    """The folder."""
    tensors: dict[str, TensorFormat] = {}
    """How to read files that do not describe themselves, by tensor name or pattern."""


class CommandGolden(Section):
    """Goldens from a reference program, which runs on the host and reads and writes files as a native app does."""

    kind: Literal["command"]
    run: Command
    """The command. `{python}` is the Python that runs goldrun."""
    depends_on: Annotated[list[LocalPath], ONE_OR_MORE] = []
    """Files and folders whose change makes new goldens, besides those among its arguments."""
    cwd: LocalPath = Field(default=".", validate_default=True)
    """Where it runs. The default is the config's folder."""
    timeout_s: Seconds = 3600
    """Time limit for each sample."""
    tensors: dict[str, TensorFormat] = {}
    """How to read files that do not describe themselves, by tensor name or pattern."""


class ApprovedGolden(Section):
    """Goldens that `goldrun approve` stored."""

    kind: Literal["approved"]
    case: str | None = None
    """The id of the case whose tensors judge this one. The default is its own."""
    run: str | None = None
    """The run that was approved. The default is the latest approval for these inputs."""


def _reference_by_default(golden: Any) -> Any:
    if isinstance(golden, dict) and "kind" not in golden:
        return {"kind": "directory" if "path" in golden else "command" if "run" in golden else "reference", **golden}
    return golden


AnyGolden = Annotated[
    ReferenceGolden | TorchGolden | DirectoryGolden | CommandGolden | ApprovedGolden,
    Field(discriminator="kind"),
    BY_KIND,
    BeforeValidator(_reference_by_default),
]


def _event_names(events: list[str]) -> list[str]:
    """Presets are in capitals, however they were typed."""
    names = []
    for event in map(str.strip, events):
        if not re.fullmatch(r"\w[\w.:=/,+-]*", event, re.ASCII) or ("," in event and "/" not in event):
            raise mistake(f"{event!r} is not the name of one event. Write a list, as [PAPI_SP_OPS, page-faults].")
        names.append(event.upper() if event.upper().startswith("PAPI_") else event)
    return list(dict.fromkeys(names))


class ProfileConfig(Section):
    """How the app is measured."""

    warmup: Annotated[int, Field(ge=0, le=1_000_000)] = 5
    """Inferences before the timed ones."""
    runs: Annotated[int, Field(ge=1, le=1_000_000)] = 30
    """Timed inferences, all on the first sample."""
    operator_runs: Annotated[int, Field(ge=0, le=1000)] = 5
    """Inferences under the operator profiler; 0 leaves that execution out."""
    dump_samples: NonNegativeInt = 1
    """Samples whose intermediate tensors are dumped; 0 leaves that execution out."""
    dump_budget_mb: PositiveFloat = 2048
    """Dumps that are larger together are taken in batches, and are not kept."""
    counters: Annotated[list[str], Field(max_length=64), ONE_OR_MORE, AfterValidator(_event_names)] = []
    """Events to count: PAPI presets such as `PAPI_SP_OPS`, PAPI's native events, or perf's."""
    counter_tool: Annotated[CounterTool, one_of(CounterTool)] = "auto"
    """`papi` or `perf` uses only that one."""
    calibrate: bool = True
    """Measure the peaks that the device's `peaks` leaves out."""
    timeout_s: Seconds = 600
    """Time limit for each execution."""


class DiagnoseConfig(Section):
    """How the operators at fault are found. It needs goldens from a model."""

    enabled: bool = True
    """False leaves the stage out."""
    fail_on_culprit: bool = False
    """A culprit fails the case even if the outputs pass."""
    search: bool = False
    """For a case that fails below fp32, look for a recipe and operators to keep in float32 with which it passes."""
    search_runs: Annotated[int, Field(ge=1, le=1000)] = 24
    """How many builds that search may try."""
    search_s: Seconds = 1800
    """After so long, the search starts nothing more, and gives its best so far."""
    search_margin: Annotated[float, Field(ge=1, le=4)] = 1.5
    """The search wants a build whose errors could grow by this factor, or more if samples differ widely."""
    search_recipes: Annotated[list[Annotated[RecipeName, one_of(RecipeName)]], ONE_OR_MORE] = list(get_args(RecipeName))
    """The recipes that it may try besides the case's own settings. The default is all."""
    ranking_s: NonNegative = 120
    """After so long, no more operators are ranked by their effect; 0 leaves the ranking out."""
    memory_mb: PositiveInt = 256
    """For the tensors and weights that are kept between pieces."""


def _filled_in(size: object) -> object:
    if size is None:
        raise mistake("has no size yet. Write one after the colon.")
    return size


def _already_merged(bases: list[str]) -> list[str]:
    if bases:
        raise mistake("cannot be set or swept. Write it in the config's file.")
    return bases


class Config(Section):
    """A whole config."""

    name: Annotated[str, Field(min_length=1)]
    """The name that reports carry."""
    extends: Annotated[list[str], ONE_OR_MORE, AfterValidator(_already_merged)] = []
    """Files whose keys the config inherits, all but `name`. Later ones win, and the config's own keys win over all."""
    app: AnyApp
    """What is built and run."""
    dims: dict[str, Annotated[PositiveInt, BeforeValidator(_filled_in)]] = {}
    """Sizes for the names in shapes and for the model's own open dimensions."""
    inputs: dict[str, Annotated[InputConfig, BeforeValidator(from_shorthand)]] = {}
    """Inputs by name, each with these keys or as `float32 [N, 1]`. Those of a model that are left out are seeded."""
    samples: Annotated[int, Field(ge=1, le=MAX_SAMPLES)] | None = None
    """How many samples to use. The default is all that the files hold, or one."""
    seed: NonNegativeInt = 0
    """The seed of seeded inputs."""
    loop: LoopConfig | None = None
    """Feeds outputs back to inputs, step after step."""
    generate: GenerateConfig | None = None
    """Makes text with a decoder, token after token."""
    devices: Annotated[dict[str, AnyDevice], Field(min_length=1)] = Field(
        default=DEFAULT_DEVICES, validate_default=True
    )
    """Devices by name. The default is one `local` device named `host`."""
    golden: AnyGolden = ReferenceGolden(kind="reference")
    """Where the right values come from."""
    profile: ProfileConfig = ProfileConfig()
    """How the app is measured."""
    task: TaskConfig = Field(default={}, validate_default=True)
    """What the outputs mean, and metrics over all samples."""
    diagnose: DiagnoseConfig = DiagnoseConfig()
    """How the operators at fault are found."""
    gates: Gates = Gates()
    """What a case must meet to pass."""
    sweep: dict[str, list[Any]] = {}
    """Values to try for any other keys. Every combination on every device is a case."""
    exclude: list[Annotated[dict[str, Any], Field(min_length=1)]] = []
    """Cases to leave out: each entry has `device` and swept keys, with a value or a list of them."""
    waivers: list[Waiver] = []
    """Known failures."""
    history: HistoryConfig = HistoryConfig()
    """How a case is held against its earlier runs."""
    validation: ValidationConfig = Field(default={}, validate_default=True)
    """How a changed model is held against the one that it replaces."""
    bisect: BisectConfig = BisectConfig()
    """How the commit or release that broke a case is found."""
    schedule: ScheduleField | None = None
    """When `goldrun serve` runs the config. A cron line alone will do."""
    executor: ExecutorField = Executor()
    """What runs the cases. A kind alone will do."""
    publish: PublishField | None = None
    """A further place for reports. An address or a path alone will do."""
    notify: Notify | None = None
    """Where a run's summary is posted."""
    heartbeat: Heartbeat | None = None
    """An outside monitor that `goldrun serve` calls for as long as it works."""
    gc: GcConfig | None = None
    """Lets `goldrun serve` free space. Without it, everything stays."""

    @property
    def device(self) -> DeviceConfig:
        """This is a case's one device."""
        return next(iter(self.devices.values()))

    @property
    def is_held_against_history(self) -> bool:
        wanted = self.schedule is not None if self.history.gate is None else self.history.gate
        return wanted and self.validation.baseline is None

    @property
    def runs_in_steps(self) -> bool:
        return self.loop is not None or self.generate is not None

    @property
    def falling_metrics(self) -> set[str]:
        """These are the task metrics where lower is better."""
        return self.gates.falling_metrics | {name for name in self.task.figures if FIGURES[name].is_error}

    @model_validator(mode="after")
    def _suits_the_app(self) -> Self:
        app, golden = self.app, self.golden
        if isinstance(golden, ReferenceGolden) and not (golden.model or app.gives_goldens()):
            raise mistake(
                f"a {app.kind} app has no model to take goldens from. Give a model, a path or a run.", "golden"
            )
        if self.validation.baseline and not app.chosen_model():
            problem = f"is a model, so it needs an onnx app or another that has one, and this one is {app.kind}."
            raise mistake(problem, "validation", "baseline")
        for name in (name for name, each in self.inputs.items() if each.location == "gpu"):
            if refusal := app.refusal_of_gpu_inputs():
                raise mistake(refusal, "inputs", name, "location")
        return self

    @model_validator(mode="after")
    def _suits_its_steps(self) -> Self:
        section = "generate" if self.generate else "loop"
        if self.runs_in_steps and not self.app.chosen_model():
            raise mistake(f"needs an app with a model, such as onnx or torch, and this is {self.app.kind}.", section)
        if self.runs_in_steps and self.diagnose.search:
            raise mistake(f"does not work with `{section}`. Sweep app.recipe instead.", "diagnose", "search")
        for name, each in self.inputs.items():
            if each.context_s is not None and not (self.loop and name in self.loop.over):
                raise mistake("applies only to an input in loop.over.", "inputs", name, "context_s")
        if self.gates.real_time_factor is not None and (self.generate or not self.loop):
            raise mistake("applies only to a `loop` over a stream.", "gates", "real_time_factor")
        return self._suits_a_decoder() if self.generate else self._needs_no_decoder()

    def _suits_a_decoder(self) -> Self:
        if not isinstance(self.golden, ModelGolden):
            raise mistake("must be a model, since `generate` follows that one's tokens.", "golden")
        if self.task.kind not in (None, "language", "transcription"):
            raise mistake("is `language` or `transcription` with `generate`.", "task", "kind")
        if self.task.labels and self.task.kind != "transcription":
            raise mistake("needs `kind: transcription` with `generate`.", "task", "labels")
        for key in ("over", "steps", "step_ms"):
            if self.loop and getattr(self.loop, key):
                raise mistake("does not apply with `generate`, which takes only loop.state.", "loop", key)
        for key in (key for key in (*Limits.model_fields, "tensors") if getattr(self.gates, key) not in (None, {})):
            if key in self.gates.model_fields_set:
                raise mistake("decides nothing with `generate`. Gate mean_kl or token_agreement.", "gates", key)
        return self

    def _needs_no_decoder(self) -> Self:
        for gate in (*LANGUAGE_GATES, *TOKEN_SPEED_GATES):
            if getattr(self.gates, gate) is not None:
                advice = " For a classifier, write gates.metrics.mean_kl: {max: ...}." if gate == "mean_kl" else ""
                raise mistake(f"applies only with `generate`.{advice}", "gates", gate)
        if self.task.kind == "language":
            raise mistake("needs a `generate` section with the prompts.", "task", "kind")
        for part in ("encoder", "prefill"):
            if getattr(self.golden, part, None):
                raise mistake("applies only with `generate`.", "golden", part)
        return self

    @model_validator(mode="after")
    def _gates_can_be_checked(self) -> Self:
        for key in ("fail_on_culprit", "search"):
            if getattr(self.diagnose, key) and not (self.diagnose.enabled and isinstance(self.golden, ModelGolden)):
                raise mistake("needs a diagnosis, and that needs goldens from a model.", "diagnose", key)
        for gate in ("top1", "top5", "top5_drop"):
            if getattr(self.gates, gate) is not None and self.task.labels is None:
                raise mistake("this gate needs the right answers. Set task.labels.", "gates", gate)
        for name, limits in self.gates.metrics.items():
            if name in self.task.figures and (problem := self.task.refusal_of(name, limits)):
                raise mistake(problem, "gates", "metrics", name)
            if name not in (known := [*self.task.metrics, *self.task.figures]):
                owner = f"a {self.task.kind} task has no" if self.task.kind else "task.metrics has no"
                raise mistake(f"{owner} such metric. {suggest(name, known)}", "gates", "metrics", name)
        for gate in ("top1", "top5", "top1_drop", "top5_drop", "top1_agreement"):
            if getattr(self.gates, gate) is not None and self.task.kind not in (None, "classification"):
                raise mistake(f"is for classification. Gate {self.task.kind} under gates.metrics.", "gates", gate)
        return self
