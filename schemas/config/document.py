"""Reads a YAML file and remembers the line of each key, so that mistakes can be pointed at."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from goldrun.schemas.errors import ConfigError

Key = tuple[str | int, ...]

MAX_BYTES = 1 << 20
MAX_DEPTH = 32
MAX_VALUES = 200_000

_MERGE = "tag:yaml.org,2002:merge"
_SCALARS = {f"tag:yaml.org,2002:{name}" for name in ("int", "float", "bool", "null")}
# In an indent or after a key's colon, where text copied from a web page has them and YAML needs a real space.
_NO_BREAK_SPACE = re.compile(r"[ -]*(?:[\w.]+:)?\xa0")


def dotted(key: Key) -> str:
    return ".".join(map(str, key))


@dataclass
class Document:
    """A config as plain data, with where each part of it came from."""

    name: str
    folder: Path
    data: dict[str, Any]
    #: Each key has its place: "net.yaml:12" or "--set".
    places: dict[Key, str] = field(default_factory=dict)

    def point_at(self, key: Key, message: str) -> str:
        known = (key[:length] for length in range(len(key), 0, -1) if key[:length] in self.places)
        place = self.places.get(next(known, ()), self.name)
        return f"{place}: {dotted(key)}: {message}" if key else f"{place}: {message}"


class _Reader:
    """Turns YAML nodes into JSON-like data. Keys and dates stay text: `on` and `007` are names here."""

    def __init__(self, name: str, source: bytes | str) -> None:
        self.name = name
        self.loader = yaml.SafeLoader(source)
        self.places: dict[Key, str] = {}
        self.values = 0

    def read(self, node: yaml.Node, key: Key) -> Any:
        self.values += 1
        if self.values > MAX_VALUES:
            raise ConfigError(f"{self.name}: expands to more than {MAX_VALUES} values. Use fewer aliases.")
        if len(key) > MAX_DEPTH:
            raise RecursionError
        if isinstance(node, yaml.MappingNode):
            return self._read_mapping(node, key)
        if isinstance(node, yaml.SequenceNode):
            return [self.read(item, (*key, index)) for index, item in enumerate(node.value)]
        # YAML 1.1 reads 010 as 8 and 1:30 as 90. As text, they reach their field the way they were typed.
        surprising = ":" in node.value or (node.value[:1] == "0" and node.value[1:].isdigit())
        # One that is not what its tag says, or a number of thousands of digits, is refused by its field.
        with suppress(ValueError, LookupError):
            if node.tag in _SCALARS and not surprising:
                return self.loader.construct_object(node)
        return node.value

    def _read_mapping(self, node: yaml.MappingNode, key: Key) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for name_node, value_node in node.value:
            place = f"{self.name}:{name_node.start_mark.line + 1}"
            if not isinstance(name_node, yaml.ScalarNode):
                raise ConfigError(f"{place}: a key must be text. Put quotes around text that starts with {{.")
            name = name_node.value
            if name_node.tag == _MERGE:
                bases = value_node.value if isinstance(value_node, yaml.SequenceNode) else [value_node]
                if not all(isinstance(base, yaml.MappingNode) for base in bases):
                    raise ConfigError(f"{place}: << takes a mapping or a list of mappings.")
                for base in bases:
                    merged = self.read(base, key) | merged
            elif name in own:
                raise ConfigError(
                    f"{place}: {dotted((*key, name))}: already set at {self.places[*key, name]}. Keep one."
                )
            else:
                self.places[*key, name] = place
                own[name] = self.read(value_node, (*key, name))
        return merged | own


def _explain(error: yaml.MarkedYAMLError, name: str) -> str:
    mark = error.problem_mark
    # The parser takes a no-break space for text, and stumbles only on a later line.
    lines = (mark.buffer or "").splitlines()[: mark.line + 1] if mark else []
    for number, text in enumerate(lines, 1):
        if _NO_BREAK_SPACE.match(text):
            return f"{name}:{number}: not valid YAML: this line has a no-break space. Retype its spaces."
    line = f":{mark.line + 1}" if mark else ""
    advice = "Indent with spaces, not tabs." if "'\\t'" in str(error.problem) else "Check that line."
    problem = ", ".join(part for part in (error.context, error.problem) if part)
    return f"{name}{line}: not valid YAML: {problem}. {advice}"


def parse_yaml(source: bytes | str, name: str) -> tuple[Any, dict[Key, str]]:
    """Returns the data in `source`, and the place of each key."""
    try:
        reader = _Reader(name, source)
        root = reader.loader.get_single_node()
        return (reader.read(root, ()) if root else None), reader.places
    except RecursionError:
        raise ConfigError(f"{name}: nested more than {MAX_DEPTH} levels deep. Flatten it.") from None
    except yaml.MarkedYAMLError as error:
        raise ConfigError(_explain(error, name)) from error
    except yaml.YAMLError as error:
        raise ConfigError(f"{name}: not YAML text. Save it as UTF-8.") from error


def read_document(path: Path) -> Document:
    try:
        with path.open("rb") as file:
            source = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}. Give the path of a YAML config.") from error
    if len(source) > MAX_BYTES:
        raise ConfigError(f"{path}: larger than {MAX_BYTES >> 20} MB. Give the path of a YAML config.")
    data, places = parse_yaml(source, str(path))
    if not isinstance(data, dict):
        raise ConfigError(f"{path}: holds no keys. A config needs at least `name` and `app`.")
    return Document(str(path), path.absolute().parent, data, places)
