"""The app of a model that runs step by step: a build of each of its parts, which one execution takes in turns."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from goldrun.devices.site import DeviceSite
from goldrun.devices.wrapped import WrappedSite
from goldrun.models.sequences import joined_digest, save_calls
from goldrun.runtimes.app import CaseApp
from goldrun.runtimes.relay import relay_steps
from goldrun.schemas.config.root import ProfileConfig
from goldrun.schemas.executions import Stepped
from goldrun.schemas.interfaces import ReorderingRuntime, Site, SteppingRuntime
from goldrun.schemas.looping import MAIN, Moment, Steps
from goldrun.schemas.plans import Call
from goldrun.schemas.records import Build, InputSet, ModelFacts, RawDumps, Timing
from goldrun.tensors.manifest import TensorFolder, constant_shapes

if TYPE_CHECKING:
    from goldrun.runtimes.loop_context import LoopContext


def build_of(build: Build, part: str) -> Build:
    return build.parts[part] if part else build


class LoopApp(CaseApp):
    """Its samples are whole sequences. The app of each part sees only single calls."""

    def __init__(self, context: "LoopContext") -> None:
        main = context.parts[MAIN]
        super().__init__(context.config.app, main.app.runtime, main.model, main.reference)
        self._context, self._parts = context, context.parts

    def describe(self) -> ModelFacts | None:
        return {name: part.facts for name, part in self._parts.items()}[MAIN]

    def build(self, inputs: InputSet) -> Build:
        """The main part's files lie at the top, and each further part has a folder of its name."""
        builds = {name: part.app.build(part.inputs) for name, part in self._parts.items()}
        if len(builds) == 1:
            return builds[MAIN]

        def make(folder: Path) -> None:
            for name, each in builds.items():
                shutil.copytree(each.folder, folder / name, copy_function=os.link, dirs_exist_ok=True)

        entry = self._context.store.cache.get("build", {name: each.digest for name, each in builds.items()}, make)
        return replace(
            builds[MAIN],
            folder=entry.folder,
            digest=entry.digest,
            cached=all(each.cached for each in builds.values()),
            model_digest=joined_digest({name: each.model_digest for name, each in builds.items()}),
            notes=tuple(dict.fromkeys(note for each in builds.values() for note in each.notes)),
            size_bytes=sum(each.size_bytes or 0 for each in builds.values()),
            parts={name: replace(each, folder=entry.folder / name) for name, each in builds.items() if name},
        )

    def _fixed_shapes(self, part: str, inputs: InputSet) -> dict[str, Sequence[int]]:
        """Gives the inputs that have one shape in every step of every sample. A decoder's never do for certain."""
        script = self._context.script
        if script.decoding:
            return {}
        over = [port.name for port in script.parts[part].inputs if port.role == "over"]
        tensors = TensorFolder.read(inputs.folder).tensors.values()
        first = constant_shapes(replace(x, shape=x.shape[1:]) if x.name in over else x for x in tensors)
        later = constant_shapes(TensorFolder.read(self._parts[part].inputs.folder).tensors.values())
        return {name: shape for name, shape in later.items() if first.get(name) == shape}

    def _loading(self, part: str, site: DeviceSite, build: Build, inputs: InputSet) -> dict[str, Any]:
        own, place, context = build_of(build, part), WrappedSite(site, lambda _: (), {}), self._parts[part]
        runtime, place.build_folder = context.app.runtime, site.build_folder / part
        assert isinstance(runtime, SteppingRuntime)
        loading = {**runtime.loading(place, own), "fixed_shapes": self._fixed_shapes(part, inputs), "layouts": {}}
        if isinstance(runtime, ReorderingRuntime):
            probe = site.deploy_beside(f"probe-{part}", own.folder, context.inputs.folder)
            loading["layouts"] = runtime.layouts(probe, own, context.inputs)
        return loading

    def _run(self, site: Site, build: Build, inputs: InputSet, request: Steps) -> Stepped:
        assert isinstance(site, DeviceSite)
        if not isinstance(self.runtime, SteppingRuntime):
            parts = {name: (part.app, build_of(build, name)) for name, part in self._parts.items()}
            return relay_steps(parts, site, inputs, request)
        loadings = {name: self._loading(name, site, build, inputs) for name in self._parts}
        return self.runtime.run_steps(site, build, loadings, request)

    def time(self, site: Site, build: Build, inputs: InputSet, profile: ProfileConfig) -> tuple[Timing, RawDumps]:
        """Every step of every sample is timed. `profile.runs` is how many there are at least."""
        context = self._context
        request = Steps(context.script, inputs.samples, forced=context.forced_tokens)
        stepped = self._run(site, build, inputs, replace(request, warmup=profile.warmup, least_steps=profile.runs))
        assert stepped.timing.steps
        steps = replace(stepped.timing.steps, step_ms=context.step_ms)
        return replace(stepped.timing, steps=steps), stepped.outputs

    def capture(
        self, site: Site, build: Build, inputs: InputSet, moments: Sequence[Moment], folder: Path
    ) -> list[Call]:
        """Saves what each part is fed at these moments, with the state that the device itself has made."""
        context = self._context
        request = Steps(context.script, inputs.samples, records=False, capture=moments, forced=context.forced_tokens)
        calls = self._run(site, build, inputs, request).calls.items()
        return [Call(*key, save_calls([files], folder / str(number))) for number, (key, files) in enumerate(calls)]
