"""Writes the reference pages from the schemas: `python docs/reference.py`. A test checks that they are current."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from goldrun.schemas.config.json_schema import meanings_of_keys
from goldrun.schemas.config.root import Config
from goldrun.schemas.tables import TABLES

HERE = Path(__file__).parent
NOTICE = "<!-- Written by docs/reference.py from the schemas. -->"


def _sections_in(annotation: object, key: str) -> Iterator[tuple[str, type[BaseModel]]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield key, annotation
    for argument in get_args(annotation):
        yield from _sections_in(argument, f"{key}.NAME" if get_origin(annotation) is dict else key)


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    simple = isinstance(field.default, int | float | str) and field.default != "."
    return f"`{json.dumps(field.default).strip(chr(34))}`" if simple else ""


def _describe(key: str, section: type[BaseModel], seen: set[type[BaseModel]]) -> Iterator[str]:
    if section in seen:
        return
    seen.add(section)
    kind = section.model_fields.get("kind")
    suffix = f" with `kind: {get_args(kind.annotation)[0]}`" if kind and get_origin(kind.annotation) is Literal else ""
    yield from (f"## {f'`{key}`{suffix}' if key else 'Top level'}", "", (section.__doc__ or "").strip(), "")
    yield from ("| Key | Default | Meaning |", "|---|---|---|")
    fields = {name: field for name, field in section.model_fields.items() if name != "kind"}
    meanings = meanings_of_keys(section)
    for name, field in fields.items():
        yield f"| `{name}` | {_default(field)} | {' '.join(meanings.get(name, '').split())} |"
    yield ""
    fields.pop("calibration", None)  # Its keys are described under `inputs`.
    for name, field in fields.items():
        for inner_key, inner in _sections_in(field.annotation, f"{key}.{name}".lstrip(".")):
            yield from _describe(inner_key, inner, seen)


def config_page() -> Iterator[str]:
    yield from ("# Config keys", "", NOTICE, "", "[Write a config](write-a-config.md) explains them together.", "")
    yield from _describe("", Config, set())


def tables_page() -> Iterator[str]:
    yield from ("# Table columns", "", NOTICE, "", "[Read the results](read-the-results.md) explains the store.", "")
    for name, schema in TABLES.items():
        yield from (f"## `{name}.parquet`", "", "| Column | Type | Meaning |", "|---|---|---|")
        for field in schema:
            kind = str(field.type).replace("<item: ", " of ").rstrip(">")
            yield f"| `{field.name}` | {kind} | {field.metadata[b'doc'].decode()} |"
        yield ""


def pages() -> dict[Path, str]:
    return {HERE / "config-keys.md": "\n".join(config_page()), HERE / "table-columns.md": "\n".join(tables_page())}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
