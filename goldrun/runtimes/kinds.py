"""Opens the runtime that a config names."""

from collections.abc import Callable

from goldrun.runtimes.base import AppAdapter
from goldrun.schemas.config.plugins import APPS, BUILT_IN, RUNTIMES, class_of, installed
from goldrun.schemas.config.root import Config
from goldrun.schemas.interfaces import Model, Runtime
from goldrun.schemas.records import ModelFacts
from goldrun.store.cache import Cache


def open_runtime(config: Config, cache: Cache, model: Model | None, reference: Model | None) -> Runtime:
    """The runtime's tensors are named after those of the app's own `model`, or else of the `reference`."""
    kind = config.app.runtime_kind()
    if model is None and kind in installed(APPS) and kind not in BUILT_IN[RUNTIMES]:
        facts: Callable[[], ModelFacts | None] = reference.describe if reference else lambda: None
        return AppAdapter(class_of(APPS, kind)(config, cache, facts), config)
    runtime: Runtime = class_of(RUNTIMES, kind)(config, cache, model or reference)
    return runtime
