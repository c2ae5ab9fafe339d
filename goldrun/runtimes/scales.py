"""Reads the scales of a build's integer outputs, which a converter that quantises has written down."""

import json
from dataclasses import replace
from pathlib import Path

from goldrun.models.recipe import Recipe
from goldrun.schemas.tensors import Quantisation

#: It maps each quantised output to its scale and its zero point.
_FILE = "scales.json"


def with_scales(recipe: Recipe, folder: Path) -> Recipe:
    scales = json.loads((folder / _FILE).read_bytes())
    found = {name: Quantisation((scale,), (zero_point,)) for name, (scale, zero_point) in scales.items()}
    points = {name: replace(point, quantisation=found.get(point.tensor)) for name, point in recipe.points.items()}
    return replace(recipe, points=points)
