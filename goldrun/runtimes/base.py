"""A base for runtimes that have a method for each kind of execution, and the adapter for a plugin's App."""

from abc import ABC, abstractmethod

from goldrun.schemas.config.root import Config, ProfileConfig
from goldrun.schemas.executions import Capabilities, Execution, Exported, Profile, Request, Time
from goldrun.schemas.interfaces import App, Site
from goldrun.schemas.profiles import OperatorProfile
from goldrun.schemas.records import Batch, Build, InputSet, ModelFacts, RawDumps, Timing

#: What goldrun adds to a build lies in this folder of it, and does not count towards its size.
OWN_FOLDER = ".goldrun"


class ExecutingByKind(ABC):
    """Sends each request to `time`, `profile_operators` or `dump`, which make the same promises as in App."""

    @abstractmethod
    def time(self, site: Site, build: Build, inputs: InputSet, profile: ProfileConfig) -> tuple[Timing, RawDumps]: ...

    @abstractmethod
    def profile_operators(
        self, site: Site, build: Build, inputs: InputSet, profile: ProfileConfig
    ) -> OperatorProfile | None: ...

    @abstractmethod
    def dump(self, site: Site, build: Build, inputs: InputSet, batch: Batch) -> RawDumps: ...

    def execute(self, site: Site, build: Build, request: Request) -> Execution:
        if isinstance(request, Time):
            timing, outputs = self.time(site, build, request.inputs, request.settings)
            return Execution(timing, tensors=outputs)
        if isinstance(request, Profile):
            return Execution(operators=self.profile_operators(site, build, request.inputs, request.settings))
        return Execution(tensors=self.dump(site, build, request.inputs, request.batch))


def program_capabilities(config: Config, *, uses_launcher: bool = False) -> Capabilities:
    """Describes a program that takes no model from goldrun, and dumps whatever it likes."""
    has_gpu_inputs = any(each.location == "gpu" for each in config.inputs.values())
    return Capabilities(
        own_dumps=True,
        selective_dumps=False,
        operator_times=True,
        accelerator="a GPU" if has_gpu_inputs or getattr(config.app, "target", None) == "cuda" else None,
        uses_launcher=uses_launcher,
    )


class AppAdapter(ExecutingByKind):
    def __init__(self, app: App, config: Config) -> None:
        self._app, self.capabilities = app, program_capabilities(config)

    def describe(self) -> ModelFacts | None:
        return self._app.describe()

    def build(self, model: Exported | None, inputs: InputSet) -> Build:
        return self._app.build(inputs)

    def time(self, site: Site, build: Build, inputs: InputSet, profile: ProfileConfig) -> tuple[Timing, RawDumps]:
        return self._app.time(site, build, inputs, profile)

    def profile_operators(
        self, site: Site, build: Build, inputs: InputSet, profile: ProfileConfig
    ) -> OperatorProfile | None:
        return self._app.profile_operators(site, build, inputs, profile)

    def dump(self, site: Site, build: Build, inputs: InputSet, batch: Batch) -> RawDumps:
        return self._app.dump(site, build, inputs, batch)
