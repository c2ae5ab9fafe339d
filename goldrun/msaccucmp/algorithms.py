"""Chooses among the vendor's ten metrics and the user's own, computes them, and formats them as the vendor does."""

import math
import re
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from goldrun.msaccucmp.conventions import Code, Refusal
from goldrun.msaccucmp.scripts import load_function
from goldrun.schemas.errors import suggest
from goldrun.schemas.tensors import TensorMetrics
from goldrun.tensors.distribution import Spread, kl_divergence, spread_of
from goldrun.tensors.metrics import measure
from goldrun.tensors.operand import Operand

DIVERGENCE, DEVIATION = "KullbackLeiblerDivergence", "StandardDeviation"
#: A metric's position here is its number in `-alg`.
BUILT_IN = (
    "CosineSimilarity", "MaxAbsoluteError", "AccumulatedRelativeError", "RelativeEuclideanDistance", DIVERGENCE,
    DEVIATION, "MeanAbsoluteError", "RootMeanSquareError", "MaxRelativeError", "MeanRelativeError",
)  # fmt: skip
ONE_PASS = tuple(name for name in BUILT_IN if name not in (DIVERGENCE, DEVIATION))

#: This is the cell of a figure that was not worked out. Arithmetic that gave no number is written `nan`.
DECLINED = "NaN"

_EMPTY_TENSOR_CELLS = dict.fromkeys(("MaxAbsoluteError", "MaxRelativeError"), DECLINED) | dict.fromkeys(
    ("MeanAbsoluteError", "RootMeanSquareError", "MeanRelativeError"), "nan"
)


class ShapeType(Enum):
    """A user's algorithm finds one of these in `args.shape_type`."""

    Scalar = 0
    Vector = 1
    Matrix = 2
    Tensor = 3


def metric_value(metrics: TensorMetrics, name: str) -> float:
    value: float = getattr(metrics, re.sub("(?<!^)([A-Z])", r"_\1", name).lower())
    return value


@dataclass(frozen=True)
class Figures:
    metrics: TensorMetrics
    divergence: float | None
    spreads: tuple[Spread, Spread] | None
    #: This maps each algorithm's name to its formatted result.
    cells: dict[str, str]
    #: These are the messages that the user's algorithms returned.
    remarks: tuple[str, ...]


def _moments(spread: Spread, nans: int) -> str:
    figures = (math.nan if nans else 0 if abs(x) < 1e-3 else x for x in (spread.mean, spread.standard_deviation))
    return f"({';'.join(f'{figure:.3f}' for figure in figures)})"


def _cell(name: str, metrics: TensorMetrics, divergence: float | None, spreads: tuple[Spread, Spread] | None) -> str:
    if name == DEVIATION:
        assert spreads
        return f"{_moments(spreads[0], metrics.actual_nan_count)},{_moments(spreads[1], metrics.golden_nan_count)}"
    if name == "CosineSimilarity" and not metrics.non_finite_mismatch_count:
        if math.isnan(metrics.cosine_similarity):
            return DECLINED
        if metrics.zero_golden_count == metrics.element_count and not metrics.max_absolute_error:
            return "1.0"
    if not metrics.element_count and name in _EMPTY_TENSOR_CELLS:
        return _EMPTY_TENSOR_CELLS[name]
    return f"{divergence if name == DIVERGENCE else metric_value(metrics, name):.6f}"


@dataclass(frozen=True)
class Algorithms:
    names: tuple[str, ...] = BUILT_IN
    #: This maps the names of the user's own algorithms to their files.
    scripts: dict[str, Path] = field(default_factory=dict)
    options: dict[str, dict[str, str]] = field(default_factory=dict)
    #: If this is set, only so many elements are compared.
    limit: int | None = None
    #: This is true if a gate needs the divergence, whether or not that is among `names`.
    needs_divergence: bool = False

    def apply(self, actual: Operand, golden: Operand, paths: tuple[Path, Path], threads: int | None = None) -> Figures:
        metrics = measure(actual, golden, limit=self.limit, threads=threads)
        count, built_in = metrics.element_count, [name for name in self.names if name not in self.scripts]
        divergence = spreads = None
        if self.needs_divergence or DIVERGENCE in built_in or DEVIATION in built_in:
            spreads = spread_of(actual, count), spread_of(golden, count)
        if self.needs_divergence or DIVERGENCE in built_in:
            divergence = kl_divergence(actual, golden, count, spreads)
        own = {name: self._call(name, actual, golden, paths) for name in self.names if name in self.scripts}
        cells = {
            name: own[name][0] if name in own else _cell(name, metrics, divergence, spreads) for name in self.names
        }
        return Figures(metrics, divergence, spreads, cells, tuple(remark for _, remark in own.values() if remark))

    def _call(self, name: str, actual: Operand, golden: Operand, paths: tuple[Path, Path]) -> tuple[str, str]:
        arguments = SimpleNamespace(
            **self.options.get(name, {}),
            my_output_dump_file=str(paths[0]),
            ground_truth_dump_file=str(paths[1]),
            shape_type=ShapeType(min(sum(size > 1 for size in actual.shape), 3)),
        )
        sides = (side.whole().reshape(-1)[: self.limit].astype(np.float32) for side in (actual, golden))
        try:
            cell, remark = load_function(self.scripts[name], "compare", Code.BAD_ALGORITHM)(*sides, arguments)
        except (Exception, SystemExit) as error:  # It is the user's code.
            return DECLINED, f"{name} failed: {type(error).__name__}: {error}"
        return str(cell), str(remark)


def _options(text: str | None, scripts: dict[str, Path]) -> dict[str, dict[str, str]]:
    options = {}
    for part in filter(str.strip, (text or "").split(";")):
        name, _, pairs = (piece.strip() for piece in part.partition(":"))
        settings = [[word.strip() for word in pair.split("=")] for pair in pairs.split(",") if pair.strip()]
        if name not in scripts or not settings or any(len(setting) != 2 for setting in settings):
            raise Refusal(f"-a {part}: write Name:key=value,key=value, for an algorithm in -c.", Code.BAD_FLAGS)
        options[name] = dict(settings)
    return options


def choose_algorithms(choice: str, options: str | None, folder: Path | None) -> Algorithms:
    """Reads the values of `-alg`, `-a` and `-c`."""
    scripts = {path.stem.removeprefix("alg_"): path for path in folder.glob("algorithm/alg_*.py")} if folder else {}
    known = {str(number): name for number, name in enumerate(BUILT_IN)}
    known |= {name.lower(): name for name in (*BUILT_IN, *scripts)}
    names: list[str] = []
    for word in choice.replace(",", " ").split() or [""]:
        if word.lower() != "all" and word.lower() not in known:
            choices = suggest(word, (*BUILT_IN, *scripts), most=30)
            raise Refusal(f"-alg {word}: no such algorithm. {choices}", Code.BAD_ALGORITHM)
        names += [known[word.lower()]] if word.lower() in known else BUILT_IN
    for name in scripts.keys() & names:
        load_function(scripts[name], "compare", Code.BAD_ALGORITHM)
    return Algorithms(tuple(dict.fromkeys(names)), scripts, _options(options, scripts))
