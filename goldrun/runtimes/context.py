"""Turns a case's config into its models, its app and the plan of its inputs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path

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
    ) -> None:
        """`key` is where the config names the app's model, for messages.

        `inputs` and `calibration` are the samples that the run has fixed. A model's branches and loops are opened as
        the dumped samples run them, or as the `followed` one does.
        """
        self.case, self.config, self.store, self._inputs = case, case.config, store, inputs
        self._cache, self._key = Cache(build_cache) if build_cache else store.cache, key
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
        return self._open(choice, self._key, self._view(self._followed, choice)) if choice else None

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
        return self.named_model or self._open(own, self._key, self._view(self._followed))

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

    @cached_property
    def baseline(self) -> "CaseContext | None":
        if self.config.validation.baseline is None:
            return None
        case = baseline_case(self.case)
        return CaseContext(case, self.store, key=BASELINE_KEY, inputs=self._inputs, calibration=self._calibration)

    @cached_property
    def facts(self) -> ModelFacts | None:
        """They say what goes in and what must come out. They are the app's model's, or else the reference's."""
        # A baseline is not checked against keep_float, which may name new operators.
        if self._key == BASELINE_KEY and self.model:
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


def with_models_replaced(context: CaseContext, replacement: Callable[[object, Model], str | None]) -> Case:
    """Returns the case with other files for its models. `replacement` gets each one's source, and may keep it."""
    config, changes = with_model_defaults(context.config), dict[str, object]()
    own_reference = None if context.reference is context.named_model else context.reference
    choice = config.app.chosen_model()
    for section, key, source, model in (
        ("validation", "baseline", config.validation.baseline, context.baseline and context.baseline.named_model),
        ("golden", "model", context.reference_source, own_reference),
        ("app", "model", choice and choice.source, context.named_model),
    ):
        if model and (path := replacement(source, model)):
            changes[section] = getattr(config, section).model_copy(update={key: path})
    return replace(context.case, config=config.model_copy(update=changes))


#: The contexts of the cases that this process is running, by run, case and the folder for builds that are not kept.
_open_cases: dict[tuple[str, str, Path | None], CaseContext] = {}


def _new_context(plan: CasePlan) -> CaseContext:
    store, inputs, calibration = Store(plan.store), plan.inputs, plan.calibration
    return CaseContext(
        plan.case, store, plan.build_cache, inputs=inputs, calibration=calibration, followed=plan.followed
    )


@contextmanager
def case_opened(plan: CasePlan) -> Iterator[None]:
    """Inside it, the case's tasks share one context, so that a model is parsed once and a runtime keeps its state."""
    key, context = (plan.run_id, plan.case.id, plan.build_cache), _new_context(plan)
    # The build and the goldens run in two threads, each of which would otherwise open an app and a model of its own.
    _ = context.facts, context.reference
    _open_cases[key] = context
    try:
        yield
    finally:
        del _open_cases[key]


def context_of(plan: CasePlan) -> CaseContext:
    shared = _open_cases.get((plan.run_id, plan.case.id, plan.build_cache))
    for context in (shared, shared and shared.baseline):
        if context and context.config == plan.config and plan.followed is None:
            return context
    return _new_context(plan)
