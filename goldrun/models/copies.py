"""Copies a model with its weight files, and makes sure that the copy is the model that was hashed."""

import shutil
from pathlib import Path

from goldrun.schemas.errors import ChangedFileError
from goldrun.schemas.records import Entry, ModelFacts
from goldrun.store.cache import Cache
from goldrun.system.hashing import digest_of, file_digest

#: A model lies in this folder of its cache entry.
MODEL_FOLDER = "model"


def model_digest(model: Path, external_files: tuple[str, ...]) -> str:
    own = file_digest(model)
    return digest_of(own, [file_digest(model.parent / name) for name in external_files]) if external_files else own


def copy_model(model: ModelFacts, target: Path) -> Path:
    """Copies a model to `target`. Its weight files keep their names, and lie beside it."""
    pairs = {model.path: target} | {model.path.parent / name: target.parent / name for name in model.external_files}
    for source, copy in pairs.items():
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, copy)
    if model_digest(target, model.external_files) != model.digest:
        raise ChangedFileError(f"{model.path} changed while it was being copied. Run again once it is written.")
    return target


def fixed_copy(model: ModelFacts, file_name: str, cache: Cache) -> tuple[Entry, Path]:
    """Returns the cache's copy and its main file. It is also the build of a runtime that takes the model as it is."""

    def make(folder: Path) -> None:
        copy_model(model, folder / MODEL_FOLDER / file_name)

    entry = cache.get("build", (model.digest, file_name), make)
    return entry, entry.folder / MODEL_FOLDER / file_name
