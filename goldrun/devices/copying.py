"""A base for devices whose link copies files with one command, and runs a line with another."""

from abc import abstractmethod
from pathlib import Path, PurePosixPath
from shlex import quote
from typing import Literal

from goldrun.devices.shell import ShellDevice


class CopyingDevice(ShellDevice):
    """Only single files are copied: transports disagree on folders, and many drop execute bits."""

    @abstractmethod
    def copy(self, direction: Literal["push", "pull"], local: Path, remote: PurePosixPath) -> None: ...

    def send(self, archive: Path, folder: PurePosixPath) -> None:
        self.copy("push", archive, folder / "upload.tar")
        script = f"cd {quote(str(folder))} && tar xmf upload.tar && rm upload.tar"
        self.require("Unpacking an upload", self.call(script, self.config.transfer_timeout_s))

    def receive(self, folder: PurePosixPath, archive: Path) -> int:
        remote = folder.with_name(f"{folder.name}.tar")
        script = f"cd {quote(str(folder))} && tar cf {quote(str(remote))} ."
        self.require("Packing the results", self.call(script, self.config.transfer_timeout_s))
        self.copy("pull", archive, remote)
        self.require("Removing an archive", self.call(f"rm {quote(str(remote))}", self.config.transfer_timeout_s))
        return 0
