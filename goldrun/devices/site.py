"""A build and its inputs on a device, and the rules that every execution there follows."""

import functools
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext, suppress
from pathlib import Path, PurePosixPath
from typing import TypeVar

from goldrun.devices.board import Board
from goldrun.devices.sensors import conditions_between
from goldrun.devices.starting import why_not_started
from goldrun.devices.wrapped import WrappedSite
from goldrun.schemas.config.devices import DeviceConfig
from goldrun.schemas.errors import DeviceError, ExecutionError, TransientError
from goldrun.schemas.interfaces import OUTPUT_FILE, PROFILE_FOLDER, CommandResult, Device, Files, ProfilingDevice, Site
from goldrun.schemas.records import Conditions
from goldrun.schemas.telemetry import RUNTIMES_SILENT
from goldrun.system.locks import device_turn, host_work, quiet_host
from goldrun.system.process import NOT_FOUND

Result = TypeVar("Result")


class DeviceSite:
    """Holds the device from its first use. Leaving it as a context manager removes all that it put there."""

    def __init__(
        self,
        device: Device,
        config: DeviceConfig,
        *,
        name: str,
        scratch: Path,
        logs: Path,
        timeout_s: float,
    ) -> None:
        self.device = device
        self.board = Board(device, config, name)
        self.python = device.python
        self.launcher = config.launcher or []
        self.has_profiler = isinstance(device, ProfilingDevice)
        #: These were read around the latest timed execution.
        self.conditions = Conditions()
        self._config = config
        self._name = name
        self._scratch = scratch
        self._logs = logs
        self._timeout_s = timeout_s
        self._needs_turn = True
        self._held = ExitStack()
        self._root: PurePosixPath | None = None
        self._wanted: dict[str, Path] = {}
        self._pushed: dict[str, Path] = {}
        self._is_set_up = self._has_hung = False

    def __enter__(self) -> "DeviceSite":
        return self

    def __exit__(self, *_: object) -> None:
        with self._held, ExitStack() as stack:
            if self._has_hung:
                stack.callback(self.board.recover)
            stack.callback(self.device.close)
            if self._root:
                # What a dead link leaves behind, a later run clears away.
                with suppress(DeviceError):
                    self.board.tear_down(self._root)
                with suppress(DeviceError), host_work():
                    self.device.remove_folder(self._root)

    @property
    def root(self) -> PurePosixPath:
        return self._root or self.attempt(lambda root: root)

    @functools.cached_property
    def cores(self) -> list[int]:
        """Lists the cores that executions are pinned to, if any."""
        affinity = self._config.affinity
        return self.attempt(self.board.big_cores) if affinity == "big" else affinity

    @property
    def threads(self) -> int | None:
        """Runtimes count all of a device's cores, and would crowd that many threads onto the big ones."""
        return self._config.threads or (len(self.cores) if self._config.affinity == "big" else None)

    @property
    def build_folder(self) -> PurePosixPath:
        return self.root / "build"

    @property
    def inputs_folder(self) -> PurePosixPath:
        return self.root / "inputs"

    def attempt(self, action: Callable[[PurePosixPath], Result]) -> Result:
        """Calls `action` with the site's folder. After a lost link, the next call deploys again first."""
        if self._needs_turn:
            identity = self._config.lock or self.device.identity
            self._held.enter_context(device_turn(identity, self._name, self._config.wait_s))
            self._needs_turn = False

        try:
            root = self._root = self._root or self.device.make_folder()
            for name, local in self._wanted.items():
                if self._pushed.get(name) != local:
                    with host_work():
                        self.device.push(local, root / name)
                    self._pushed[name] = local
            if not self._is_set_up:
                self.board.set_up(root)
                self._is_set_up = True
            return action(root)
        except TransientError:
            self._pushed, self._is_set_up = {}, False
            self.device.close()
            raise

    def deploy(self, build: Path, inputs: Path) -> None:
        """Sends the build and its inputs, except for a folder that the site already holds."""
        self._wanted = {"build": build, "inputs": inputs}  # What an earlier trial put beside them may be gone.
        self.attempt(lambda root: None)

    def deploy_beside(self, name: str, build: Path, inputs: Path) -> Site:
        """Deploys a second build, and returns the site as that one sees it."""
        beside = WrappedSite(self, lambda _: (), {})
        self._wanted[name], beside.build_folder = build, self.root / name
        if inputs != self._wanted["inputs"]:
            self._wanted[f"{name}-inputs"], beside.inputs_folder = inputs, self.root / f"{name}-inputs"
        self.attempt(lambda root: None)
        return beside

    def provide(self, folder: Path) -> PurePosixPath:
        self._wanted[name := f"tools-{folder.name}"] = folder
        return self.attempt(lambda root: root / name)

    def new_folder(self, name: str) -> Path:
        """Makes a folder on the host, in the scratch space that executions leave their results in."""
        return Path(tempfile.mkdtemp(prefix=f"{name}-", dir=self._scratch))

    def execute(
        self,
        name: str,
        command: Callable[[PurePosixPath], Sequence[str]],
        *,
        files: Files,
        timed: bool,
        profiled: bool = False,
    ) -> Path:
        def once(root: PurePosixPath) -> Path:
            # A new folder each time, so that nothing from an earlier execution or try can be taken for a result.
            local = self.new_folder(name)
            remote, results, run = root / local.name, local / "results", self.device.run
            for file, content in files.items():
                (local / file).parent.mkdir(parents=True, exist_ok=True)
                (local / file).write_bytes(content(remote) if callable(content) else content)
            with host_work():
                self.device.push(local, remote)
            if profiled:
                assert isinstance(self.device, ProfilingDevice)
                run = functools.partial(self.device.run_profiled, results=local / PROFILE_FOLDER)
            self._check(name, result := self._run(run, command(remote), remote, timed=timed))
            with host_work():
                self.device.pull(remote, results)
                self.device.remove_folder(remote)
            (results / OUTPUT_FILE).write_text(result.output, "utf-8")
            if profiled:
                (local / PROFILE_FOLDER).rename(results / PROFILE_FOLDER)
            return results

        return self.attempt(once)

    def _run(
        self, run: Callable[..., CommandResult], argv: Sequence[str], cwd: PurePosixPath, *, timed: bool
    ) -> CommandResult:
        config = self._config
        threads = dict.fromkeys(("OMP_NUM_THREADS", "GOLDRUN_THREADS"), str(self.threads)) if self.threads else {}
        # As a mask, which is the one form that every taskset takes.
        pinning = ["taskset", f"{sum(1 << core for core in set(self.cores)):x}"] if self.cores else []
        turn = (quiet_host(config.wait_s) if timed else host_work()) if self.device.is_host else nullcontext()
        with turn:
            if timed:
                self.board.cool_down(cwd)
                before = self.board.sense(cwd)
            env = RUNTIMES_SILENT | threads | config.env
            result = run([*pinning, *argv], cwd=cwd, env=env, timeout_s=self._timeout_s)
            if timed and not result.exit_code:
                self.conditions = conditions_between(before, self.board.sense(cwd))
        return result

    def _check(self, name: str, result: CommandResult) -> None:
        if result.output:
            self._logs.mkdir(parents=True, exist_ok=True)
            with (self._logs / f"{name}.log").open("a") as log:
                log.write(result.output)
        self._has_hung = result.timed_out
        if result.exit_code or result.timed_out:
            problem, advice = f"The {name} execution on {self._name} {result.complaint()}", self._advice(result)
            kind = DeviceError if advice or result.exit_code == NOT_FOUND else ExecutionError
            raise kind(f"{problem}\n{advice}" if advice else problem)

    def _advice(self, result: CommandResult) -> str | None:
        """There is some only if the device is at fault, and not the app."""
        if result.timed_out:
            return "If it needs longer, raise profile.timeout_s."
        if result.exit_code == NOT_FOUND and self.python in result.output:
            return (
                f"Set the device's `python` to one that is installed there: it has no {self.python}. "
                "If it has no Python at all, write `python: null` and give app.sdk."
            )

        def ask(script: str, argument: str) -> str:
            return self.board.shell(script, self.root, argument).output

        return why_not_started(result, self._wanted.values(), ask, has_launcher=bool(self.launcher))
