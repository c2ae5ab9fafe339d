"""Builds and runs a tiny app, or else the app itself, with a config's own settings."""

import tempfile
from pathlib import Path

import numpy as np

from goldrun.data.prepare import prepare_inputs
from goldrun.devices.site import DeviceSite
from goldrun.runtimes.checkup import Checkup, ExaminedRuntime, TinyApp, tiny_model
from goldrun.runtimes.context import CaseContext, open_context
from goldrun.schemas.config.cases import Case
from goldrun.schemas.config.root import Config, ProfileConfig
from goldrun.schemas.errors import DeviceError
from goldrun.schemas.records import Build, InputSet
from goldrun.store.layout import Store
from goldrun.tensors.elements import open_logical
from goldrun.tensors.npy import load

_SHOWN_FACTS = ("runtime", "version", "provider", "compiler", "coder", "program")


def checkup_of(context: CaseContext) -> Checkup:
    app, runtime = context.config.app, context.app.runtime
    if isinstance(runtime, ExaminedRuntime):
        return runtime.checkup()
    piece = app.settings_for_a_piece("fp32")
    tiny = tiny_model(piece) if piece and piece["kind"] == app.kind else None
    return Checkup(f"{app.runtime_kind()} app", app.model_dump_json(exclude={"precision"}), tiny)


class Rehearsal:
    def __init__(self, case: Case, store: Store, scratch: Path, tiny: TinyApp | None) -> None:
        self._tiny, self._profile, config = tiny, case.config.profile, case.config.model_copy(update={"samples": 1})
        self._what = f"a tiny {tiny.noun}" if tiny else "the app"
        if tiny:
            x = {"dtype": "float32", "shape": [2, 1], "value": 3, "location": "gpu" if tiny.input_on_gpu else "host"}
            own, piece = tiny.write(Path(tempfile.mkdtemp(dir=scratch))), config.app.settings_for_a_piece("fp32")
            # A tiny model is an ONNX file, which an app of another kind of model cannot name.
            if piece and piece["kind"] != config.app.kind:
                app = piece | own
            else:
                app = config.app.model_copy(update=own).model_dump(mode="json")
            small = Config.model_validate(
                {"name": "trial", "app": app, "inputs": {"x": x}, "golden": {"path": scratch}}
            )
            config, store = small.model_copy(update={"devices": config.devices}), Store(scratch / "store")
        self._context = open_context(Case(case.device, {}, config), store)
        self._built: tuple[Build, InputSet] | None = None

    @property
    def is_built(self) -> bool:
        return self._built is not None

    def build(self) -> str:
        context = self._context
        inputs = prepare_inputs(context.input_plan, 0, context.store.cache)
        self._built = context.app.build(inputs), inputs
        return f"built {self._what}"

    def run(self, site: DeviceSite) -> str:
        assert self._built
        (build, inputs), app, checkup = self._built, self._context.app, checkup_of(self._context)
        site.deploy(build.folder, build.inputs_folder or inputs.folder)
        timing, outputs = app.time(site, build, inputs, ProfileConfig(warmup=0, runs=1))
        # An accelerator's result may be off in its last bits.
        results = (np.ravel(load(open_logical(raw)[0])).round(3).tolist() for raw in outputs.tensors)
        if self._tiny and list(results) != [[6, 6]]:
            raise DeviceError(f"The device ran {self._what} and got 2 x 3 wrong. Check its runtime and driver.")
        done = "ran"
        if checkup.has_profiler and self._profile.operator_runs:
            app.profile_operators(site, build, inputs, ProfileConfig(warmup=0, operator_runs=1))
            done = "ran and profiled"
        found = (
            f"{done} {self._what}: {', '.join(timing.runtime[key] for key in _SHOWN_FACTS if key in timing.runtime)}"
        )
        if checkup.try_dumping and self._profile.dump_samples and checkup.try_dumping(site, build, inputs):
            found += ", and read its dumps"
        return found
