"""Keeps in the store what `goldrun serve` must know of a config while the config's file is broken or gone."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from pydantic import BaseModel, TypeAdapter

from goldrun.schemas.config.extending import files_of
from goldrun.schemas.config.unattended import GcConfig, Heartbeat, Notify, Schedule
from goldrun.schemas.zoos import Member
from goldrun.store.layout import Store
from goldrun.system.hashing import digest_of, file_digest
from goldrun.system.outputs import replacing

_FOLDER = "goldrun-serve"
_HASH = "[0-9a-f]" * 32
_NIGHT = "night-%Y%m%dT%H%M%S.json"
_MEMBER = TypeAdapter(Member)


class ServeSettings(BaseModel):
    """The parts of a config that `serve` itself uses, as they were when the config was last whole."""

    config: Path
    name: str
    schedule: Schedule | None
    notify: Notify | None
    heartbeat: Heartbeat | None
    gc: GcConfig | None
    #: This is true if the cases share one ONNX model, which can then be validated.
    has_one_model: bool
    #: This is that model's file, or None if it is exported or downloaded.
    model_file: Path | None


class PostponedValidation(BaseModel):
    """A validation that could not start, and the version of the config that it met."""

    model: str
    baseline: str
    config_version: str | None


def config_version(config: Path) -> str | None:
    """Returns a hash of the file and of those that it extends, or None if one cannot be read."""
    with suppress(OSError):
        own, *bases = map(file_digest, files_of(config))
        return digest_of(own, bases) if bases else own
    return None


def _read_settings(path: Path) -> ServeSettings | None:
    with suppress(OSError, ValueError):
        return ServeSettings.model_validate_json(path.read_bytes())
    return None


def all_settings(store: Store) -> dict[Path, ServeSettings | None]:
    """Returns the settings of each config that was served from the store, by their folder. Damaged ones are None."""
    return {path.parent: _read_settings(path) for path in sorted(store.root.glob(f"{_FOLDER}/{_HASH}/settings.json"))}


@dataclass(frozen=True)
class ServeMemory:
    """Reads and writes one config's folder, which is named after its path, as its name cannot always be read."""

    store: Store
    config: Path

    @property
    def folder(self) -> Path:
        return self.store.root / _FOLDER / digest_of(str(self.config))[:32]

    def _write(self, name: str, text: str) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        with replacing(self.folder / name) as partial:
            partial.write_text(text, "utf-8")

    def recall(self) -> ServeSettings | None:
        return _read_settings(self.folder / "settings.json")

    def remember(self, settings: ServeSettings) -> None:
        self._write("settings.json", settings.model_dump_json(indent=2))

    def checked_until(self) -> datetime | None:
        """Returns the time up to which each scheduled run is accounted for."""
        with suppress(OSError, ValueError):
            return datetime.fromisoformat((self.folder / "checked-until").read_text())
        return None

    def set_checked_until(self, time: datetime) -> None:
        self._write("checked-until", time.isoformat())

    def leave_for_the_night(self, due: datetime, member: Member) -> None:
        """Keeps how the nightly that was `due` then has ended, until `serve` sums that night up."""
        self._write(due.astimezone(UTC).strftime(_NIGHT), _MEMBER.dump_json(member).decode())

    def nights(self) -> dict[datetime, Member]:
        found = {}
        for path in self.folder.glob("night-*.json"):
            with suppress(OSError, ValueError):
                found[datetime.strptime(path.name, _NIGHT).replace(tzinfo=UTC)] = _MEMBER.validate_json(
                    path.read_bytes()
                )
        return found

    def forget_night(self, due: datetime) -> None:
        (self.folder / due.strftime(_NIGHT)).unlink(missing_ok=True)

    def postpone(self, model: str, baseline: str, version: str | None) -> None:
        request = PostponedValidation(model=model, baseline=baseline, config_version=version)
        self._write(f"postponed-{digest_of(model, baseline)[:32]}.json", request.model_dump_json())

    def postponed(self) -> dict[Path, PostponedValidation]:
        found = {}
        for path in self.folder.glob(f"postponed-{_HASH}.json"):
            with suppress(OSError, ValueError):
                found[path] = PostponedValidation.model_validate_json(path.read_bytes())
        return found
