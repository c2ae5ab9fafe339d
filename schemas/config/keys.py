"""Dotted keys, as `--set` and `sweep` write them."""

import copy
import re
from typing import Any

from goldrun.schemas.config.document import Key, dotted
from goldrun.schemas.config.root import DEFAULT_DEVICE
from goldrun.schemas.errors import ConfigError

_PART = re.compile(r'"([^"]*)"|\[(\d+)\]|([^.\[]+)')


def split_key(text: str, data: Any) -> Key:
    """Returns the path that `text` names in `data`. A name with dots is found if it exists, or else needs quotes."""
    parts = ["".join(groups).strip() for groups in _PART.findall(text)]
    if not parts:
        raise ConfigError(f"{text!r} is not a key. Write one such as app.precision.")
    path: list[str | int] = []
    while parts:
        step: str | int
        if isinstance(data, list):
            if not parts[0].isdigit() or int(parts[0]) >= len(data):
                raise ConfigError(f"is a list of {len(data)}, without an item {parts[0]!r}.", key=tuple(path))
            step, length = int(parts[0]), 1
            data = data[step]
        else:
            existing = data if isinstance(data, dict) else {}
            length = next((n for n in range(len(parts), 1, -1) if ".".join(parts[:n]) in existing), 1)
            step = ".".join(parts[:length])
            data = existing.get(step)
        path.append(step)
        parts = parts[length:]
    return tuple(path)


def set_key(data: dict[str, Any], key: Key, value: Any) -> None:
    """Puts a copy of `value` at `key`, making the sections on the way."""
    if key[:2] == ("devices", DEFAULT_DEVICE):
        data.setdefault("devices", {DEFAULT_DEVICE: {"kind": "local"}})
    section: Any = data
    for depth, step in enumerate(key[:-1], start=1):
        if isinstance(section, dict) and section.get(step) is None:
            section[step] = {}
        section = section[step]
        if not isinstance(section, dict | list):
            raise ConfigError(f"{dotted(key[:depth])} is a single value and has no keys.", key=key)
    section[key[-1]] = copy.deepcopy(value)
