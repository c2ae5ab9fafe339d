"""Lays out the store: reports, artifacts, the cache, and scratch space for runs in progress."""

import hashlib
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from goldrun.schemas.errors import DeviceError, GoldrunError, InputError
from goldrun.store.cache import Cache
from goldrun.store.inventory import taking_inventory
from goldrun.system.locks import locked
from goldrun.system.outputs import LOCK_SIGNATURE, is_foreign
from goldrun.system.progress import log

DEFAULT_STORE = ".goldrun"
#: A store is marked by an empty file that is named after this number, such as `format-1`.
STORE_FORMAT = 1
RUN_ID = re.compile(r"\d{8}T\d{9}-[0-9a-f]{4}")
#: A run holds this file in its scratch folder, which the file also marks as goldrun's.
_ALIVE_LOCK = "alive.lock"


def slug(name: str) -> str:
    """Turns a name into one that is safe for a file or for Prefect. Two names never get the same one."""
    plain = re.sub("[^a-z0-9]+", "-", name.lower())[:48].strip("-")
    return plain if plain == name else f"{plain}-{hashlib.sha256(name.encode()).hexdigest()[:8]}".lstrip("-")


def start_of(run_id: str) -> datetime:
    return datetime.strptime(run_id[:18], "%Y%m%dT%H%M%S%f").replace(tzinfo=UTC)


def is_run_id(name: str) -> bool:
    try:
        return bool(RUN_ID.fullmatch(name) and start_of(name))
    except ValueError:
        return False


def new_run_id() -> str:
    return f"{datetime.now(UTC):%Y%m%dT%H%M%S%f}"[:-3] + f"-{secrets.token_hex(2)}"


def _remove_scratch(work: Path) -> None:
    """Removes the mark last, so that the next run finishes a removal that was cut short."""
    with suppress(OSError):
        for path in work.iterdir():
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path, ignore_errors=True)
            elif path.name != _ALIVE_LOCK:
                path.unlink()
        if list(work.iterdir()) == [work / _ALIVE_LOCK]:
            (work / _ALIVE_LOCK).unlink()
        work.rmdir()


@dataclass(frozen=True)
class Store:
    """A store may be any folder, so goldrun takes nothing in it for its own without a sign of that."""

    root: Path
    _skipped: set[str] = field(default_factory=set, compare=False, repr=False)

    @classmethod
    def at(cls, path: str | Path | None) -> "Store":
        if "://" in str(path):
            raise InputError(f"The store {path} must be a folder. For reports to go there too, set `publish`.")
        store = cls(Path(path or DEFAULT_STORE).expanduser().absolute())
        for marker in store.root.glob("format-*"):
            is_newer = marker.name[7:].isdecimal() and int(marker.name[7:]) > STORE_FORMAT
            if is_newer and marker.is_file() and not marker.stat().st_size:
                raise InputError(
                    f"The store {store.root} is of {marker.name}, from a newer goldrun; this one reads up to "
                    f"format-{STORE_FORMAT}. Upgrade it, or choose another store with --store."
                )
        return store

    def create(self) -> None:
        try:
            for name in ("reports", "artifacts", "work"):
                (self.root / name).mkdir(parents=True, exist_ok=True)
            if not (marker := self.root / f"format-{STORE_FORMAT}").exists():
                marker.touch()
        except OSError as error:
            raise GoldrunError(
                f"The store {self.root} cannot be made: {error.strerror}. Choose another with --store."
            ) from error

    @property
    def cache(self) -> Cache:
        return Cache(self.root / "cache")

    def report(self, run_id: str) -> Path:
        return self.root / "reports" / run_id

    def artifacts(self, run_id: str) -> Path:
        return self.root / "artifacts" / run_id

    def work(self, run_id: str) -> Path:
        return self.root / "work" / run_id

    def goldens(self, name: str, case_id: str) -> Path:
        return self.root / "goldens" / slug(name) / Path(case_id).name

    def models(self, name: str) -> Path:
        return self.root / "models" / slug(name)

    @property
    def accepted(self) -> Path:
        return self.root / "accepted"

    @property
    def dashboard(self) -> Path:
        return self.root / "dashboard"

    def skip(self, problem: InputError) -> None:
        """Names a file that cannot be used, once however often it is met."""
        if str(problem) not in self._skipped:
            self._skipped.add(str(problem))
            log.warning("Skipped: %s", problem)

    def is_running(self, run_id: str) -> bool:
        lock = self.work(run_id) / _ALIVE_LOCK
        try:
            if lock.exists():
                with locked(lock, "a run", wait_s=0):
                    pass
        except (DeviceError, OSError) as error:
            return not isinstance(error, FileNotFoundError)
        return False

    def holding_off_runs(self) -> AbstractContextManager[None]:
        """Returns a lock that keeps runs from starting while it is held."""
        lock = self.root / "work" / "sweep.lock"
        # Taking a lock writes to it.
        return locked(lock.with_name("goldrun-sweep.lock") if is_foreign(lock, LOCK_SIGNATURE) else lock, "the store")

    def _clear_abandoned_scratch(self) -> None:
        for path in (self.root / "work").iterdir():
            if path.is_symlink() or not is_run_id(path.name.removesuffix("-freed")):
                continue
            with suppress(OSError):
                if path.name.endswith("-freed"):  # An earlier version's gc moved artifacts here to delete them.
                    shutil.rmtree(path)
                elif not (path / _ALIVE_LOCK).exists():
                    path.rmdir()  # It is empty if its run was killed before marking it.
                elif not self.is_running(path.name):
                    _remove_scratch(path)

    @contextmanager
    def working_on(self, run_id: str) -> Iterator[None]:
        """Provides the run's scratch folder, clears away those of killed runs, and lists the run's artifacts."""
        self.create()
        work = self.work(run_id)
        with ExitStack() as stack:
            with self.holding_off_runs():
                self._clear_abandoned_scratch()
                if self.is_running(run_id):
                    raise InputError(f"The run {run_id} is still going. Let it finish.")
                if work.exists() and not (work / _ALIVE_LOCK).exists():
                    raise InputError(f"{work} is in the way, and goldrun did not make it. Move it.")
                work.mkdir(exist_ok=True)
                stack.enter_context(locked(work / _ALIVE_LOCK, "the run"))
            stack.callback(_remove_scratch, work)
            stack.enter_context(taking_inventory(self.artifacts(run_id)))
            yield
