"""The `ssh` device, on the system's OpenSSH client."""

import re
import subprocess
import tempfile
from functools import cached_property
from pathlib import Path, PurePosixPath
from shlex import quote

from goldrun.devices.shell import ShellDevice
from goldrun.schemas.config.devices import SshLinkConfig
from goldrun.schemas.errors import DeviceError, TransientError
from goldrun.schemas.interfaces import CommandResult
from goldrun.system.process import NOT_FOUND, if_killed, run_process, supervised

#: These win over the user's ssh config.
_OPTIONS = (
    "BatchMode=yes", "StrictHostKeyChecking=yes", "NoHostAuthenticationForLocalhost=no", "RequestTTY=no",
    "RemoteCommand=none", "ClearAllForwardings=yes", "ControlPersist=no", "LogLevel=ERROR", "ServerAliveInterval=10",
    "ServerAliveCountMax=3",
)  # fmt: skip

#: Trying again would not help after these messages of ssh's. Each has the advice that would.
_PERMANENT_FAILURES = {
    "IDENTIFICATION HAS CHANGED": "Its host key has changed. If you expected that, remove the old one: ssh-keygen -R.",
    "Host key verification failed": "Its host key is not known. Connect once with ssh, and check the key it shows.",
    "Permission denied|Too many auth": "goldrun never asks for a password. Set identity_file, or use an agent.",
    "not resolve hostname(?!.*Temporary)": "Check the host's name.",
    "[Bb]ad configuration|Can't open user config|Bad owner|Unable to negotiate": "Check your ssh config.",
}


def _file_option(name: str, path: Path) -> str:
    escaped = str(path).replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
    return f'{name}="{escaped}"'


class SshDevice(ShellDevice):
    holds_input = True

    def __init__(self, config: SshLinkConfig, scratch: Path) -> None:
        super().__init__(config, scratch)
        self._host = config.host
        self._socket: Path | None = None
        options = [*_OPTIONS, f"ConnectTimeout={config.connect_timeout_s}"]
        if config.identity_file:
            options += [_file_option("IdentityFile", config.identity_file), "IdentitiesOnly=yes"]
        if config.known_hosts:
            options.append(_file_option("UserKnownHostsFile", config.known_hosts))
        flags = {"-F": config.ssh_config, "-l": config.user, "-p": config.port, "-J": config.jump}
        # A jump host's own ssh takes none of the options. With no terminal and no dialog, it cannot ask either.
        self._ssh = ["env", "SSH_ASKPASS_REQUIRE=never", "ssh", *(f"-o{option}" for option in options)]
        self._ssh += [word for flag, value in flags.items() if value for word in (flag, str(value))]

    @cached_property
    def route(self) -> dict[str, str]:
        """Returns the host name, port and jump host that ssh would really use."""
        settings = run_process([*self._ssh, "-G", "--", self._host], timeout_s=60).output
        return dict(sorted(re.findall(r"^(hostname|port|proxyjump) (.*\S)", settings, re.M)))

    @property
    def identity(self) -> str:
        """Names the device by its route, so that two aliases of one board are one device."""
        return " ".join(f"{key} {value}" for key, value in self.route.items()) or self._host

    def argv(self, line: str) -> list[str]:
        # Without a master at the socket, ssh connects by itself.
        return [*self._ssh, "-oControlMaster=no", "-S", str(self._socket or "none"), "--", self._host, line]

    def _share_a_connection(self) -> None:
        """Opens a master connection, which makes each further command about twenty times quicker to start."""
        # A socket's path is limited to about 100 bytes, so it cannot lie in the store.
        self._socket = Path(
            self.resources.enter_context(tempfile.TemporaryDirectory(prefix="goldrun-", dir="/tmp")), "ssh"
        )
        self.resources.enter_context(if_killed(["rm", "-rf", str(self._socket.parent)]))
        master = [*self._ssh, "-oControlMaster=yes", "-S", str(self._socket), "-N", "--", self._host]
        self.resources.enter_context(supervised(master, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL))

    def push(self, local: Path, remote: PurePosixPath) -> None:
        if self._socket is None:
            self._share_a_connection()
        super().push(local, remote)

    def link_error(self, result: CommandResult, *, started: bool) -> DeviceError:
        said = f"ssh to {self._host} {result.complaint(lines=4)}"
        if result.exit_code == NOT_FOUND:
            return DeviceError(f"{said}\nInstall the OpenSSH client here, and a POSIX `sh` on the device.")
        for pattern, advice in _PERMANENT_FAILURES.items():
            # Before the script starts, whatever is printed is ssh's own.
            if result.exit_code == 255 and not started and re.search(pattern, result.output):
                return DeviceError(f"{said}\n{advice}")
        return TransientError(said)

    def send(self, archive: Path, folder: PurePosixPath) -> None:
        with archive.open("rb") as file:
            script = f"cd {quote(str(folder))} && tar xmf -"
            self.require("Unpacking an upload", self.call(script, self.config.transfer_timeout_s, stdin=file))

    def receive(self, folder: PurePosixPath, archive: Path) -> int:
        with archive.open("w+b") as file:
            script = f"cd {quote(str(folder))} && tar cf - ."
            self.require("Packing the results", self.call(script, self.config.transfer_timeout_s, stdout=file))
            file.seek(0)
            before, mark, _ = file.read(1 << 20).partition(f"{self.mark}\n".encode())
            return len(before + mark)

    def close(self) -> None:
        super().close()
        self._socket = None
