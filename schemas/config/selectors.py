"""Picks cases out of a sweep, for `exclude` and `waivers`."""

import json
from collections.abc import Collection, Mapping
from typing import Any

from goldrun.schemas.config.document import Key
from goldrun.schemas.config.keys import split_key
from goldrun.schemas.errors import ConfigError, suggest

_ABSENT = object()


def _plain(value: Any) -> str:
    return value.strip().lower() if isinstance(value, str) else json.dumps(value, sort_keys=True).lower()


def _choices(wanted: Any) -> set[str]:
    """Returns the values that match. A list is several values, or else the one value of a key that takes lists."""
    return {_plain(wanted), *map(_plain, wanted if isinstance(wanted, list) else ())}


def _value(data: Any, text: str) -> Any:
    for step in split_key(text, data):
        data = data.get(step, _ABSENT) if isinstance(data, dict) else data[step] if isinstance(step, int) else _ABSENT
    return data


def selects(selector: Mapping[str, Any], device: str, data: Mapping[str, Any]) -> bool:
    """Tells whether a selector matches a case. `data` is the case's config as it was written."""
    values = {text: device if text == "device" else _value(data, text) for text in selector}
    return all(value is not _ABSENT and _plain(value) in _choices(selector[text]) for text, value in values.items())


def check_selector(
    selector: Mapping[str, Any], key: Key, devices: Collection[str], sweep: Mapping[str, list[Any]], data: Any
) -> None:
    """Refuses a selector with an unknown key or value, which would quietly select nothing."""
    for text, wanted in selector.items():
        known = list(devices) if text == "device" else sweep.get(text)
        if known is None and _value(data, text) is _ABSENT and not any(text.startswith(f"{each}.") for each in sweep):
            raise ConfigError(f"is neither swept nor set. {suggest(text, ['device', *sweep])}", key=(*key, text))
        plain = list(map(_plain, known or ()))
        for each in wanted if isinstance(wanted, list) and _plain(wanted) not in plain else [wanted]:
            if known and _plain(each) not in plain:
                raise ConfigError(f"no case has the value {each!r}. {suggest(each, plain)}", key=(*key, text))
