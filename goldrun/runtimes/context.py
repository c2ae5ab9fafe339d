"""What the stages of one case share."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from goldrun.checks.goldens.reference import reference_app
from goldrun.data.labels import read_labels
from goldrun.data.plan import InputPlan, plan_inputs
from goldrun.runtimes.engines import OnnxApp
from goldrun.runtimes.kinds import open_app
from goldrun.schemas.config.apps import OnnxAppConfig
from goldrun.schemas.config.cases import Case
from goldrun.schemas.config.root import ReferenceGolden
from goldrun.schemas.errors import ConfigError, InputError
from goldrun.schemas.interfaces import App
from goldrun.schemas.records import ModelFacts
from goldrun.store.layout import Store
from goldrun.store.sources import fetch

BASELINE_KEY = ("validation", "baseline")


class CaseContext:
    """Each property is worked out on first use, which may download, export or hash a model."""

    def __init__(self, case: Case, store: Store) -> None:
        self.case = case
        self.config = case.config
        self.store = store

    def variant(self, case: Case, store: Store) -> "CaseContext":
        """Another way to build the same model, into another store. What was fetched stays where it is."""
        other = CaseContext(case, store)
        other.reference, other.labels = self.reference, self.labels
        if isinstance(other.app, OnnxApp) and isinstance(self.app, OnnxApp):
            other.app.model = self.app.model
        return other

    @cached_property
    def app(self) -> App:
        return open_app(self.config, self.store.cache, lambda: self.reference.describe() if self.reference else None)

    @cached_property
    def reference(self) -> OnnxApp | None:
        return reference_app(self.config, self.store.cache)

    @cached_property
    def baseline(self) -> "CaseContext | None":
        """In a validation, the same case with the old model, which is its own reference."""
        config = self.config
        if config.validation.baseline is None:
            return None
        changes = {
            "app": config.app.model_copy(update={"model": config.validation.baseline}),
            "golden": ReferenceGolden(kind="reference"),
            "profile": config.profile.model_copy(update={"dump_samples": 0}),
        }
        old = CaseContext(replace(self.case, config=config.model_copy(update=changes)), self.store)
        assert isinstance(old.config.app, OnnxAppConfig)
        old.app = app = OnnxApp(old.config.app, self.store.cache, BASELINE_KEY)
        old.model = app.model  # Not checked against keep_float, which may name operators that are new.
        return old

    @cached_property
    def model(self) -> ModelFacts | None:
        """The model that says what goes in and what must come out: the app's, or else the reference."""
        return self.app.describe() or (self.reference.describe() if self.reference else None)

    @cached_property
    def input_plan(self) -> InputPlan:
        return plan_inputs(self.config, self.model.inputs if self.model else None, self.store.cache)

    @cached_property
    def labels(self) -> NDArray[np.int64] | None:
        source, key, plan = self.config.task.labels, ("task", "labels"), self.input_plan
        if source is None:
            return None
        path = fetch(source, key, self.store.cache, export_name="labels.npy")
        try:
            return read_labels(path, plan.available_names)[: len(plan.sample_names)]
        except (InputError, IsADirectoryError) as error:
            raise ConfigError(str(error), key=key) from error
