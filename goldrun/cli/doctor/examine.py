"""Runs the doctor's checks on the host and on each device."""

import functools
import os
import re
import shutil
import tempfile
import urllib.error
import urllib.request
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from goldrun.checks.goldens.command import command_goldens
from goldrun.cli.doctor.counters import examine_counters
from goldrun.cli.doctor.rehearsal import Rehearsal, checkup_of
from goldrun.data.prepare import prepare_inputs
from goldrun.devices.findings import ExaminedDevice, Finding, attempt, enough_space, unused
from goldrun.devices.kinds import open_site
from goldrun.devices.site import DeviceSite
from goldrun.runtimes.checkup import CUDA, CUDA_LIBRARIES
from goldrun.runtimes.context import open_context
from goldrun.schemas.config.cases import Case, expand_cases, load_document
from goldrun.schemas.config.root import CommandGolden
from goldrun.schemas.errors import DeviceError, GoldrunError, ServerError
from goldrun.store.cache import Cache
from goldrun.store.layout import Store
from goldrun.tensors.kernel import default_kernel

_LEAST_MB = 256
#: This script prints the path of a library that the loader, or a Python package beside the runtime, provides.
_FIND_LIBRARY = r"""
{ PATH=$PATH:/sbin ldconfig -p | sed -n "s/.* => //p"
  for folder in $(echo "$LD_LIBRARY_PATH" | tr : " "); do ls "$folder"/*; done
  "$2" -c "import glob, sys; [print(f) for p in sys.path for f in glob.glob(p + '/nvidia/*/lib/*')]"
} 2>/dev/null | grep "/lib$1\.so" | head -n 1
"""


def _store_space(store: Store) -> str:
    folder = next(path for path in (store.root, *store.root.parents) if path.exists())
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise GoldrunError(f"{folder} cannot be written: {error.strerror}. Choose another with --store.") from error
    return enough_space(
        shutil.disk_usage(folder).free / 2**20, _LEAST_MB, folder, "Free some, or choose another --store."
    )


def _kernel() -> str:
    if default_kernel() == "numpy":
        raise GoldrunError("The slower NumPy kernel is in use. For the C one, install a compiler, then goldrun again.")
    return default_kernel()


def _server(url: str) -> str:
    try:
        urllib.request.urlopen(f"{url.rstrip('/')}/health", timeout=10).close()
    except urllib.error.HTTPError as error:
        if error.code not in (401, 403):
            raise ServerError(f"{url} answers {error.code}. PREFECT_API_URL must end in /api.") from error
    except (OSError, ValueError) as error:
        raise ServerError(f"{url} does not answer: {error}. Start it, or unset PREFECT_API_URL.") from error
    return f"{url} answers"


def _check_link(site: DeviceSite) -> str:
    with site.board.trying():
        folder = site.execute("doctor", lambda _: ["cp", "sent", "echo"], files={"sent": b"1"}, timed=False)
    if (folder / "echo").read_bytes() != b"1":
        raise DeviceError("A file came back altered. Check the device's push and pull.")
    facts = site.attempt(site.board.facts)
    return ", ".join(facts[key] for key in ("phone", "chip", "host", "os", "architecture", "gpu") if key in facts)


def _shell(site: DeviceSite, script: str, *arguments: str) -> str:
    def ask(root: PurePosixPath) -> str:
        return site.board.shell(script, root, *arguments).output.strip()

    return site.attempt(ask)


def _device_space(site: DeviceSite, needed_mb: float) -> str:
    free = re.search(r"(\d+)\s+\d+%", _shell(site, "df -Pk ."))
    if not free:
        raise DeviceError("Its `df` did not tell the free space. Check by hand.")
    return enough_space(int(free[1]) / 1024, needed_mb, site.root.parent, "Free some, or choose another workdir.")


def _temperature(site: DeviceSite) -> str:
    if (found_c := site.attempt(site.board.sense).temperature_c) is None:
        raise DeviceError("cool_down_c is set, but it shows no temperature. Use cool_down_s.")
    return f"{found_c:g} °C"


def _reference_program(case: Case, golden: CommandGolden, store: Store, scratch: Path) -> str:
    context = open_context(Case(case.device, {}, case.config.model_copy(update={"samples": 1})), store)
    inputs = prepare_inputs(context.input_plan, context.config.seed, store.cache)
    made = command_goldens(golden, context.config, inputs, context.facts, Cache(scratch / "cache"), scratch)
    return f"wrote {', '.join(made.outputs or ())}"


def _gpu(site: DeviceSite) -> str:
    script = "nvidia-smi --query-gpu=name,driver_version --format=csv,noheader || head -n 1 /etc/nv_tegra_release"
    found = _shell(site, f'found=$({{ {script}; }} 2>/dev/null) && echo "$found" | tail -n 1')
    if not found:
        raise DeviceError("No NVIDIA GPU or driver was found. Install the driver, or choose another device.")
    return found


def _library(site: DeviceSite, title: str) -> str:
    if found := _shell(site, _FIND_LIBRARY, CUDA_LIBRARIES[title], site.python):
        return found
    raise DeviceError(
        f"lib{CUDA_LIBRARIES[title]}.so was not found. Install {title}, or add it to LD_LIBRARY_PATH in `env`."
    )


def _model_mb(case: Case) -> float:
    model = getattr(case.config.app, "model", None)
    return Path(model).stat().st_size / 2**20 if isinstance(model, str) and Path(model).is_file() else 0


def _examine_device(cases: Sequence[Case], store: Store, scratch: Path, *, needed: bool) -> Iterator[Finding]:
    name, config = cases[0].device, cases[0].config
    at_once = {"cool_down_s": 0, "cool_down_c": None, "cool_down_status": None}
    impatient = config.devices[name].model_copy(update={"retries": 0, "recover": [], "wait_s": 5} | at_once)
    case = Case(name, {}, config.model_copy(update={"devices": {name: impatient}}))
    with open_site(case, scratch, scratch / "logs") as site:
        yield (link := attempt(f"{name}: link", lambda: _check_link(site)))
        if reached := link.status == "passed":
            needed_mb = _LEAST_MB / 4 + 2 * max(map(_model_mb, cases))
            yield attempt(f"{name}: free disk", lambda: _device_space(site, needed_mb))
            if config.devices[name].cool_down_c is not None:
                yield attempt(f"{name}: temperature", lambda: _temperature(site))
        checkups = [checkup_of(open_context(each, store)) for each in cases]
        distinct = {
            (checkup.title, checkup.identity): (checkup, each) for checkup, each in zip(checkups, cases, strict=True)
        }
        for checkup, each in distinct.values():
            subject, required = f"{name}: {checkup.title}", needed or each is cases[0]
            rehearsal = Rehearsal(each, store, scratch, checkup.tiny)
            built = attempt(f"{subject}, build", rehearsal.build, needed=required)
            if built.status != "passed" or checkup.shows_build:
                yield built
            if needed and rehearsal.is_built and checkup.builds_sources:
                yield attempt(f"{subject}, your sources", Rehearsal(each, store, scratch, None).build)
            if rehearsal.is_built and reached:
                yield attempt(subject, functools.partial(rehearsal.run, site), needed=required)
        if reached:
            yield from checkups[0].examine(site, name)
            if isinstance(site.device, ExaminedDevice):
                subject, check = site.device.check_profiler()
                yield attempt(f"{name}: {subject}", check, needed=checkups[0].has_profiler)
            yield from examine_counters(
                site, cases, in_app=open_context(cases[0], store).app.capabilities.counts_in_process
            )
        needs = {title for checkup in checkups for title in checkup.needs}
        checks = {CUDA: lambda: _gpu(site)} | {
            title: functools.partial(_library, site, title) for title in CUDA_LIBRARIES
        }
        for title, check in checks.items() if reached else ():
            yield attempt(f"{name}: {title}", check, needed=needed) if title in needs else unused(f"{name}: {title}")


def _default_cases() -> list[Case]:
    """Returns the cases to examine without a config: each kind of app on this machine, the default first."""
    apps = [
        {"kind": "onnx", "model": "unused"},
        {"kind": "onnx", "model": "unused", "runtime": "openvino"},
        *({"kind": "native", "sources": ".", "target": target} for target in ("c", "cuda")),
        {"kind": "matlab", "sources": ".", "function": "unused"},
    ]
    return expand_cases(load_document({"name": "doctor", "golden": {"path": "."}, "sweep": {"app": apps}}))


def examine(cases: Sequence[Case] | None, store: Store) -> Iterator[Finding]:
    """Yields a finding for each check. Without cases it examines this machine, and only a default run's needs fail."""
    yield attempt("store", lambda: _store_space(store))
    yield attempt("metrics kernel", _kernel, needed=False)
    if url := os.environ.get("PREFECT_API_URL"):
        yield attempt("Prefect server", lambda: _server(url))
    by_device: dict[tuple[str, str], list[Case]] = {}
    for case in cases or _default_cases():
        settings = case.config.devices[case.device].model_dump_json(exclude={"threads"})
        by_device.setdefault((case.device, settings), []).append(case)
    with tempfile.TemporaryDirectory(prefix="goldrun-") as scratch:
        goldens = {case.config.golden.model_dump_json(): case for case in cases or ()}
        for case in goldens.values():
            if isinstance(golden := case.config.golden, CommandGolden):
                yield attempt(
                    "reference program", functools.partial(_reference_program, case, golden, store, Path(scratch))
                )
        for own in by_device.values():
            yield from _examine_device(own, store, Path(scratch), needed=cases is not None)
