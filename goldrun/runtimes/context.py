"""Turns a case's config into its models, its app and the plan of its inputs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from goldrun.data.labels import read_labels
from goldrun.data.plan import InputPlan, plan_inputs
from goldrun.data.prepare import prepare_inputs
from goldrun.models.network import Network
from goldrun.runtimes.app import CaseApp
from goldrun.runtimes.kinds import open_runtime
from goldrun.schemas.config.cases import Case
from goldrun.schemas.config.document import Key
from goldrun.schemas.config.fields import Export
from goldrun.schemas.config.plugins import MODELS, class_of
from goldrun.schemas.config.root import ReferenceGolden
from goldrun.schemas.errors import ConfigError, InputError
from goldrun.schemas.executions import View
from goldrun.schemas.interfaces import Model
from goldrun.schemas.plans import CasePlan
from goldrun.schemas.records import InputSet, ModelFacts
from goldrun.store.cache import Cache
from goldrun.store.layout import Store
from goldrun.store.sources import fetched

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
        followed: int | None = None,
    ) -> None:
        """`key` is where the config names the app's model, for messages. `inputs` are those that the run has fixed.

        A model's branches and loops are opened as the dumped samples run them, or as the `followed` one does.
        """
        self.case, self.config, self.store, self._inputs = case, case.config, store, inputs
        self._cache, self._key = Cache(build_cache) if build_cache else store.cache, key
        self._followed = range(max(self.config.profile.dump_samples, 1)) if followed is None else (followed,)
        self._other_networks: dict[str, Network] = {}
        #: This keeps a measurement that each batch and each further trial would repeat.
        self.reach_of_steps: dict[str, float] = {}

    @cached_property
    def inputs(self) -> InputSet:
        return self._inputs or prepare_inputs(self.input_plan, self.config.seed, self.store.cache)

    def _view(self, samples: Sequence[int]) -> View:
        trust = self.config.golden.trust if isinstance(self.config.golden, ReferenceGolden) else {}
        return View(lambda: self.inputs, samples, trust, self.config.profile.timeout_s)

    def _open(self, source: str | Export, key: Key) -> Model:
        choice = self.config.app.chosen_model()
        is_apps_kind = choice and key != ("golden", "model")
        model: Model = class_of(MODELS, choice.kind if choice and is_apps_kind else "onnx")(source, key, self._cache)
        return model.viewed(self._view(self._followed))

    @cached_property
    def model(self) -> Model | None:
        """The model that the app's runtime is given."""
        choice = self.config.app.chosen_model()
        return self._open(choice.source, self._key) if choice else None

    @property
    def reference_source(self) -> str | Export | None:
        golden = self.config.golden
        # An app that a plugin adds may have a `model` too.
        return (golden.model or getattr(self.config.app, "model")) if isinstance(golden, ReferenceGolden) else None  # noqa: B009

    @cached_property
    def reference(self) -> Model | None:
        """The model that the goldens come from, if they come from one."""
        if self.reference_source is None:
            return None
        if getattr(self.config.golden, "model", None):
            return self._open(self.reference_source, ("golden", "model"))
        source = self.reference_source
        return self.model or self._open(source if isinstance(source, Export) else str(source), self._key)

    @cached_property
    def network(self) -> Network:
        """The reference's graph, or else the app's. It holds the weights, and a session for each kind of node."""
        model = self.reference or self.model
        assert model
        return Network(model.graph())

    def follows(self, sample: int) -> bool:
        """Tells whether `network` and the unfolded builds hold for this sample."""
        return sample in self._followed or not any(x and x.describe().nested for x in (self.model, self.reference))

    def network_for(self, sample: int) -> Network:
        """Returns the graph as one sample runs it. Samples that take one route share a graph."""
        model = self.reference or self.model
        assert model
        if self.follows(sample) or (other := model.viewed(self._view((sample,)))).identity == model.identity:
            return self.network
        if other.identity not in self._other_networks:
            self._other_networks = {other.identity: Network(other.graph())}
        return self._other_networks[other.identity]

    @cached_property
    def app(self) -> CaseApp:
        runtime = open_runtime(self.config, self._cache, self.model, self.reference)
        return CaseApp(self.config.app, runtime, self.model, self.reference)

    @cached_property
    def baseline(self) -> "CaseContext | None":
        if self.config.validation.baseline is None:
            return None
        old = CaseContext(baseline_case(self.case), self.store, key=BASELINE_KEY, inputs=self._inputs)
        assert old.model
        old.facts = old.model.describe()  # It is not checked against keep_float, which may name new operators.
        return old

    @cached_property
    def facts(self) -> ModelFacts | None:
        """They say what goes in and what must come out. They are the app's model's, or else the reference's."""
        return self.app.describe() or (self.reference.describe() if self.reference else None)

    @cached_property
    def input_plan(self) -> InputPlan:
        return plan_inputs(self.config, self.facts.inputs if self.facts else None, self.store.cache)

    @cached_property
    def labels(self) -> NDArray[np.int64] | None:
        source, key, plan = self.config.task.labels, ("task", "labels"), self.input_plan
        if source is None:
            return None
        with fetched(source, key, self.store.cache, export_name="labels.npy") as path:
            try:
                return read_labels(path, plan.available_names)[: len(plan.sample_names)]
            except (InputError, IsADirectoryError) as error:
                raise ConfigError(str(error), key=key) from error


#: The contexts of the cases that this process is running, by run and case.
_open_cases: dict[tuple[str, str], CaseContext] = {}


@contextmanager
def case_opened(plan: CasePlan) -> Iterator[None]:
    """Inside it, the case's tasks share one context, so that a model is parsed once and a runtime keeps its state."""
    key = plan.run_id, plan.case.id
    context = CaseContext(plan.case, Store(plan.store), inputs=plan.inputs)
    # The build and the goldens run in two threads, each of which would otherwise open an app and a model of its own.
    _ = context.facts, context.reference
    _open_cases[key] = context
    try:
        yield
    finally:
        del _open_cases[key]


def context_of(plan: CasePlan) -> CaseContext:
    shared = _open_cases.get((plan.run_id, plan.case.id))
    for context in (shared, shared and shared.baseline):
        if context and context.config == plan.config and not plan.build_cache and plan.followed is None:
            return context
    return CaseContext(plan.case, Store(plan.store), plan.build_cache, inputs=plan.inputs, followed=plan.followed)
