"""Reads the names of a model's classes, and finds a class by its name."""

import re
from collections.abc import Sequence
from pathlib import Path

from goldrun.data.model_defaults import CLASS_FILES, read_json
from goldrun.data.tables import numbered_lines, plain_name
from goldrun.schemas.errors import InputError, suggest
from goldrun.store.sources import file_in

_MOST_CLASSES = 1 << 20


def _from_json(path: Path) -> tuple[str, ...]:
    content = read_json(path)
    names = content.get("id2label", content)
    if not (isinstance(names, dict) and names and all(x.isdecimal() and int(x) < _MOST_CLASSES for x in names)):
        raise InputError(f"{path} has no `id2label`, which gives each class number its name.")
    # ImageNet's usual index has a WordNet id and a name for each class.
    texts = {int(key): " ".join(map(str, name)) if isinstance(name, list) else str(name) for key, name in names.items()}
    return tuple(texts.get(index, str(index)) for index in range(max(texts) + 1))


def read_class_names(classes: str | Sequence[str] | None) -> tuple[str, ...]:
    if not isinstance(classes, str):
        return tuple(classes or ())
    if not (path := file_in(classes, CLASS_FILES, ("task", "classes"))):
        raise InputError(f"{classes} has no config.json. Name a file with one class on each line.")
    if path.suffix.lower() == ".json":
        return _from_json(path)
    if not (lines := numbered_lines(path)):
        raise InputError(f"{path} is empty. Write one class on each line.")
    return tuple(line for _, line in lines)


def short_name(name: str) -> str:
    """ImageNet lists synonyms, sometimes after a WordNet id. This returns the first."""
    return re.sub(r"^n\d{8}\s+", "", name).partition(",")[0]


class ClassFinder:
    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._whole: dict[str, list[int]] = {}
        self._synonyms: dict[str, list[int]] = {}
        for index, name in enumerate(names):
            self._whole.setdefault(plain_name(name), []).append(index)
            for synonym in {plain_name(each) for each in re.split(r",|(?<=^n\d{8})\s", name)}:
                self._synonyms.setdefault(synonym, []).append(index)

    def matches(self, name: str) -> list[int]:
        return self._whole.get(plain_name(name)) or self._synonyms.get(plain_name(name), [])

    def number_of(self, label: str) -> int:
        """A label is a class's name, or else its number."""
        if len(found := self.matches(label)) > 1:
            raise InputError(f"{label!r} names the classes {' and '.join(map(str, found))}. Write the number.")
        if found:
            return found[0]
        if re.fullmatch(r"\d{1,9}(\.0*)?", label, re.ASCII):
            return int(float(label))
        if not self._names:
            raise InputError(f"{label!r} is no class number, and the model names no classes. Set task.classes.")
        raise InputError(
            f"{label!r} is none of the model's classes. {suggest(label, map(short_name, self._names), most=5)}"
        )
