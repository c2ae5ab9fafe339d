"""Lays a config over the files that its `extends` names."""

import functools
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from goldrun.schemas.config.document import MAX_BYTES, Document, Key, parse_yaml, read_document
from goldrun.schemas.config.fields import InheritedText
from goldrun.schemas.errors import ConfigError, suggest

EXTENDS = "extends"
_MOST_FILES = 64
#: In these sections, null takes an inherited entry out. Elsewhere it is a value, which switches a limit off.
_REMOVABLE = (("devices",), ("sweep",), ("inputs",), ("dims",), ("gates", "tensors"), ("gates", "metrics"))


def _marked(value: Any, folder: Path) -> Any:
    if isinstance(value, dict):
        return {key: _marked(item, folder) for key, item in value.items()}
    if isinstance(value, list):
        return [_marked(item, folder) for item in value]
    return InheritedText.of(value, folder) if type(value) is str else value


def _have_one_kind(base: dict[str, Any], own: dict[str, Any]) -> bool:
    return len({str(each["kind"]).lower() for each in (base, own) if "kind" in each}) < 2


def _merged(base: dict[str, Any], own: dict[str, Any], key: Key, replaced: list[Key]) -> dict[str, Any]:
    """Merges sections key by key, and adds the keys whose inherited values are gone to `replaced`."""
    merged = dict(base)
    for name, value in own.items():
        inherited = base.get(name)
        if isinstance(inherited, dict) and isinstance(value, dict) and _have_one_kind(inherited, value):
            merged[name] = _merged(inherited, value, (*key, name), replaced)
            continue
        replaced.append((*key, name))
        merged[name] = value
        if value is None and name in base and key in _REMOVABLE:
            del merged[name]
    return merged


def _laid_over(base: Document, own: Document) -> Document:
    replaced: list[Key] = []
    data = _merged(base.data, own.data, (), replaced)
    kept = {key: at for key, at in base.places.items() if not any(key[: len(gone)] == gone for gone in replaced)}
    return replace(own, data=data, places=kept | own.places)


def _names_in(value: Any) -> list[str] | None:
    names = [] if value is None else value if isinstance(value, list) else [value]
    return names if all(isinstance(name, str) and name and "\0" not in name for name in names) else None


def _located(name: str, folder: Path) -> Path:
    with suppress(RuntimeError):  # It names no user's home, and is then reported as missing.
        return folder / Path(name).expanduser()
    return folder / name


def _read_base(document: Document, name: str, chain: Sequence[Path], read: list[Path]) -> Document:
    def mistake(message: str) -> ConfigError:
        return ConfigError(document.point_at((EXTENDS,), message))

    if not (path := _located(name, Path(document.name).parent)).is_file():
        siblings = sorted(each.name for each in path.parent.glob("*.y*ml"))
        advice = suggest(path.name, siblings) if siblings else "Paths are relative to the config file."
        raise mistake(f"{path} is not a file. {advice}")
    if path.resolve() in chain:
        raise mistake(f"{name} leads back to this file. Take one of them out.")
    read.append(path)
    if len(read) > _MOST_FILES:
        raise mistake(f"leads to more than {_MOST_FILES} files. Use fewer.")
    base = _extended(read_document(path), [*chain, path.resolve()], read)
    # Two configs of one name would share a history.
    return replace(base, data=_marked({key: value for key, value in base.data.items() if key != "name"}, base.folder))


def _extended(document: Document, chain: Sequence[Path], read: list[Path]) -> Document:
    if (names := _names_in(document.data.pop(EXTENDS, None))) is None:
        raise ConfigError(document.point_at((EXTENDS,), "expected the path of a config, or a list of them."))
    return functools.reduce(_laid_over, [*(_read_base(document, name, chain, read) for name in names), document])


def with_bases(document: Document) -> Document:
    """Returns the document with all that it inherits. A later base wins over an earlier one, and it over both."""
    return _extended(document, [Path(document.name).resolve()], [])


@functools.lru_cache(maxsize=1024)
def _bases_named_in(source: bytes) -> tuple[str, ...]:
    with suppress(ConfigError):
        data = parse_yaml(source, "")[0]
        return tuple(_names_in(data.get(EXTENDS)) or ()) if isinstance(data, dict) else ()
    return ()


def files_of(config: Path) -> list[Path]:
    """Lists a config's file and those that it extends, missing ones too, as far as they can be read."""
    found, seen = [config], {config.resolve()}
    for path in found:
        with suppress(OSError), path.open("rb") as file:
            for base in (_located(name, path.parent) for name in _bases_named_in(file.read(MAX_BYTES))):
                if base.resolve() not in seen and len(found) <= _MOST_FILES:
                    seen.add(base.resolve())
                    found.append(base)
    return found
