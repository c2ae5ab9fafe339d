"""The config's JSON Schema, for editors. It completes and flags keys; `goldrun check` has the last word on values."""

import ast
import inspect
import json
import textwrap
from itertools import pairwise
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import CoreSchema, core_schema

from goldrun.schemas.config.root import Config

_SHORTHAND = {"type": ["string", "number", "boolean"]}


def meanings_of_keys(section: type[BaseModel]) -> dict[str, str]:
    """Reads the text below each key in the section's source. Pydantic would do that at every start, which is slow."""
    found = {}
    for each in reversed(section.__mro__[: section.__mro__.index(BaseModel)]):
        (definition,) = ast.parse(textwrap.dedent(inspect.getsource(each))).body
        assert isinstance(definition, ast.ClassDef)
        for pair in pairwise(definition.body):
            match pair:
                case ast.AnnAssign(target=ast.Name(id=key)), ast.Expr(value=ast.Constant(value=str(text))):
                    found[key] = inspect.cleandoc(text)
    return found


class _AsTyped(GenerateJsonSchema):
    """Describes what may be typed, where pydantic's own describes what that is turned into."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def field_is_required(self, field: Any, total: bool) -> bool:
        return False  # A sweep or a device may be what sets it.

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        found = super().model_schema(schema)
        for key, meaning in meanings_of_keys(schema["cls"]).items():
            found["properties"][key]["description"] = meaning
        return found

    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        return {"type": ["string", "number"]}

    def float_schema(self, schema: core_schema.FloatSchema) -> JsonSchemaValue:
        # YAML 1.1 reads 1e-3 as text.
        return super().float_schema(schema) | {"type": ["number", "string"], "pattern": r"^[-+.\d_eE]+$"}

    def function_before_schema(self, schema: core_schema.BeforeValidatorFunctionSchema) -> JsonSchemaValue:
        inner = super().function_before_schema(schema)
        if schema["schema"]["type"] in ("model-fields", "tagged-union"):
            return inner
        return {"anyOf": [inner, inner["items"], _SHORTHAND] if "items" in inner else [inner, _SHORTHAND]}

    def tagged_union_schema(self, schema: core_schema.TaggedUnionSchema) -> JsonSchemaValue:
        choices: list[CoreSchema] = list(schema["choices"].values())
        return {"anyOf": list(map(self.generate_inner, choices))}


def config_schema() -> str:
    return json.dumps(Config.model_json_schema(schema_generator=_AsTyped), indent=1) + "\n"
