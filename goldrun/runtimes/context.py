"""Turns a case's config into its models, its app and the plan of its inputs."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from goldrun.data.labels import read_labels
from goldrun.data.plan import InputPlan, plan_inputs
from goldrun.models.network import Network
from goldrun.runtimes.app import CaseApp
from goldrun.runtimes.kinds import open_runtime
from goldrun.schemas.config.cases import Case
from goldrun.schemas.config.document import Key
from goldrun.schemas.config.fields import Export
from goldrun.schemas.config.plugins import MODELS, class_of
from goldrun.schemas.config.root import ReferenceGolden
from goldrun.schemas.errors import ConfigError, InputError
from goldrun.schemas.interfaces import Model
from goldrun.schemas.plans import CasePlan
from goldrun.schemas.records import ModelFacts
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

    def __init__(self, case: Case, store: Store, build_cache: Path | None = None, key: Key = ("app", "model")) -> None:
        """`key` is where the config names the app's model, for messages."""
        self.case, self.config, self.store = case, case.config, store
        self._cache, self._key = Cache(build_cache) if build_cache else store.cache, key

    def _open(self, source: str | Export, key: Key) -> Model:
        choice = self.config.app.chosen_model()
        is_apps_kind = choice and key != ("golden", "model")
        model: Model = class_of(MODELS, choice.kind if choice and is_apps_kind else "onnx")(source, key, self._cache)
        return model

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
        """The reference's graph. It holds the model's weights, and a session for each kind of node that has run."""
        assert self.reference
        return Network(self.reference.graph())

    @cached_property
    def app(self) -> CaseApp:
        runtime = open_runtime(self.config, self._cache, self.model, self.reference)
        return CaseApp(self.config.app, runtime, self.model, self.reference)

    @cached_property
    def baseline(self) -> "CaseContext | None":
        if self.config.validation.baseline is None:
            return None
        old = CaseContext(baseline_case(self.case), self.store, key=BASELINE_KEY)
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
    context = CaseContext(plan.case, Store(plan.store))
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
        if context and context.config == plan.config and not plan.build_cache:
            return context
    return CaseContext(plan.case, Store(plan.store), plan.build_cache)
