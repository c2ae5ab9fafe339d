"""Turns a case's config into its models, its app and the plan of its inputs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from goldrun.data.calibration import plan_calibration
from goldrun.data.model_defaults import with_model_defaults
from goldrun.data.plan import InputPlan, plan_inputs
from goldrun.data.prepare import prepare_inputs
from goldrun.data.task_data import TaskFiles, gather_task
from goldrun.models.export_check import ExportCheck, check_export
from goldrun.models.network import Network
from goldrun.runtimes.app import CaseApp
from goldrun.runtimes.kinds import open_runtime
from goldrun.runtimes.paired import PairedApp
from goldrun.schemas.config.apps import ModelChoice
from goldrun.schemas.config.cases import Case
from goldrun.schemas.config.document import Key
from goldrun.schemas.config.fields import Export
from goldrun.schemas.config.plugins import MODELS, RUNTIMES, class_of
from goldrun.schemas.config.root import ModelGolden, ReferenceGolden
from goldrun.schemas.executions import View
from goldrun.schemas.interfaces import Model, SourceModel
from goldrun.schemas.plans import CasePlan
from goldrun.schemas.records import InputSet, ModelFacts
from goldrun.store.cache import Cache
from goldrun.store.layout import Store

BASELINE_KEY = ("validation", "baseline")


def baseline_case(case: Case) -> Case:
    """Returns the same case with the old model, which is its own reference."""
    config = case.config
    changes = {
        "app": config.app.model_copy(update={"model": config.validation.baseline}),
        "golden": ReferenceGolden(kind="reference"),
        "profile": config.profile.model_copy(update={"dump_samples": 0, "calibrate": False}),
    }
    return Case(case.device, case.params, config.model_copy(update=changes))


class NamedModel(NamedTuple):
    """A model, with the place in the config that names it."""

    section: str
    key: str
    source: object
    model: Model


class CaseContext:
    """Each property is worked out on first use, which may download, export or hash a model."""

    def __init__(
        self,
        case: Case,
        store: Store,
        build_cache: Path | None = None,
        key: Key = ("app", "model"),
        *,
        inputs: InputSet | None = None,
        calibration: InputSet | None = None,
        followed: int | None = None,
        examples: InputSet | None = None,
    ) -> None:
        """`key` is where the config names the app's model, for messages.

        `inputs` and `calibration` are the samples that the run has fixed. A model's branches and loops are opened as
        the dumped samples run them, or as the `followed` one does. A source is exported for the `examples`, if any.
        """
        self.case, self.config, self.store, self._inputs = case, case.config, store, inputs
        self.build_cache, self.key, self._examples = build_cache, key, examples
        self._cache = Cache(build_cache) if build_cache else store.cache
        self._followed = range(max(self.config.profile.dump_samples, 1)) if followed is None else (followed,)
        self._calibration = calibration
        self._other_networks: dict[str, Network] = {}
        self._export_checks: dict[int, ExportCheck] = {}
        #: These keep measurements that each batch and each further trial would repeat.
        self.reach_of_steps: dict[str, float] = {}
        self.sizes_of_terms: dict[tuple[str, int], float] = {}

    @cached_property
    def inputs(self) -> InputSet:
        return self._inputs or prepare_inputs(self.input_plan, self.config.seed, self.store.cache)

    @cached_property
    def calibration_plan(self) -> InputPlan | None:
        return plan_calibration(self.config, self.input_plan, self.store.cache)

    @cached_property
    def calibration(self) -> InputSet | None:
        """The samples that the build calibrates on, unless it takes the judged ones or none. Seeded ones differ too."""
        if self._calibration or not (self.config.app.calibration_inputs({}) and self.app.calibrates):
            return self._calibration
        assert self.calibration_plan
        return prepare_inputs(self.calibration_plan, self.config.seed + 1, self.store.cache)

    def _view(self, samples: Sequence[int], choice: ModelChoice | None = None) -> View:
        config, golden = self.config, self.config.golden
        trust = golden.trust if isinstance(golden, ReferenceGolden) else {}
        view = View(lambda: self.inputs, samples, trust, config.profile.timeout_s, config.app.build_timeout_s)
        is_trusted = bool(choice and choice.trust_remote_code)
        view = replace(view, examples=lambda: self._examples or self.inputs)
        return replace(view, lasting_cache=self.store.cache.root, trust_remote_code=is_trusted)

    def _reference_view(self, samples: Sequence[int]) -> View:
        """A reference that is not the app's own model is held against that."""
        if not (choice := self._golden_choice):
            return self._view(samples, self.config.app.chosen_model())
        return replace(self._view(samples, choice), export=lambda: self.model.describe() if self.model else None)

    def _open(self, choice: ModelChoice, key: Key, view: View) -> Model:
        model: Model = class_of(MODELS, choice.kind)(choice.source, key, self._cache)
        return model.viewed(view)

    @cached_property
    def named_model(self) -> Model | None:
        """The model that the app's config names."""
        choice = self.config.app.chosen_model()
        return self._open(choice, self.key, self._view(self._followed, choice)) if choice else None

    @cached_property
    def model(self) -> Model | None:
        """The model that the app's runtime is given: the one that it names, or the export of that."""
        if not isinstance(self.named_model, SourceModel):
            return self.named_model
        wanted = getattr(class_of(RUNTIMES, self.config.app.runtime_kind()), "source_format", None)
        return self.named_model.converted(wanted) if wanted else self.named_model.converted()

    @property
    def _golden_choice(self) -> ModelChoice | None:
        return self.config.golden.chosen_model() if isinstance(self.config.golden, ModelGolden) else None

    @property
    def reference_source(self) -> str | Export | None:
        if not isinstance(self.config.golden, ModelGolden):
            return None
        # An app that a plugin adds may have a `model` too.
        return self._golden_choice.source if self._golden_choice else getattr(self.config.app, "model")  # noqa: B009

    @cached_property
    def reference(self) -> Model | None:
        """The model that the goldens come from, if they come from one."""
        if (source := self.reference_source) is None:
            return None
        if self._golden_choice:
            return self._open(self._golden_choice, ("golden", "model"), self._reference_view(self._followed))
        own = ModelChoice("onnx", source if isinstance(source, Export) else str(source))
        return self.named_model or self._open(own, self.key, self._view(self._followed))

    @cached_property
    def network(self) -> Network:
        """The reference's graph, or else the app's. It holds the weights, and a session for each kind of node."""
        model = self.reference or self.model
        assert model
        return Network(model.graph())

    def follows(self, sample: int) -> bool:
        """Tells whether `network` and the unfolded builds hold for this sample."""
        if isinstance(self.reference, SourceModel):
            return sample == self._followed[0]
        return sample in self._followed or not any(x and x.describe().nested for x in (self.model, self.reference))

    def network_for(self, sample: int) -> Network:
        """Returns the graph as one sample runs it. Samples that take one route share a graph."""
        model = self.reference or self.model
        assert model
        if self.follows(sample) or (other := model.viewed(self._reference_view((sample,)))).identity == model.identity:
            return self.network
        if other.identity not in self._other_networks:
            self._other_networks = {other.identity: Network(other.graph())}
        return self._other_networks[other.identity]

    @property
    def is_export(self) -> bool:
        """Tells whether the app's model is held against a source that it was exported from."""
        return isinstance(self.reference, SourceModel) and self.model is not None

    def export_check(self, sample: int) -> ExportCheck:
        """Holds the app's model against that source, on the host."""
        assert self.reference and self.model  # noqa: PT018
        if sample not in self._export_checks:
            source = self.reference.viewed(self._reference_view((sample,)))
            export = self.model if sample in self._followed else self.model.viewed(self._view((sample,)))
            timeout_s = max(self.config.profile.timeout_s, self.config.app.build_timeout_s)
            self._export_checks[sample] = check_export(source, export, self.inputs, sample, self.store.cache, timeout_s)
        return self._export_checks[sample]

    @cached_property
    def app(self) -> CaseApp:
        runtime = open_runtime(self.config, self._cache, self.model, self.reference)
        if self.is_export and self.model and self.reference:
            app: CaseApp = PairedApp(self.config.app, runtime, self.model, self.reference, self.export_check)
        else:
            app = CaseApp(self.config.app, runtime, self.model, self.reference)
        app.calibration = lambda: self.calibration
        return app

    def _open_baseline(self) -> "CaseContext | None":
        if self.config.validation.baseline is None:
            return None
        samples = {"inputs": self._inputs, "calibration": self._calibration, "examples": self._examples}
        return open_context(baseline_case(self.case), self.store, key=BASELINE_KEY, **samples)

    @cached_property
    def baseline(self) -> "CaseContext | None":
        return self._open_baseline()

    def named_models(self) -> Iterator[NamedModel]:
        """Lists the models that the config names."""
        config, choice = self.config, self.config.app.chosen_model()
        if self.baseline and self.baseline.named_model:
            yield NamedModel("validation", "baseline", config.validation.baseline, self.baseline.named_model)
        if self.reference and self.reference is not self.named_model:
            yield NamedModel("golden", "model", self.reference_source, self.reference)
        if choice and self.named_model:
            yield NamedModel("app", "model", choice.source, self.named_model)

    @cached_property
    def facts(self) -> ModelFacts | None:
        """They say what goes in and what must come out. They are the app's model's, or else the reference's."""
        # A baseline is not checked against keep_float, which may name new operators.
        if self.key == BASELINE_KEY and self.model:
            return self.model.describe()
        return self.app.describe() or (self.reference.describe() if self.reference else None)

    @cached_property
    def input_plan(self) -> InputPlan:
        """A source must be run to be described, so it is asked only for its inputs."""
        for model in (self.named_model, self.reference):
            if isinstance(model, SourceModel):
                return plan_inputs(self.config, model.inputs_for(self.config.inputs), self.store.cache)
        return plan_inputs(self.config, self.facts.inputs if self.facts else None, self.store.cache)

    @cached_property
    def task_files(self) -> TaskFiles:
        metadata = self.facts.metadata if self.facts else {}
        return gather_task(with_model_defaults(self.config).task, self.input_plan, metadata, self.store.cache)

    @property
    def labels(self) -> NDArray[np.int64] | None:
        return self.task_files.classes


def open_context(case: Case, store: Store, *arguments: Any, **settings: Any) -> CaseContext:
    """Returns the kind of context that the case needs. It takes what CaseContext does."""
    if not case.config.runs_in_steps:
        return CaseContext(case, store, *arguments, **settings)
    from goldrun.runtimes.loop_context import LoopContext  # That one builds on this module.

    return LoopContext(case, store, *arguments, **settings)


def with_models_replaced(context: CaseContext, replacement: Callable[[object, Model], str | None]) -> Case:
    """Returns the case with other files for its models. `replacement` gets each one's source, and may keep it."""
    config = with_model_defaults(context.config)
    for section, key, source, model in context.named_models():
        if path := replacement(source, model):
            config = config.model_copy(update={section: getattr(config, section).model_copy(update={key: path})})
    return replace(context.case, config=config)


#: The contexts of the cases that this process is running, by run, case, subfolder and folder for builds not kept.
_open_cases: dict[tuple[str, str, str, Path | None], CaseContext] = {}


def _key_of(plan: CasePlan) -> tuple[str, str, str, Path | None]:
    return plan.run_id, plan.case.id, plan.subfolder, plan.build_cache


def _new_context(plan: CasePlan) -> CaseContext:
    samples = {"inputs": plan.inputs, "calibration": plan.calibration, "examples": plan.examples}
    return open_context(plan.case, Store(plan.store), plan.build_cache, followed=plan.followed, **samples)


@contextmanager
def case_opened(plan: CasePlan) -> Iterator[None]:
    """Inside it, the case's tasks share one context, so that a model is parsed once and a runtime keeps its state."""
    key, context = _key_of(plan), _new_context(plan)
    # The build and the goldens run in two threads, each of which would otherwise open an app and a model of its own.
    _ = context.facts, context.reference
    _open_cases[key] = context
    try:
        yield
    finally:
        del _open_cases[key]


def context_of(plan: CasePlan) -> CaseContext:
    shared = _open_cases.get(_key_of(plan))
    for context in (shared, shared and shared.baseline):
        if context and context.config == plan.config and plan.followed is None:
            return context
    return _new_context(plan)
