"""Rewords pydantic's errors as mistakes in a file."""

import re
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from goldrun.schemas.config.document import Document, Key
from goldrun.schemas.errors import suggest

_MAPPING_EXPECTED = {"model_type", "model_attributes_type", "dict_type"}


def _key_of(error: ErrorDetails, data: Any) -> Key:
    """Returns the error's location without the names that pydantic gives to the branches of a union."""
    key: list[str | int] = []
    for step in error["loc"]:
        if (isinstance(data, dict) and step in data) or (
            isinstance(data, list) and isinstance(step, int) and step < len(data)
        ):
            key.append(step)
            data = data[step]  # type: ignore[index]
    if error["type"] == "missing":
        key.append(error["loc"][-1])
    if error["type"].startswith("union_tag"):
        key.append("kind")
    return (*key, *error.get("ctx", {}).get("key", ()))


def _message_of(error: ErrorDetails) -> str:
    context = error.get("ctx", {})
    if error["type"] == "mistake":
        return error["msg"]
    if error["type"] in ("missing", "union_tag_not_found"):
        return "is required. Add it."
    if error["type"] == "union_tag_invalid":
        kinds = re.findall("'([^']+)'", context["expected_tags"])
        return f"{context['tag']!r} is not a known kind. {suggest(context['tag'], kinds)}"
    expected = "expected keys and values" if error["type"] in _MAPPING_EXPECTED else error["msg"]
    expected = expected.removeprefix("Value error, ").replace("Input should be", "expected")
    return f"{expected}, but found {repr(error['input'])[:80]}."


def describe_mistakes(error: ValidationError, document: Document) -> str:
    """Returns one line for each key that is wrong."""
    lines: dict[Key, str] = {}
    for details in error.errors():
        key = _key_of(details, document.data)
        lines.setdefault(key, document.point_at(key, _message_of(details)))
    return "\n".join(lines.values())
