"""A device's peaks, from the config or from a short calibration on the device."""

import io
import json
import zipfile
from pathlib import Path
from typing import Any

from goldrun.devices.site import DeviceSite
from goldrun.runtimes import calibration_models
from goldrun.runtimes.context import CaseContext
from goldrun.runtimes.engines import RUNNER, OnnxApp
from goldrun.schemas.config.apps import OnnxAppConfig
from goldrun.schemas.dtypes import Precision
from goldrun.schemas.errors import DeviceError, TransientError
from goldrun.schemas.profiles import Peaks
from goldrun.schemas.records import Build
from goldrun.system.hashing import file_digest
from goldrun.system.progress import log

_START = "import sys; sys.path[0] = 'runner.zip'; from runner.calibrate import main; main()"


def accelerator_of(context: CaseContext) -> str | None:
    """What the app computes on, if that is not the CPU."""
    app = context.config.app
    if isinstance(app, OnnxAppConfig):
        is_cpu = app.provider.lower().removesuffix("executionprovider") in ("cpu", "xnnpack", "dnnl", "acl")
        return None if is_cpu else app.provider
    if app.kind == "ascend":
        return "an NPU"
    on_gpu = any(each.location == "gpu" for each in context.config.inputs.values())
    return "a GPU" if on_gpu or getattr(app, "target", None) == "cuda" else None


def arithmetic_of(build: Build) -> Precision:
    """What the hardware really computes in."""
    return "fp32" if build.emulated else build.effective_precision


def _zipped_runner() -> bytes:
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for path in RUNNER.glob("*.py"):
            archive.writestr(f"{RUNNER.name}/{path.name}", path.read_bytes())
    return buffer.getvalue()


def _calibrate(context: CaseContext, site: DeviceSite, build: Build, facts: dict[str, str]) -> dict[str, float]:
    app, device, precision = context.app, context.config.devices[context.case.device], arithmetic_of(build)
    on_cpu = accelerator_of(context) is None and not (device.launcher and not isinstance(app, OnnxApp))
    request: dict[str, Any] = {"threads": site.threads, "bandwidth": on_cpu, "numpy": on_cpu and precision == "fp32"}
    if isinstance(app, OnnxApp):
        request["engine"] = app.engine_settings(site, build) | {"precision": precision, "optimization": "all"}
    elif not on_cpu:
        return {}

    def make(folder: Path) -> None:
        log.info("calibrating the device's peaks")
        # OpenVINO lowers a float precision by itself.
        lowers = request.get("engine", {}).get("runtime") == "openvino" and precision != "int8"
        models = calibration_models.calibration_models("fp32" if lowers else precision) if "engine" in request else []
        asked = request | {"models": [{"file": m.file, "shape": m.shape, "flops": m.flops} for m in models]}
        files = {model.file: model.content for model in models}
        files |= {"runner.zip": _zipped_runner(), "request.json": json.dumps(asked).encode()}
        results = site.execute("calibration", lambda _: [site.python, "-Bc", _START], files=files, timed=True)
        if not (results / "peaks.json").exists():
            raise DeviceError(f"{site.python!r} left no result.")
        (folder / "peaks.json").write_bytes((results / "peaks.json").read_bytes())

    method = [file_digest(path) for path in (RUNNER / "calibrate.py", Path(calibration_models.__file__))]
    steady = {name: fact for name, fact in facts.items() if name != "optimization"}
    key = (site.device.identity, steady, device.affinity, device.env, device.setup, request, method)
    peaks: dict[str, float] = json.loads(
        (context.store.cache.get("peaks", key, make).folder / "peaks.json").read_bytes()
    )
    return peaks


def find_peaks(context: CaseContext, site: DeviceSite, build: Build, facts: dict[str, str]) -> Peaks:
    """`facts` are those of the device and its runtime. When one changes, it is calibrated again."""
    name = context.case.device
    config, precision = context.config.devices[name].peaks, arithmetic_of(build)
    rates = {"flops_per_s": config.gflops.get(precision), "bytes_per_s": config.bandwidth_gb_s}
    given, measured = {key: rate * 1e9 for key, rate in rates.items() if rate}, dict[str, float]()
    why = "It cannot be calibrated for this app." if context.config.profile.calibrate else "Calibration is off."
    if len(given) < len(rates) and context.config.profile.calibrate:
        try:
            measured = {key: rate for key, rate in _calibrate(context, site, build, facts).items() if key not in given}
        except TransientError:
            raise
        except DeviceError as error:
            lines = [line.strip() for line in str(error).splitlines() if not line.startswith("Set the device")]
            why = f"Calibration, which needs Python and NumPy on the device, failed: {lines[-1]}"
    found = measured | given
    keys = {"flops_per_s": f"gflops for {precision}", "bytes_per_s": "bandwidth_gb_s"}
    missing = " and ".join(key for rate, key in keys.items() if rate not in found)
    return Peaks(
        found.get("flops_per_s"),
        found.get("bytes_per_s"),
        " and ".join(["config"] * bool(given) + ["calibrated"] * bool(measured)) or None,
        f"A peak is unknown: give {missing} in devices.{name}.peaks. {why}" if missing else None,
    )
