"""The `adc` device: an SSH board whose daemon, ada, starts programs under the profiler."""

import itertools
import socket
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from shlex import quote

from pydantic import BaseModel, ConfigDict

from goldrun.devices.ssh import SshDevice
from goldrun.schemas.config.devices import ADC_WORKSPACE, AdcDeviceConfig
from goldrun.schemas.errors import DeviceError
from goldrun.schemas.interfaces import CommandResult
from goldrun.system.process import NOT_FOUND, run_process

#: The daemon passes on neither arguments nor an environment, so it starts this script, which does.
_LAUNCHER = "main"
#: The toolkit's installer leaves adc here, off the path.
_USUAL_ADC = Path("/usr/local/Ascend/ascend-toolkit/latest/toolkit/bin/adc")

_jobs = itertools.count(1)


class ProfileJob(BaseModel):
    """The value of --profile. adc takes numbers only as strings."""

    model_config = ConfigDict(strict=True, frozen=True)

    job_id: str
    app: str
    app_dir: str
    result_dir: str
    profiling_options: str
    devices: str


class AdcDevice(SshDevice):
    def __init__(self, config: AdcDeviceConfig, scratch: Path) -> None:
        super().__init__(config, scratch)
        self._settings = config

    @property
    def daemon(self) -> str:
        """Returns the daemon's IPv4 address and port, since adc takes no host name."""
        name = self._settings.adc_host or self.route.get("hostname", self._settings.host)
        try:
            return f"{socket.gethostbyname(name)}:{self._settings.adc_port}"
        except (OSError, UnicodeError) as error:
            raise DeviceError(f"{name} has no IPv4 address here, which adc needs. Set adc_host.") from error

    def _send_launcher(self, script: str, folder: PurePosixPath) -> None:
        with tempfile.TemporaryDirectory(dir=self._scratch) as local:
            (launcher := Path(local, _LAUNCHER)).write_text(
                f"#!/bin/sh\n({script}) </dev/null >{quote(str(folder))}/log 2>&1\nstatus=$?\n"
                f"echo $status >{quote(str(folder))}/status\nexit $status\n"
            )
            launcher.chmod(0o755)
            self.push(launcher.parent, folder)

    def check_profiler(self) -> tuple[str, Callable[[], str]]:
        return "adc's daemon", self._reach_daemon

    def _reach_daemon(self) -> str:
        host, _, port = self.daemon.partition(":")
        try:
            socket.create_connection((host, int(port)), timeout=10).close()
        except OSError as error:
            raise DeviceError(f"{self.daemon} does not answer: {error}. Start ada there, or set adc_port.") from error
        return f"{self.daemon} answers"

    def run_profiled(
        self, argv: Sequence[str], *, cwd: PurePosixPath, env: Mapping[str, str], timeout_s: float, results: Path
    ) -> CommandResult:
        settings, folder = self._settings, cwd / "out"
        results.mkdir()
        tempfile.TemporaryFile(dir=results).close()
        self._send_launcher(self.supervising(argv, cwd, env, timeout_s, on_link=False), folder)
        job = ProfileJob(
            job_id=str(next(_jobs)),
            app=_LAUNCHER,
            # The daemon expands this, by its own settings.
            app_dir=f"~/{ADC_WORKSPACE}/{folder.relative_to(self._home)}",
            result_dir=str(results),
            profiling_options=settings.profiling_options,
            devices=str(settings.npu),
        )
        program = str(_USUAL_ADC) if settings.adc == "adc" and _USUAL_ADC.exists() else settings.adc
        adc = run_process([program, "--host", self.daemon, "--profile", job.model_dump_json()], timeout_s=timeout_s)
        # What adc makes of the app's failure is not documented, so the launcher's own record decides.
        record = self.call(
            f"cd {quote(str(folder))} && cat log && read -r status 2>/dev/null <status && exit $status", 120
        )
        has_ended = not self.call(f"test -e {quote(str(folder))}/status", 120).exit_code
        if adc.timed_out or (has_ended and (record.exit_code or not adc.exit_code)):
            return self.ended(replace(adc, exit_code=record.exit_code, output=adc.output + record.output))
        self.ended(replace(adc, timed_out=True))
        advice = f"Check that ada runs there, as the user that SSH logs in as, with its workspace at {self._home}."
        if adc.exit_code == NOT_FOUND:
            advice = "Install the toolkit that has adc on this machine, or set the device's `adc`."
        what = "profile" if has_ended else "run"
        raise DeviceError(
            f"The daemon at {self.daemon} did not {what} the app. adc {adc.complaint()}\n{advice}"
        ).with_log("adc", adc.output)
