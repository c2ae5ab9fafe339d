"""Tiny apps that are built and run with a config's own settings."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from goldrun.data.prepare import prepare_inputs
from goldrun.devices.site import DeviceSite
from goldrun.runtimes.ascend.runtime import AscendApp
from goldrun.runtimes.context import CaseContext
from goldrun.schemas.config.apps import MatlabAppConfig, NativeAppConfig, OnnxAppConfig
from goldrun.schemas.config.ascend import AscendAppConfig
from goldrun.schemas.config.cases import Case
from goldrun.schemas.config.root import Config, ProfileConfig
from goldrun.schemas.errors import DeviceError
from goldrun.schemas.records import Build, InputSet
from goldrun.store.layout import Store
from goldrun.tensors.elements import open_logical
from goldrun.tensors.npy import load

_MODEL = '<ir_version: 8, opset_import: ["" : 13]> twice (float[2, 1] x) => (float[2, 1] y) { y = Add(x, x) }'
_C = """#include <goldrun.h>
int main(void) {
    goldrun_tensor x = goldrun_input("x", GOLDRUN_FLOAT32);
    float *data = (float *)x.data, y[2];
    while (goldrun_iterate()) y[0] = 2 * data[0], y[1] = 2 * data[1];
    goldrun_output("y", GOLDRUN_FLOAT32, y, x.rank, x.shape);
    return 0;
}
"""
_CUDA = """#include <goldrun.h>
__global__ void twice(const float *x, float *y) { y[threadIdx.x] = 2 * x[threadIdx.x]; }
int main() {
    goldrun_tensor x = goldrun_input("x", GOLDRUN_FLOAT32);
    float *y;
    goldrun_cuda(cudaMalloc(&y, x.bytes));
    while (goldrun_iterate()) twice<<<1, 2>>>((float *)x.data, y);
    goldrun_output("y", GOLDRUN_FLOAT32, y, x.rank, x.shape);
}
"""
_MATLAB = "function y = twice(x)\ny = 2 * x;\nend\n"


def _tiny_settings(app: Any, folder: Path) -> dict[str, Any] | None:
    """What turns the app into one that doubles its input, or None if only the app itself can be tried."""
    if isinstance(app, OnnxAppConfig):
        onnx.save(onnx.parser.parse_model(_MODEL), folder / "twice.onnx")
        return {"model": str(folder / "twice.onnx"), "precision": "fp32"}
    if isinstance(app, AscendAppConfig) and not app.sources:
        onnx.save(onnx.parser.parse_model(_MODEL), folder / "twice.onnx")
        return {"model": str(folder / "twice.onnx"), "atc_flags": []}
    plain: dict[str, Any] = {"sources": [folder], "outputs": [], "tensors": {}, "names": {}}
    if isinstance(app, MatlabAppConfig):
        (folder / "twice.m").write_text(_MATLAB)
        return plain | {"function": "twice"}
    if isinstance(app, NativeAppConfig) and app.target:
        suffix = "cu" if app.target == "cuda" else "cpp" if any("++" in flag for flag in app.flags) else "c"
        (folder / f"twice.{suffix}").write_text(_CUDA if suffix == "cu" else _C)
        # A header or library among the app's own sources is not there for another program.
        flags = [
            flag for before, flag in zip(["", *app.flags], app.flags, strict=False) if "-include" not in (before, flag)
        ]
        own = any(flag.startswith("-L") and not flag.startswith("-L/") for flag in app.flags)
        return plain | {"run": None, "flags": flags, "input_format": "both", "libraries": [] if own else app.libraries}
    return None


class Trial:
    def __init__(self, case: Case, store: Store, scratch: Path, *, tiny: bool = True) -> None:
        app = case.config.app
        settings = _tiny_settings(app, Path(tempfile.mkdtemp(dir=scratch))) if tiny else None
        self.is_tiny, self._profile = settings is not None, case.config.profile
        config = case.config.model_copy(update={"samples": 1})
        if settings is not None:
            on_gpu = isinstance(app, NativeAppConfig) and app.target == "cuda"
            x = {"dtype": "float32", "shape": [2, 1], "value": 3, "location": "gpu" if on_gpu else "host"}
            small = app.model_copy(update=settings).model_dump(mode="json")
            config = Config.model_validate(
                {"name": "trial", "app": small, "inputs": {"x": x}, "golden": {"path": scratch}}
            ).model_copy(update={"devices": config.devices})
            store = Store(scratch / "store")
        self._context = CaseContext(Case(case.device, {}, config), store)
        self._built: tuple[Build, InputSet] | None = None

    @property
    def _what(self) -> str:
        return (
            f"a tiny {'model' if self._context.config.app.kind in ('onnx', 'ascend') else 'program'}"
            if self.is_tiny
            else "the app"
        )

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
        build, inputs = self._built
        site.deploy(build.folder, build.inputs_folder or inputs.folder)
        timing, outputs = self._context.app.time(site, build, inputs, ProfileConfig(warmup=0, runs=1))
        if self.is_tiny and [np.ravel(load(open_logical(raw)[0])).tolist() for raw in outputs.tensors] != [[6, 6]]:
            raise DeviceError(f"It ran {self._what} and got 2 x 3 wrong. Check its runtime and driver.")
        is_profiled = self._context.config.app.kind == "ascend" and self._profile.operator_runs > 0
        if is_profiled:
            self._context.app.profile_operators(site, build, inputs, ProfileConfig(warmup=0, operator_runs=1))
        facts = [
            timing.runtime[key]
            for key in ("runtime", "version", "provider", "compiler", "coder", "program")
            if key in timing.runtime
        ]
        found = f"ran {'and profiled ' * is_profiled}{self._what}: {', '.join(facts)}"
        app = self._context.app
        if isinstance(app, AscendApp) and self._profile.dump_samples and app.try_dumping(site, build, inputs):
            found += ", and read its dumps"
        return found
