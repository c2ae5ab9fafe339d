"""Finds the configs that a command line names, in folders too."""

import difflib
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from goldrun.schemas.config.document import read_document
from goldrun.schemas.config.extending import EXTENDS, files_of
from goldrun.schemas.config.root import Config
from goldrun.schemas.errors import ConfigError

_SUFFIXES = (".yaml", ".yml")
#: A store's reports and reproducers have files named config.yaml.
_IN_A_STORE = ("reports", "artifacts", "work", "cache", "goldens", "models")


@dataclass(frozen=True)
class FoundConfigs:
    paths: list[Path]
    #: These YAML files lie in the folders, but are neither configs nor extended by one.
    passed_over: list[Path]


def is_zoo(arguments: Sequence[str]) -> bool:
    return len(arguments) > 1 or any(os.path.isdir(os.path.expanduser(each)) for each in arguments)  # noqa: PTH111, PTH112


def _yaml_files(folder: Path) -> Iterator[Path]:
    for top, folders, files in os.walk(folder):
        is_store = any(name.startswith("format-") and name[7:].isdecimal() for name in files)
        unwanted = ("node_modules", *(_IN_A_STORE if is_store else ()))
        kept = (name for name in folders if name[0] != "." and name not in unwanted)
        folders[:] = sorted(name for name in kept if not Path(top, name, "pyvenv.cfg").exists())
        yield from (Path(top, name) for name in sorted(files) if name[0] != "." and name.lower().endswith(_SUFFIXES))


def _is_config(path: Path, *, is_extended: bool, is_named: bool) -> bool:
    """A file that cannot be read counts as one, so that it is reported. A base without a name does not."""
    try:
        keys = read_document(path).data.keys()
    except ConfigError as error:
        return not is_extended and (is_named or "holds no keys" not in str(error))
    if "name" not in keys:
        return not is_extended and (is_named or bool(keys & {"app", EXTENDS}))
    has_own_keys = len(keys & Config.model_fields.keys()) > 1 or difflib.get_close_matches("app", keys, cutoff=0.75)
    return is_named or bool(has_own_keys)


def find_configs(arguments: Sequence[str]) -> FoundConfigs:
    """Lists each config once, in the order of the arguments and then of the paths."""
    files: dict[Path, tuple[Path, bool]] = {}
    for argument in (Path(os.path.expanduser(each)) for each in arguments):  # noqa: PTH111  (it may be nobody's home)
        for path in _yaml_files(argument) if argument.is_dir() else [argument]:
            files.setdefault(path.resolve(), (path, path == argument))
    bases = {base.resolve() for path, _ in files.values() for base in files_of(path)[1:]}
    found = FoundConfigs([], [])
    for real, (path, is_named) in files.items():
        if _is_config(path, is_extended=real in bases, is_named=is_named):
            found.paths.append(path)
        elif real not in bases:
            found.passed_over.append(path)
    if not found.paths:
        raise ConfigError(f"{', '.join(arguments)}: holds no config. That is a YAML file with a `name` and an `app`.")
    return found


def name_in(path: Path, otherwise: str | None = None) -> str:
    """Returns the name in a config that may be broken, or else `otherwise` or the file's name."""
    with suppress(ConfigError):
        if isinstance(name := read_document(path).data.get("name"), str) and name:
            return name
    return otherwise or path.name


def clashing_names(names: Mapping[Path, str]) -> dict[Path, ConfigError]:
    """Returns an error for each config whose name another has too, since the two would share one history."""
    counts, errors = Counter(names.values()), {}
    for path, name in names.items():
        if counts[name] > 1:
            other = next(each for each in names if each != path and names[each] == name)
            errors[path] = ConfigError(f"{path}: has the same name as {other}, {name!r}. Give each its own.")
    return errors
