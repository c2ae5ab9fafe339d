"""What an export did to a model: where each of the source's tensors now lives, and what to tell the user."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import TypeAdapter

from goldrun.runner.values import STRUCTURE
from goldrun.schemas.quantisation import QuantisedOperator
from goldrun.schemas.tensors import Quantisation

if TYPE_CHECKING:  # The records bring in the whole config, which the lowering program would wait half a second for.
    from goldrun.schemas.records import Build, RawDumps

RECIPE_FILE = "recipe.json"
_FUSED = "the build fused it away"
_LOWEST_CODES = {"uint8": 0, "uint16": 0, "int16": -32768}


@dataclass(frozen=True)
class DumpPoint:
    """The tensor of the built model that holds an original tensor's value."""

    tensor: str
    quantisation: Quantisation | None = None
    rounded_to: str | None = None


@dataclass
class Recipe:
    #: These go by the original tensor's name. A tensor that is absent was fused away.
    points: dict[str, DumpPoint] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    #: These are the export's outputs in their order, taps included.
    outputs: list[str] = field(default_factory=list)
    #: These are the operators that goldrun had quantised, without those inside If and Loop in the recipe `static`.
    quantised: list[QuantisedOperator] = field(default_factory=list)

    def points_for(self, tensors: Iterable[str]) -> dict[str, DumpPoint]:
        """Returns the points of those tensors that the export still has, and of the source's outputs."""
        return {name: self.points[name] for name in (*tensors, *self.outputs) if name in self.points}

    def as_source(self, dumps: RawDumps, tensors: Sequence[str] = ()) -> RawDumps:
        """Renames the export's tensors to the source's outputs and `tensors` that they stand for."""
        originals: dict[str, list[tuple[str, DumpPoint]]] = {}
        for name, point in self.points_for(tensors).items():
            originals.setdefault(point.tensor, []).append((name, point))
            originals.setdefault(point.tensor + STRUCTURE, []).append((name + STRUCTURE, DumpPoint(point.tensor)))
        renamed = tuple(
            replace(raw, name=name, quantisation=point.quantisation, rounded_to=point.rounded_to)
            for raw in dumps.tensors
            for name, point in originals.get(raw.name, ())
        )
        skipped = {name: why for tensor, why in dumps.skipped.items() for name, _ in originals.get(tensor, ())}
        skipped |= {name: _FUSED for name in tensors if name not in self.points}
        return replace(dumps, tensors=renamed, skipped=skipped)

    def write(self, folder: Path) -> None:
        (folder / RECIPE_FILE).write_bytes(_STORED.dump_json(self))


_STORED = TypeAdapter(Recipe)


def recipe_of(build: Build) -> Recipe:
    assert build.recipe
    return _STORED.validate_json(build.recipe.read_bytes())


def with_absorbed_activations(dumps: RawDumps, activations: Mapping[str, str]) -> RawDumps:
    """A quantiser drops a Relu by giving its input the Relu's range. That tensor then holds the Relu's result."""
    present = {raw.name for raw in dumps.tensors}
    moved = {
        raw.name: activations[raw.name]
        for raw in dumps.tensors
        if raw.quantisation and raw.name in activations and activations[raw.name] not in present
        if set(raw.quantisation.zero_point) == {_LOWEST_CODES.get(raw.dtype or "", -128)}
    }
    skipped = {name: why for name, why in dumps.skipped.items() if name not in moved.values()}
    tensors = tuple(replace(raw, name=moved.get(raw.name, raw.name)) for raw in dumps.tensors)
    return replace(dumps, tensors=tensors, skipped=skipped | dict.fromkeys(moved, _FUSED))
