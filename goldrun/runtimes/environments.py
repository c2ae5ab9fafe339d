"""Says which Python packages a toolchain consists of, and in which environment its programs run."""

import json
import re
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import distributions
from pathlib import Path

from goldrun.runner.host import runner_command, runner_files
from goldrun.runtimes.interpreters import find_python
from goldrun.schemas.errors import BuildError, ConfigError
from goldrun.system.process import run_process
from goldrun.system.progress import log

_LIST_VERSIONS = (
    "import importlib.metadata, json; "
    "print(json.dumps({str(each.metadata['Name']): each.version for each in importlib.metadata.distributions()}))"
)


@dataclass(frozen=True)
class Toolchain:
    """The packages of a runtime, by the names that pip knows."""

    #: This extra of goldrun's installs them.
    extra: str = ""
    #: A device needs these, and so does the host.
    on_device: tuple[str, ...] = ()
    on_host: tuple[str, ...] = ()
    #: These go into an environment without their dependencies, which are large and which goldrun does not use.
    bare: tuple[str, ...] = ()
    #: In an environment, these get the version that goldrun has, since they read files that it writes.
    like_goldrun: tuple[str, ...] = ()
    #: The converter pins its own version of the device's packages, so executions get an environment without it.
    converts_apart: bool = False
    #: The converter needs this version of Python or a later one.
    least_python: tuple[int, int] = (3, 0)


def package_name(requirement: str) -> str:
    """Returns the normal form of the name that a requirement, or the file of a wheel, begins with."""
    text = Path(requirement).name.partition("-")[0] if requirement.endswith(".whl") else requirement
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", text, maxsplit=1)[0]).lower()


def _as_installed(name: str) -> str:
    """A local version, such as `+cpu`, is left out, since only some indexes have it."""
    return next((f"{name}=={each.version.partition('+')[0]}" for each in distributions(name=name)), name)


class Environment:
    """Without `packages`, it is the Python that runs goldrun, or a device's own, and nothing is ever installed."""

    def __init__(self, toolchain: Toolchain, packages: Sequence[str], timeout_s: float) -> None:
        self.toolchain, self.packages, self._timeout_s = toolchain, tuple(packages), timeout_s

    def _wanted(self, *, on_host: bool) -> dict[str, list[str]]:
        """The config's packages replace those of the toolchain that have the same names."""
        toolchain, named = self.toolchain, set(map(package_name, self.packages))
        others = [name for name in ("numpy", *toolchain.on_device, *toolchain.on_host) if name not in named]
        others = [_as_installed(name) if name in toolchain.like_goldrun else name for name in others]
        wanted = [x for x in (*self.packages, *others) if on_host or package_name(x) not in toolchain.on_host]
        if on_host and toolchain.converts_apart:
            wanted = [each for each in wanted if package_name(each) not in toolchain.on_device]
        bare = sorted(each for each in wanted if package_name(each) in toolchain.bare)
        return {"packages": sorted(set(wanted).difference(bare)), "bare": bare}

    def python(self, own: str) -> str:
        """Names the interpreter for a command that `enclosing` is given, on a machine whose own is `own`."""
        return "python" if self.packages else own

    def enclosing(self, command: Sequence[str], own_python: str) -> list[str]:
        """Returns a device's command that first enters the environment. It starts beside the runner's files."""
        choices = [self._wanted(on_host=False)]
        if not self.toolchain.converts_apart:
            choices.insert(0, self._wanted(on_host=True))
        entering = [*runner_command(own_python, "environment"), json.dumps(choices)] if self.packages else []
        return [*entering, *command]

    def _prepare(self, base_python: str, wanted: dict[str, list[str]]) -> str:
        """Returns the Python of an environment on the host, which it makes if that is not there yet."""
        with tempfile.TemporaryDirectory(prefix="goldrun-environment-") as scratch:
            for name, content in runner_files({}, ()).items():
                Path(scratch, name).write_bytes(content)
            entering = [*runner_command(base_python, "environment"), json.dumps([wanted])]
            asking = ["python", "-c", "import sys; open('python', 'w').write(sys.executable)"]
            result = run_process([*entering, *asking], cwd=Path(scratch), timeout_s=self._timeout_s)
            if result.exit_code:
                problem = f"Installing {', '.join(self.packages)} {result.complaint()}"
                raise BuildError(problem).with_log("packages", result.output)
            return Path(scratch, "python").read_text()

    @cached_property
    def host_python(self) -> str:
        """It makes the environment if that is not there yet, which can take minutes."""
        if not self.packages:
            return sys.executable
        log.info("preparing an environment with %s", ", ".join(self.packages))
        if self.toolchain.converts_apart:  # An install belongs to the build's time limit, and not to an execution's.
            self._prepare(sys.executable, self._wanted(on_host=False))
        return self._prepare(self._base_python, self._wanted(on_host=True))

    @cached_property
    def _base_python(self) -> str:
        if python := find_python(self.toolchain.least_python):
            return python
        least = ".".join(map(str, self.toolchain.least_python))
        problem = f"{self.toolchain.on_host[0]} needs Python {least} or later, and none was found."
        raise ConfigError(f"{problem} Put a python{least} on the PATH.", key=("app", "packages"))

    @cached_property
    def versions(self) -> Mapping[str, str]:
        """Gives the version of every package that the host's environment has."""
        if self.packages:
            result = run_process([self.host_python, "-Ic", _LIST_VERSIONS], timeout_s=self._timeout_s)
            if result.exit_code:
                raise BuildError(f"The environment's {self.host_python} {result.complaint()}")
            found: dict[str, str] = json.loads(result.output.splitlines()[-1])
        else:
            found = {str(each.metadata["Name"]): each.version for each in reversed(list(distributions()))}
        return {package_name(name): version for name, version in found.items()}

    def require_toolchain(self) -> None:
        """Raises ConfigError if the host lacks a part of it, unless the config has goldrun install that."""
        _ = self._base_python
        needed = (*self.toolchain.on_device, *self.toolchain.on_host)
        missing = [] if self.packages else [name for name in needed if not any(distributions(name=name))]
        if missing:
            line = f"pip install 'goldrun[{self.toolchain.extra}]'"
            problem = f"needs {' and '.join(missing)}: {line}. Or name a version in app.packages."
            raise ConfigError(problem, key=("app", "runtime"))
