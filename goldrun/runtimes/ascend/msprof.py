"""Runs an execution under msprof, and sees to it that its profile is exported."""

import re
import shlex
import shutil
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath

from goldrun.devices.wrapped import WrappedSite
from goldrun.runtimes.ascend.toolkit import INSTALL, missing, on_host, with_toolkit
from goldrun.schemas.config.ascend import AscendAppConfig
from goldrun.schemas.errors import DeviceError
from goldrun.schemas.interfaces import PROFILE_FOLDER, Files, Site
from goldrun.system.process import NOT_FOUND

#: msprof takes the application as one text and splits it at spaces, so it is given a script.
_SCRIPT = "profiled.sh"
#: Boards keep msprof in /var.
_START = f'chmod 700 {_SCRIPT} && mkdir {PROFILE_FOLDER} && PATH=$PATH:/var && exec msprof "$@"'


class _UnderMsprof(WrappedSite):
    def __init__(self, site: Site, flags: Sequence[str]) -> None:
        super().__init__(site, lambda _: (), {})
        self._flags = flags

    def execute(
        self,
        name: str,
        command: Callable[[PurePosixPath], Sequence[str]],
        *,
        files: Files,
        timed: bool,
        profiled: bool = False,
    ) -> Path:
        def script(folder: PurePosixPath) -> bytes:
            return f"#!/bin/sh\ncd {shlex.quote(str(folder))} && exec {shlex.join(command(folder))}\n".encode()

        def msprof(folder: PurePosixPath) -> list[str]:
            own = f"--output={folder / PROFILE_FOLDER}", f"--application={folder / _SCRIPT}"
            return ["sh", "-c", _START, "sh", *own, *self._flags]

        return super().execute(name, msprof, files={**files, _SCRIPT: script}, timed=timed)


def under_profiler(site: Site, app: AscendAppConfig) -> Site:
    """Returns a site whose executions leave a PROFILE_FOLDER, from the device's own profiler if it has one."""
    if site.has_profiler:
        return with_toolkit(site, app, profiled=True)
    if bad := re.search(r"""[\s"'`\\%<>&$;|]""", str(site.build_folder)):
        raise DeviceError(
            f"msprof refuses {site.build_folder.parent}, which has {bad[0]!r} in its path. "
            "Choose another workdir or, on a local device, another --store."
        )
    return _UnderMsprof(with_toolkit(site, app), app.msprof_flags)


def _is_exported(folder: Path) -> bool:
    return any(folder.rglob("op_summary*.csv")) or any(folder.rglob("task_time*.csv"))


def exported_profile(execution: Path, app: AscendAppConfig) -> Path:
    recorded = execution / PROFILE_FOLDER
    if not any(map(Path.is_file, recorded.rglob("*"))):
        raise missing("The profiler recorded nothing", execution)
    if _is_exported(recorded):
        return recorded
    # In a folder whose path msprof accepts.
    with tempfile.TemporaryDirectory(prefix="goldrun-msprof-") as scratch:
        moved = shutil.move(recorded, scratch)
        result = on_host(app, [word.replace("{folder}", moved) for word in app.export_profile])
        shutil.move(moved, recorded)
    if result.exit_code or not _is_exported(recorded):
        advice = f"\n{INSTALL}" if result.exit_code == NOT_FOUND else ""
        said = f"{app.export_profile[0]} on the host {result.complaint()}{advice}"
        raise DeviceError(f"The profile is empty, or could not be exported. {said}").with_log("export", result.output)
    return recorded
