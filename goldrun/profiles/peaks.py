"""A device's peaks, from the config or from a short calibration on the device."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from goldrun.devices.site import DeviceSite
from goldrun.runner import calibrate
from goldrun.runner.environment import user_cache
from goldrun.runner.host import runner_command, runner_files
from goldrun.runtimes import calibration_models
from goldrun.runtimes.context import CaseContext
from goldrun.schemas.dtypes import Precision
from goldrun.schemas.errors import DeviceError, TransientError
from goldrun.schemas.interfaces import CalibratingRuntime
from goldrun.schemas.profiles import Peaks
from goldrun.schemas.records import Build
from goldrun.store.cache import Cache
from goldrun.system.hashing import file_digest
from goldrun.system.progress import log


def arithmetic_of(build: Build) -> Precision:
    """Returns the precision that the hardware really computes in."""
    has_float_products = build.effective_precision == "int4" or (build.scheme and build.scheme.recipe == "weights")
    return "fp32" if build.emulated or has_float_products else build.effective_precision


def _cache_of_peaks(of_store: Cache) -> Cache:
    """Peaks belong to a device, so all stores share them. An account without a home of its own uses the store's."""
    with suppress(OSError, RuntimeError):
        (folder := user_cache("peaks")).mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            return Cache(folder)
    return of_store


def _calibrate(context: CaseContext, site: DeviceSite, build: Build, facts: dict[str, str]) -> dict[str, float]:
    runtime, device, precision = context.app.runtime, context.config.devices[context.case.device], arithmetic_of(build)
    is_launched = bool(device.launcher) and runtime.capabilities.uses_launcher
    if is_launched and device.is_emulated(uses_launcher=True):
        return {}
    on_cpu = runtime.capabilities.accelerator is None and not is_launched
    own = runtime.calibration(site, build, precision) if isinstance(runtime, CalibratingRuntime) else None
    if not (own or on_cpu):
        return {}
    request: dict[str, Any] = {"threads": site.threads, "bandwidth": on_cpu, "numpy": on_cpu and precision == "fp32"}
    request |= {"engine": own and own.settings}

    def make(folder: Path) -> None:
        log.info("calibrating the device's peaks")
        models = calibration_models.calibration_models(own.precision, symmetric=own.symmetric) if own else []
        asked = request | {"models": [{"file": m.file, "shape": m.shape, "flops": m.flops} for m in models]}
        files = {model.file: model.content for model in models} | runner_files(asked, own.modules if own else ())
        command = own.command if own and own.command else runner_command(site.python, "calibrate")
        results = site.execute("calibration", lambda _: command, files=files, timed=True)
        if not (results / "peaks.json").exists():
            raise DeviceError(f"{site.python!r} left no result.")
        (folder / "peaks.json").write_bytes((results / "peaks.json").read_bytes())

    method = [file_digest(Path(module.__file__ or "")) for module in (calibrate, calibration_models)]
    steady = {name: fact for name, fact in facts.items() if name != "optimization"}
    key = (site.device.identity, steady, device.affinity, device.env, device.setup, request, method)
    entry = _cache_of_peaks(context.store.cache).get("peaks", key, make)
    peaks: dict[str, float] = json.loads((entry.folder / "peaks.json").read_bytes())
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
        " and ".join(source for source, rates in (("config", given), ("calibrated", measured)) if rates) or None,
        f"A peak is unknown: give {missing} in devices.{name}.peaks. {why}" if missing else None,
    )
