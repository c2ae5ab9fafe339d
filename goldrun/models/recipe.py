"""What a precision change did to a model: where each original tensor now lives, and what to tell the user."""

from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter

from goldrun.schemas.tensors import Quantisation

RECIPE_FILE = "recipe.json"
#: Beside a model that is to be converted: the tensors whose operators stay in float32.
KEPT_FILE = "kept.json"


@dataclass(frozen=True)
class DumpPoint:
    """The tensor of the built model that holds an original tensor's value."""

    tensor: str
    quantisation: Quantisation | None = None
    rounded_to: str | None = None


@dataclass
class Recipe:
    #: By the original tensor's name. One that is absent was fused away.
    points: dict[str, DumpPoint] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    #: ONNX Runtime session settings that the built model needs.
    session_config: dict[str, str] = field(default_factory=dict)

    def write(self, folder: Path) -> None:
        (folder / RECIPE_FILE).write_bytes(TypeAdapter(Recipe).dump_json(self))

    @staticmethod
    def read(folder: Path) -> "Recipe":
        return TypeAdapter(Recipe).validate_json((folder / RECIPE_FILE).read_bytes())
