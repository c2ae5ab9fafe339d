"""Takes a runtime that cannot keep a model's state through its steps, with an execution for each."""

import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from goldrun.devices.site import DeviceSite
from goldrun.models.sequences import step_here
from goldrun.runner import Refusal
from goldrun.runtimes.app import CaseApp
from goldrun.schemas.config.root import ProfileConfig
from goldrun.schemas.errors import ExecutionError
from goldrun.schemas.executions import Stepped
from goldrun.schemas.looping import MAIN, Steps
from goldrun.schemas.records import Build, InputSet, Timing
from goldrun.store.cache import Cache
from goldrun.system.hashing import path_digest
from goldrun.tensors.convert import convert_dumps
from goldrun.tensors.manifest import operand, save_sample

_RELAYED = (
    "The runtime cannot keep a model's state, so each step was an execution of its own and the state passed through "
    "the host. Each latency is that of a first inference."
)


@dataclass
class _Relayed:
    """Calls one part of the model."""

    name: str
    app: CaseApp
    site: DeviceSite
    build: Build
    folder: Path
    #: This has the latest execution's timing, once there was one.
    timing: list[Timing] = field(default_factory=list)

    def __call__(self, arrays: dict[str, Any], wanted: list[str] | None) -> tuple[dict[str, Any], float]:
        with tempfile.TemporaryDirectory(dir=self.folder) as own:
            fed = save_sample(Path(own, "inputs"), arrays).folder
            inputs = InputSet(fed, path_digest(fed), ("0",), ())
            sent = self.app.inputs_as_read(self.build, inputs, Cache(Path(own, "cache"))) or fed
            site = self.site.deploy_beside(f"step-{self.name}", self.build.folder, sent)
            timing, raw = self.app.time(site, self.build, inputs, ProfileConfig(warmup=0, runs=1))
            outputs, self.timing = convert_dumps(raw, Path(own, "outputs")), [timing]
            results = {name: np.array(operand(outputs, name, 0).whole()) for name in wanted or outputs.names}
        for execution in getattr(site, "folders", ()):
            shutil.rmtree(execution)
        return results, timing.latency_ms[0]


def relay_steps(
    parts: Mapping[str, tuple[CaseApp, Build]], site: DeviceSite, inputs: InputSet, request: Steps
) -> Stepped:
    folder = site.new_folder("steps")
    callers = {name: _Relayed(name, app, site, build, folder) for name, (app, build) in parts.items()}
    try:
        stepped = step_here(callers, inputs, replace(request, warmup=0, least_steps=0), folder)
    except Refusal as refusal:
        raise ExecutionError(str(refusal)) from refusal
    last, own = callers[MAIN].timing[0], stepped.timing
    timing = replace(last, warmup_ms=(), latency_ms=own.latency_ms, steps=own.steps, notes=(*last.notes, _RELAYED))
    return replace(stepped, timing=timing)
