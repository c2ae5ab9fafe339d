"""Finds the attribute that a device got wrong, by trying a piece with each one dropped or changed.

ONNX Runtime can crash on an altered node, so the tries run as a program, which goes on after the one that ended it.
"""

import itertools
import math
import pickle
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import AttributeProto, NodeProto, helper

from goldrun.models.onnx.calls import Call, Dialect
from goldrun.models.onnx.implementations import Implementations
from goldrun.models.onnx.walking import read_by, subgraphs
from goldrun.schemas.graphs import ReplayError, Variant
from goldrun.system.process import run_process

_MOST_TRIES, _MOST_CRASHES, _TIMEOUT_S = 120, 3, 30
_ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
_COORDINATES = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric")
#: These are the values of the attributes that hold text, by the attribute's name or by the type and that name.
_CHOICES: dict[str | tuple[str, str], tuple[str, ...]] = {
    "auto_pad": ("VALID", "SAME_UPPER", "SAME_LOWER"),
    "nearest_mode": _ROUNDINGS,
    "coordinate_transformation_mode": (*_COORDINATES, "output_half_pixel"),
    "keep_aspect_ratio_policy": ("stretch", "not_larger", "not_smaller"),
    "padding_mode": ("zeros", "border", "reflection"),
    "approximate": ("none", "tanh"),
    "reduction": ("none", "add", "mul", "max", "min", "sum", "mean"),
    "direction": ("forward", "reverse", "LEFT", "RIGHT"),
    "mode": ("nearest", "linear", "cubic", "bilinear", "bicubic"),
    ("Pad", "mode"): ("constant", "reflect", "edge", "wrap"),
    ("DepthToSpace", "mode"): ("DCR", "CRD"),
    ("RoiAlign", "mode"): ("avg", "max"),
}
#: Toolchains have their own habits for these numbers.
_HABITS = {"epsilon": (1e-12, 1e-6, 1e-5, 1e-3), "cubic_coeff_a": (-0.5, -0.75), "alpha": (0.01, 1 / 6, 0.2, 1.0)}


@dataclass(frozen=True)
class _Try:
    node: int
    change: str
    #: None drops an attribute.
    attributes: Mapping[str, Any]
    without_slots: tuple[int, ...] = ()


def _other_values(op_type: str, name: str, now: Any) -> Iterator[Any]:
    if isinstance(now, bytes):
        yield from (x for x in _CHOICES.get((op_type, name), _CHOICES.get(name, ())) if x != now.decode())
    elif isinstance(now, float):
        yield from (x for x in _HABITS.get(name, ()) if not math.isclose(x, now, rel_tol=1e-3))
    elif isinstance(now, int) and name == "axis":
        yield from (axis for axis in (0, 1, -1, 2, -2) if axis != now)
    elif isinstance(now, int) and now in (0, 1) and name not in ("group", "to"):
        yield 1 - now
    elif isinstance(now, list) and name == "pads":
        half = len(now) // 2
        swapped = (now[half:] + now[:half], now[:half] * 2, now[half:] * 2, now[:half][::-1] + now[half:][::-1])
        yield from map(list, dict.fromkeys(tuple(each) for each in swapped if each != now))
    elif isinstance(now, list) and name in ("strides", "dilations", "kernel_shape") and now != now[::-1]:
        yield now[::-1]


def _tries_of(index: int, node: NodeProto, dialect: Dialect) -> Iterator[tuple[int, _Try]]:
    """Yields each try with its rank. A simpler one has a lower rank, and wins where two match."""
    given = [each.name for each in node.attribute]
    for name in given:
        yield 0, _Try(index, f"it ignores `{name}`", {name: None})
    for first, second in itertools.combinations(given, 2):
        yield 2, _Try(index, f"it ignores `{first}` and `{second}`", {first: None, second: None})
    defaults: list[AttributeProto] = []
    with suppress(onnx.defs.SchemaError):
        schema = onnx.defs.get_schema(node.op_type, dialect.opsets.get(node.domain, 1), node.domain)
        defaults = [each.default_value for each in schema.attributes.values() if each.default_value.name]
        for slot, (name, formal) in enumerate(zip(node.input, schema.inputs, strict=False)):
            if name and formal.option == formal.option.Optional:
                yield 0, _Try(index, f"it ignores its input `{formal.name}`", {}, (slot,))
    for name, now in {each.name: helper.get_attribute_value(each) for each in (*defaults, *node.attribute)}.items():
        shown = (
            now.decode(errors="replace") if isinstance(now, bytes) else f"{now:g}" if isinstance(now, float) else now
        )
        for value in _other_values(node.op_type, name, now):
            other = f"{value:g}" if isinstance(value, float) else value
            yield 1, _Try(index, f"it acts as if `{name}` were {other}, not {shown}", {name: value})


@dataclass(frozen=True)
class _Search:
    nodes: Mapping[int, NodeProto]
    values: Mapping[str, Any]
    tensor: str
    actual: NDArray[Any]
    dialect: Dialect
    tries: list[_Try]

    def result_of(self, attempt: _Try, implementations: Implementations) -> NDArray[Any]:
        values = dict(self.values)
        for index, node in self.nodes.items():
            own = NodeProto.FromString(node.SerializeToString())
            for slot in attempt.without_slots if index == attempt.node else ():
                own.input[slot] = ""
            call = Call.of(own, {name: values[name] for name in read_by(own)}, self.dialect)
            results, _ = implementations.right(
                call.with_attributes(attempt.attributes) if index == attempt.node else call, None
            )
            values |= {
                name: x for name, x in zip(filter(None, node.output), results, strict=False) if name not in self.values
            }
        return np.asarray(values[self.tensor])

    def error_of(self, result: NDArray[Any]) -> float:
        if result.shape != self.actual.shape:
            return math.inf
        with np.errstate(all="ignore"):
            same = (result == self.actual) | (np.isnan(result) & np.isnan(self.actual))
            error = float(np.linalg.norm(np.where(same, 0, result.astype(np.float64) - self.actual)))
        return math.inf if math.isnan(error) else error


def _go_on(folder: Path) -> None:
    """Makes the tries from the one that the file `next` names. The best so far is kept in the file `best`."""
    search, implementations = pickle.loads((folder / "search").read_bytes()), Implementations()
    least = pickle.loads((folder / "best").read_bytes())[0]
    for number in range(int((folder / "next").read_text()), len(search.tries)):
        (folder / "next").write_text(str(number + 1))
        attempt = search.tries[number]
        with suppress(ReplayError, KeyError, TypeError, ValueError):
            result = search.result_of(attempt, implementations)
            # A more elaborate change must be clearly better.
            if (error := search.error_of(result)) < least / 2:
                least = error
                (folder / "new").write_bytes(pickle.dumps((error, Variant(attempt.node, attempt.change, result))))
                (folder / "new").replace(folder / "best")


def closest_variant(
    nodes: Mapping[int, NodeProto], values: Mapping[str, Any], tensor: str, actual: NDArray[Any], dialect: Dialect
) -> Variant | None:
    """`values` has the piece's inputs and weights. The variant that is returned need not be close."""
    plain = {index: node for index, node in nodes.items() if node.op_type != "Constant" and not any(subgraphs(node))}
    ranked = sorted((each for pair in plain.items() for each in _tries_of(*pair, dialect)), key=lambda each: each[0])
    if not (tries := [attempt for _, attempt in ranked[:_MOST_TRIES]]):
        return None
    with tempfile.TemporaryDirectory(prefix="goldrun-variants-") as name:
        folder = Path(name)
        (folder / "search").write_bytes(pickle.dumps(_Search(nodes, values, tensor, actual, dialect, tries)))
        (folder / "best").write_bytes(pickle.dumps((math.inf, None)))
        (folder / "next").write_text("0")
        program = f"from pathlib import Path; from {__name__} import _go_on; _go_on(Path())"
        for _ in range(_MOST_CRASHES + 1):
            result = run_process([sys.executable, "-Pc", program], cwd=folder, timeout_s=_TIMEOUT_S)
            if result.exit_code >= 0 or result.timed_out:
                break
        best: Variant | None = pickle.loads((folder / "best").read_bytes())[1]
    return best
