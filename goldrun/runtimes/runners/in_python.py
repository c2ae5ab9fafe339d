"""Starts the Python runner, in the environment that the config asks for."""

from collections.abc import Mapping, Sequence
from typing import Any

from goldrun.runner.host import runner_command, runner_files
from goldrun.runtimes.environments import Environment
from goldrun.schemas.interfaces import Site


class PythonRunner:
    is_compiled = False

    def __init__(self, environment: Environment, modules: Sequence[str]) -> None:
        self._environment, self._modules = environment, modules

    def check(self) -> None:
        """Only the device can tell whether it has what the runner needs."""

    def prepare(self) -> None:
        _ = self._environment.host_python

    def facts(self) -> dict[str, str]:
        return {}

    def files(self, request: Mapping[str, Any]) -> dict[str, bytes]:
        return runner_files(request, self._modules)

    def command(self, site: Site, program: str = "main") -> list[str]:
        environment = self._environment
        return environment.enclosing(runner_command(environment.python(site.python), program), site.python)
