"""Notices that a model's files have changed, and remembers the model that a changed one must be held against."""

import json
import re
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path

from goldrun.models.copies import copy_model
from goldrun.schemas.config.cases import Case
from goldrun.schemas.config.fields import Export
from goldrun.schemas.config.plugins import MODELS, class_of
from goldrun.schemas.errors import ConfigError, GoldrunError, explain
from goldrun.schemas.records import ModelFacts
from goldrun.store.layout import Store
from goldrun.system.locks import locked

_KEY = ("app", "model")
#: Events name a model by its file alone, so only this kind is validated on them.
_KIND, MODEL_FILE = "onnx", "model.onnx"
_DIGEST = "[0-9a-f]" * 64


def single_model(cases: Sequence[Case]) -> str | Export:
    choices = [case.config.app.chosen_model() for case in cases]
    models = [choice.source for choice in choices if choice and choice.kind == _KIND]
    if len(models) < len(choices) or any(model != models[0] for model in models):
        raise ConfigError(
            f"{cases[0].config.name} cannot be validated on an event: its cases must share one ONNX model."
        )
    return models[0]


@dataclass(frozen=True)
class LastGoodModels:
    """Keeps a copy of one config's last good model, since the next model overwrites the file itself.

    Each copy is a folder that is named by the model's hash. A list of its files lies beside it, and only the files on
    such a list are ever deleted.
    """

    store: Store
    name: str

    @property
    def folder(self) -> Path:
        """The folder is one level down, because `models/NAME` may be the user's own."""
        return self.store.models(self.name) / "goldrun-last-good"

    def lock(self) -> AbstractContextManager[None]:
        self.folder.mkdir(parents=True, exist_ok=True)
        return locked(self.folder / "validation.lock", "an earlier validation")

    def facts_of(self, source: str | Export) -> ModelFacts:
        facts: ModelFacts = class_of(MODELS, _KIND)(source, _KEY, self.store.cache).describe()
        return facts

    def keep(self, model: ModelFacts) -> Path:
        """Copies the model and returns the copy, which lasts until `settle_on` is called with another."""
        if (good := self.good) and good.parent.name == model.digest and good.exists():
            return good
        (self.folder / f"{model.digest}.json").write_text(json.dumps([MODEL_FILE, *model.external_files]))
        return copy_model(model, self.folder / model.digest / MODEL_FILE)

    @property
    def good(self) -> Path | None:
        """Returns the last good model's copy. Earlier releases kept theirs one level up, where it is only read."""
        for folder in (self.folder, self.folder.parent):
            mark = folder / "good"
            if mark.is_file() and re.fullmatch(_DIGEST.encode(), digest := mark.read_bytes()):
                return folder / digest.decode() / MODEL_FILE
        return None

    def settle_on(self, kept: Path | None) -> None:
        """Makes a copy the last good model, and deletes the other copies."""
        if kept and kept != self.good:
            (partial := self.folder / "good.partial").write_text(kept.parent.name)
            partial.replace(self.folder / "good")
        for listing in self.folder.glob(f"{_DIGEST}.json"):
            if not kept or listing.stem != kept.parent.name:
                self._delete_copy(listing)

    def _delete_copy(self, listing: Path) -> None:
        with suppress(ValueError):  # A list that was cut short was never followed by a copy.
            for name in json.loads(listing.read_text()):
                (self.folder / (file := Path(listing.stem, name))).unlink(missing_ok=True)
                for parent in file.parents[:-1]:
                    with suppress(OSError):  # It holds something else.
                        (self.folder / parent).rmdir()
        listing.unlink()


class Watcher:
    """Watches a model. A change counts once its files have been still for a while, are whole, and hold new content."""

    def __init__(
        self, models: LastGoodModels, path: Path, settle_s: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.path, self._models, self._settle_s, self._clock = path, models, settle_s, clock
        self._digest = models.good.parent.name if models.good else None
        self._external_files: tuple[str, ...] = ()
        self._changed_at = clock()
        self._problem: str | None = None
        self._seen: object = None
        self._still_since: float | None = None

    def _look(self) -> list[tuple[int, int, int] | None]:
        paths = (self.path, *(self.path.parent / name for name in self._external_files))
        try:
            return [(each.st_ino, each.st_size, each.st_ctime_ns) for each in map(Path.stat, paths)]
        except OSError:
            return [None]

    def problem_lasting(self, seconds: float) -> str | None:
        """Says why the files are no whole model, once they have been left like that for so long."""
        return self._problem if self._clock() - self._changed_at >= seconds else None

    def has_changed(self) -> bool:
        """Returns True once for each change. Call it every second or so."""
        if (now := self._look()) != self._seen:
            self._seen, self._problem = now, None
            self._changed_at = self._still_since = self._clock()
        if self._still_since is None or self._clock() - self._still_since < self._settle_s:
            return False
        self._still_since = self._clock()
        try:
            model = self._models.facts_of(str(self.path))
        except (GoldrunError, OSError) as error:
            self._problem = explain(error)
            return False
        earlier, self._external_files, self._problem = self._external_files, model.external_files, None
        if model.external_files != earlier or self._look() != now:
            return False
        self._still_since, is_new, self._digest = None, model.digest != self._digest, model.digest
        return is_new
