"""Runs the toolkit's programs, on the host and on a device."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from goldrun.devices.wrapped import WrappedSite
from goldrun.schemas.config.ascend import AscendAppConfig
from goldrun.schemas.errors import DeviceError, TransientError
from goldrun.schemas.interfaces import OUTPUT_FILE, CommandResult, Site, last_lines
from goldrun.system.process import run_process

_SCRIPT = Path(__file__).with_name("cann.sh")

LIBRARY = "libascendcl.so"
INSTALL = "Install Huawei's CANN toolkit on this machine, or name its set_env.sh in app.set_env."


def library_advice(folder: str | None = None) -> str:
    folder = folder or f"<the folder of {LIBRARY}>"
    return (
        "Name the toolkit's set_env.sh in app.device_set_env or, as root on the device:\n"
        f"  echo {folder} >> /etc/ld.so.conf\n  ldconfig"
    )


def host_prefix(app: AscendAppConfig) -> list[str]:
    return ["sh", str(_SCRIPT), str(app.set_env or "")]


def on_host(app: AscendAppConfig, argv: Sequence[str], cwd: Path | None = None) -> CommandResult:
    return run_process([*host_prefix(app), *argv], cwd=cwd, timeout_s=app.build_timeout_s)


def with_toolkit(site: Site, app: AscendAppConfig, *, profiled: bool = False) -> WrappedSite:
    prefix = ["sh", _SCRIPT.name, app.device_set_env or ""]
    return WrappedSite(site, lambda _: prefix, {_SCRIPT.name: _SCRIPT.read_bytes()}, profiled=profiled)


def _advice(output: str) -> str:
    if f"{LIBRARY}: cannot open" in output:
        return f"\nThe loader does not find {LIBRARY}. {library_advice()}"
    if "No module named ais_bench" in output or "No module named 'aclruntime'" in output:
        return "\nInstall Huawei's aclruntime and ais_bench wheels into the device's `python`."
    if "path contains illegal char" in output:
        return "\nChoose a workdir or, on a local device, a --store whose whole path has only those characters."
    if "ndata.shape:() " in output:
        return "\nais_bench cannot save a scalar. Declare that output's empty shape in the model, so goldrun sees it."
    if "msprof: not found" in output or "msprof: command not found" in output:
        return "\nName the toolkit's set_env.sh in app.device_set_env, or set profile.operator_runs to 0."
    return ""


@contextmanager
def advising() -> Iterator[None]:
    """Adds the next step to an execution's error, where its output tells one."""
    try:
        yield
    except DeviceError as error:
        if not isinstance(error, TransientError):
            error.args = (f"{error}{_advice(str(error))}",)
        raise


def missing(what: str, folder: Path) -> DeviceError:
    """Returns the error for an execution that exited 0 and did not do its work, as Huawei's tools can."""
    tail = last_lines((folder / OUTPUT_FILE).read_text("utf-8"))
    ending = f":\n{tail}{_advice(tail)}" if tail else " and printed nothing."
    return DeviceError(f"{what}. The execution exited with status 0{ending}")
