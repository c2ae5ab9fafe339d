"""Chooses the runner that a device needs."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from goldrun.runtimes.environments import Environment
from goldrun.runtimes.runners.in_c import CRunner
from goldrun.runtimes.runners.in_python import PythonRunner
from goldrun.runtimes.runners.sdk import KEY, CEngine
from goldrun.schemas.config.apps import ModelAppConfig
from goldrun.schemas.config.devices import DeviceConfig
from goldrun.schemas.errors import ConfigError
from goldrun.schemas.interfaces import Site
from goldrun.store.cache import Cache


class Runner(Protocol):
    """Both kinds take the same requests, and leave the same results."""

    #: It starts through the device's launcher, and cannot call PAPI.
    is_compiled: bool

    def check(self) -> None:
        """Raises ConfigError for settings that cannot work, without building anything."""

    def prepare(self) -> None:
        """Installs or compiles it. That belongs to the build's time limit, and not to an execution's."""

    def facts(self) -> dict[str, str]:
        """Returns what only the host knows of it, for the report."""

    def files(self, request: Mapping[str, Any]) -> dict[str, bytes]:
        """Returns what an execution's folder needs."""

    def command(self, site: Site, program: str = "main") -> list[str]:
        """Returns the command that starts one of its programs. It sends the site what that needs."""


def choose_runner(
    app: ModelAppConfig,
    device: DeviceConfig,
    cache: Cache,
    in_python: tuple[Environment, Sequence[str]],
    in_c: CEngine | None,
) -> Runner:
    """A device that merely has `python: null`, in a config without an SDK, keeps the default Python."""
    if not device.lacks_python or not (app.sdk or device.is_without_python_by_default):
        return PythonRunner(*in_python)
    if not in_c:
        problem = "needs Python on the device. Use onnxruntime or litert, or set the device's `python`."
        raise ConfigError(problem, key=("app", "runtime"))
    if not app.sdk:
        problem = f"is required, since the device has no Python. Name the folder or .aar that holds its {in_c.library}."
        raise ConfigError(problem, key=KEY)
    return CRunner(in_c, app, device, cache)
