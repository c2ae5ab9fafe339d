"""The records that say how a model is to be quantised, and what a quantiser did to it."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

RecipeName = Literal["static", "dynamic", "weights"]
CalibrationMethod = Literal["minmax", "percentile", "entropy"]

#: At these precisions, a model's weights are integers.
QUANTISED = ("int8", "int4")


@dataclass(frozen=True)
class Scheme:
    """How a float model is quantised. A setting that the recipe does not use has its default here."""

    recipe: RecipeName = "static"
    activation_bits: int = 8
    calibration_method: CalibrationMethod = "minmax"
    percentile: float | None = None
    #: So many of a matrix product's weights share a scale, in the recipe `weights`.
    block_size: int | None = None


@dataclass(frozen=True)
class Grid:
    """The values that a quantised tensor can have: the multiples of `step`, from `low` to `high`."""

    step: float
    low: float
    high: float

    @classmethod
    def of_codes(cls, dtype: np.dtype[Any], step: float, zero_point: int) -> "Grid":
        """Returns the grid that all integers of a type stand for."""
        codes = np.iinfo(dtype)
        return cls(step, (codes.min - zero_point) * step, (codes.max - zero_point) * step)


@dataclass(frozen=True)
class QuantisedOperator:
    """What a build rounds for the sake of one operator."""

    op_type: str
    #: It is the source's name for the result, which is that of the last operator that was folded into this one.
    result: str
    #: These are its inputs and its result, which every reader gets on the same grid.
    grids: dict[str, Grid]
    #: It is None for an operator without weights.
    weight_bits: int | None = None
    #: It is None where each channel has one scale.
    block_size: int | None = None
    #: Its first input is rounded over that tensor's own range in each inference, for this operator alone.
    is_dynamic: bool = False
