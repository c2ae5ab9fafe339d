"""Finds the app that a config names."""

from collections.abc import Callable

from goldrun.runtimes.ascend.runtime import AscendApp
from goldrun.runtimes.engines import OnnxApp
from goldrun.runtimes.matlab.runtime import MatlabApp
from goldrun.runtimes.native.runtime import NativeApp
from goldrun.schemas.config.apps import OnnxAppConfig
from goldrun.schemas.config.plugins import APPS, installed
from goldrun.schemas.config.root import Config
from goldrun.schemas.interfaces import App
from goldrun.schemas.records import ModelFacts
from goldrun.store.cache import Cache

Reference = Callable[[], ModelFacts | None]

_BUILT_IN: dict[str, Callable[[Config, Cache, Reference], App]] = {
    "native": NativeApp,
    "matlab": MatlabApp,
    "ascend": AscendApp,
}


def open_app(config: Config, cache: Cache, reference: Reference) -> App:
    """`reference` gives the model that the goldens come from, if they come from one."""
    if isinstance(config.app, OnnxAppConfig):
        return OnnxApp(config.app, cache)
    app: App = (_BUILT_IN.get(config.app.kind) or installed(APPS)[config.app.kind].load())(config, cache, reference)
    return app
