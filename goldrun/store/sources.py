"""Turns a config's sources (a path, hf:// or an export command) into local files."""

import functools
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote

from goldrun.schemas.config.document import Key
from goldrun.schemas.config.fields import HUB_ADDRESS, HUB_PREFIX, HUB_REPOSITORY, Export
from goldrun.schemas.errors import BuildError, ConfigError, InputError, suggest
from goldrun.store.cache import Cache
from goldrun.system.hashing import path_digest
from goldrun.system.process import run_process
from goldrun.system.progress import log


def require_path(path: Path, key: Key) -> Path:
    if not path.exists():
        siblings = sorted(entry.name for entry in path.parent.glob(f"*{path.suffix}"))
        advice = suggest(path.name, siblings) if siblings else "Paths are relative to the config file."
        raise ConfigError(f"{path} does not exist. {advice}", key=key)
    return path


@functools.cache
def _download(address: str, key: Key) -> Path:
    try:
        from huggingface_hub import errors, hf_hub_download
    except ImportError as error:
        raise ConfigError("hf:// needs huggingface_hub. Install goldrun's `hub` extra.", key=key) from error
    if not (parts := HUB_ADDRESS.fullmatch(address)):
        raise ConfigError(f"{address!r} does not name a file. Write hf://owner/repo/path/to/file.", key=key)
    revision = unquote(parts["revision"] or "") or None
    try:
        return Path(hf_hub_download(parts["repository"], parts["path"], revision=revision))
    except errors.LocalEntryNotFoundError as error:
        raise BuildError(f"{address} is not cached and could not be fetched: {error.__cause__ or error}") from error
    except (
        errors.EntryNotFoundError,
        errors.RepositoryNotFoundError,
        errors.RevisionNotFoundError,
        errors.HFValidationError,
    ) as error:
        raise ConfigError(
            f"the hub has no {address}. Check the name, and set HF_TOKEN for a private model.", key=key
        ) from error
    except Exception as error:  # The client's transport errors differ between its versions.
        raise BuildError(f"{address} could not be fetched: {error}") from error


@functools.cache
def _download_if_present(address: str, key: Key) -> Path | None:
    try:
        return _download(address, key)
    except (BuildError, ConfigError) as error:
        # The hub's client reports some of its refusals as a file that is not in its cache.
        cause = error.__cause__
        statuses = {getattr(getattr(x, "response", None), "status_code", 0) for x in (cause, cause and cause.__cause__)}
        if statuses & {403, 404} or (isinstance(error, BuildError) and _is_known_to_be_absent(address)):
            return None
        raise


def _is_known_to_be_absent(address: str) -> bool:
    """Without a network, the hub's cache still knows some files that the repository lacks."""
    from huggingface_hub import constants, try_to_load_from_cache

    parts = HUB_ADDRESS.fullmatch(address)
    assert parts
    found = try_to_load_from_cache(parts["repository"], parts["path"], revision=unquote(parts["revision"] or "main"))
    return found is not None or constants.HF_HUB_OFFLINE


def file_in(home: str, names: Sequence[str], key: Key) -> Path | None:
    """Returns the first of the named files that a folder or a repository has. A `home` that is a file is returned."""
    if HUB_REPOSITORY.fullmatch(home):
        return next(filter(None, (_download_if_present(f"{home}/{name}", key) for name in names)), None)
    path = _download(home, key) if home.startswith(HUB_PREFIX) else require_path(Path(home), key)
    return next((path / name for name in names if (path / name).is_file()), None) if path.is_dir() else path


def command_files(argv: Sequence[str], cwd: Path, declared: Sequence[Path], key: Key) -> dict[str, Path]:
    """Finds the files that a command reads, as far as goldrun can tell."""
    paths = {f"depends_on {n}": require_path(path, (*key, "depends_on")) for n, path in enumerate(declared)}
    # Also the words of a line that is given to a shell.
    for argument in (*argv, *(word.strip("\"'") for line in argv for word in re.split(r"[\s;&|<>()]+", line))):
        path = cwd / argument.rpartition("=")[2]
        if len(argument.encode()) < 255 and path.is_file():
            paths[argument] = path
    return paths


def command_dependencies(argv: Sequence[str], cwd: Path, declared: Sequence[Path], key: Key) -> dict[str, str]:
    return {name: path_digest(path) for name, path in command_files(argv, cwd, declared, key).items()}


def _export(export: Export, key: Key, cache: Cache, name: str) -> Path:
    if not any("{output}" in argument for argument in export.export):
        raise ConfigError('needs "{output}" among its arguments, as the path to write.', key=(*key, "export"))

    def make(folder: Path) -> None:
        output = folder / name
        argv = [
            argument.replace("{python}", sys.executable).replace("{output}", str(output)) for argument in export.export
        ]
        log.info("exporting: %s", " ".join(export.export))
        result = run_process(argv, cwd=export.cwd, timeout_s=export.timeout_s)
        if result.exit_code or not output.exists():
            outcome = "" if result.exit_code else " wrote nothing to {output} and"
            raise BuildError(f"The export command `{' '.join(export.export)}`{outcome} {result.complaint()}")

    dependencies = command_dependencies(export.export, export.cwd, export.depends_on, key)
    return cache.get("export", (export.export, str(export.cwd), dependencies, name), make).folder / name


def fetch(source: str | Export, key: Key, cache: Cache, *, export_name: str) -> Path:
    """Returns the source as a local path. `export_name` is the file name that an export command is given."""
    if isinstance(source, Export):
        return _export(source, key, cache, export_name)
    if source.startswith(HUB_PREFIX):
        return _download(source, key)
    return require_path(Path(source), key)


@contextmanager
def fetched(source: str | Export, key: Key, cache: Cache, *, export_name: str) -> Iterator[Path]:
    """Yields the source to be read. If that fails, an export's product leaves the cache, to be made again."""
    path = fetch(source, key, cache, export_name=export_name)
    try:
        yield path
    except InputError:
        if isinstance(source, Export):
            cache.discard(path.parent)
        raise
