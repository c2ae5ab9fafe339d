"""Finds the attribute that a device got wrong, by trying a piece with each one dropped or changed.

ONNX Runtime can crash on an altered node, so the tries run as a program, which goes on after the one that ended it.
"""

import itertools
import math
import pickle
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import AttributeProto, NodeProto, helper

from goldrun.models.onnx.calls import FIRST, Call, Dialect
from goldrun.models.onnx.implementations import Implementations
from goldrun.models.onnx.known_faults import FAULTY_IN_THE_FIRST, known_fault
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
_JOINT_HABITS: dict[str, dict[str, Any]] = {
    "HammingWindow": {"alpha": 25 / 46, "beta": 21 / 46},
    "Resize": {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"},
}
_POOLS = ("AveragePool", "MaxPool", "LpPool")
_AXES = (0, 1, -1, 2, -2)
_INT32 = np.iinfo(np.int32)
#: Devices hold wide numbers in 32 bits. Each way has the types that it concerns, and what it does to their values.
_NARROWINGS: dict[str, tuple[tuple[str, ...], Callable[[NDArray[Any]], NDArray[Any]]]] = {
    "wrapped to int32": (("int64", "uint64"), lambda values: values.astype(np.int32)),
    "clipped to int32": (("int64",), lambda values: values.clip(_INT32.min, _INT32.max)),
    "rounded to float32": (("int64", "uint64", "int32", "uint32", "float64"), lambda values: values.astype(np.float32)),
}


def _dividing_by_whole_windows(call: Call) -> Call:
    """Pads an average pool as far as `ceil_mode` lets its windows reach, and counts that padding."""
    if not any(window.overhang for window in call.windows):
        raise ReplayError("no window overhangs")
    pads = [window.pads[0] for window in call.windows] + [window.pads[1] + window.overhang for window in call.windows]
    return call.with_attributes({"pads": pads, "auto_pad": None, "ceil_mode": 0, "count_include_pad": 1})


def _scaling_by_sizes(call: Call) -> Call:
    """Gives a resize the sizes that its scales lead to. Where those are rounded, their ratio is another scale."""
    scales, shape = call.input(2), call.input(0).shape
    if scales is None or not scales.size:
        raise ReplayError("it has no scales")
    lengths = np.array([shape[axis] for axis in call.attributes.get("axes", range(len(shape)))])
    sized = call.with_inputs({3: np.floor(lengths * scales.astype(np.float64)).astype(np.int64)})
    node = NodeProto.FromString(sized.node.SerializeToString())
    node.input[2] = ""
    return Call.of(node, {name: sized.feed[name] for name in node.input if name}, call.dialect)


def _padding_with_the_lowest(call: Call) -> Call:
    """A max pool's own padding never wins, so a Pad that is folded into it amounts to this."""
    if call.attributes.get("mode", "constant") != "constant" or call.input(0).dtype.kind != "f":
        raise ReplayError("it pads with no real constant")
    lowest = np.array(np.finfo(call.input(0).dtype).min)
    return call.with_inputs({2: lowest}) if call.opset >= 11 else call.with_attributes({"value": float(lowest)})


#: Converters have no equal of these operators, and take one that is nearly so. Each has its type, an attribute that
#: must be set for it to matter, the words for it, and the call that it amounts to.
_STAND_INS: tuple[tuple[str, str | None, str, Callable[[Call], Call]], ...] = (
    ("AveragePool", "ceil_mode", "it counts the overhang of `ceil_mode` as zeros", _dividing_by_whole_windows),
    ("Resize", None, "it scales by the ratio of the sizes, not by `scales`", _scaling_by_sizes),
)


@dataclass(frozen=True)
class _Try:
    node: int
    change: str
    #: None drops an attribute.
    attributes: Mapping[str, Any] = field(default_factory=dict)
    without_slots: tuple[int, ...] = ()
    #: These slots get other values.
    inputs: Mapping[int, Any] = field(default_factory=dict)
    #: This names one of the ways to narrow the inputs.
    narrowing: str | None = None
    #: The node is left to ONNX Runtime, and the try counts only if that is known to get it wrong.
    shares_known_fault: bool = False
    #: This rewrites the call as a whole.
    rewrite: Callable[[Call], Call] | None = None
    #: A pool's last windows, which reach past its input, get the device's own values.
    excuses_overhang: bool = False

    def results(self, call: Call, implementations: Implementations) -> tuple[list[Any], str]:
        """Also returns the words for the change."""
        if self.shares_known_fault:
            if not (fault := known_fault(FIRST, call)):
                raise ReplayError("no fault is known")
            return implementations.first(call), f"it {fault.what}, a known fault of ONNX Runtime"
        call = self.rewrite(call) if self.rewrite else call.with_attributes(self.attributes)
        call = call.with_inputs(self.inputs) if self.inputs else call
        if self.narrowing:
            types, narrow = _NARROWINGS[self.narrowing]
            wide = {name: x for name, x in call.feed.items() if isinstance(x, np.ndarray) and x.dtype.name in types}
            narrowed = {name: np.asarray(narrow(x)).astype(x.dtype) for name, x in wide.items()}
            if all(np.array_equal(narrowed[name], x) for name, x in wide.items()):
                raise ReplayError("no input changes")
            call = Call(call.node, call.feed | narrowed, call.dialect)
        return implementations.right(call, None)[0], self.change


def _other_values(op_type: str, name: str, now: Any) -> Iterator[Any]:
    if isinstance(now, bytes):
        yield from (x for x in _CHOICES.get((op_type, name), _CHOICES.get(name, ())) if x != now.decode())
    elif isinstance(now, float):
        yield from (x for x in _HABITS.get(name, ()) if not math.isclose(x, now, rel_tol=1e-3))
    elif isinstance(now, int) and name == "axis":
        yield from (axis for axis in _AXES if axis != now)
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
    yield -1, _Try(index, "", shares_known_fault=True)
    for name in _NARROWINGS:
        yield 1, _Try(index, f"it computes as if its inputs were {name}", narrowing=name)
    for op_type, needed, words, rewrite in _STAND_INS:
        if node.op_type == op_type and needed in (None, *given):
            yield 0, _Try(index, words, rewrite=rewrite)
    if node.op_type in _POOLS and "ceil_mode" in given:
        yield 3, _Try(index, "only the windows that `ceil_mode` lets overhang are wrong", excuses_overhang=True)
    if habit := _JOINT_HABITS.get(node.op_type):
        words = " and ".join(f"`{name}` were {x if isinstance(x, str) else f'{x:g}'}" for name, x in habit.items())
        yield 2, _Try(index, f"it acts as if {words}", habit)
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
            for axis in _AXES if name and formal.name == "axis" else ():
                yield 1, _Try(index, f"it acts as if its input `axis` were {axis}", inputs={slot: np.int64(axis)})
    for name, now in {each.name: helper.get_attribute_value(each) for each in (*defaults, *node.attribute)}.items():
        shown = (
            now.decode(errors="replace") if isinstance(now, bytes) else f"{now:g}" if isinstance(now, float) else now
        )
        for value in _other_values(node.op_type, name, now):
            other = f"{value:g}" if isinstance(value, float) else value
            yield 1, _Try(index, f"it acts as if `{name}` were {other}, not {shown}", {name: value})


def _fusions(nodes: Mapping[int, NodeProto]) -> Iterator[tuple[int, _Try]]:
    """Yields the tries that concern two nodes, with their ranks."""
    pooled = {node.input[0] for node in nodes.values() if node.op_type == "MaxPool"}
    for index, node in nodes.items():
        if node.op_type == "Pad" and node.output[0] in pooled:
            words = "it is folded into the MaxPool, whose own padding does not count"
            yield -1, _Try(index, words, rewrite=_padding_with_the_lowest)


@dataclass(frozen=True)
class _Search:
    nodes: Mapping[int, NodeProto]
    values: Mapping[str, Any]
    tensor: str
    actual: NDArray[Any]
    dialect: Dialect
    tries: list[_Try]

    def _with_devices_overhang(self, call: Call, right: NDArray[Any]) -> NDArray[Any]:
        axes = [axis for axis, window in enumerate(call.windows, 2) if window.overhang]
        if not axes or right.shape != self.actual.shape or any(right.shape[axis] < 2 for axis in axes):
            raise ReplayError("the windows that overhang cannot be told from the rest")
        mixed = right.copy()
        for axis in axes:
            mixed.swapaxes(0, axis)[-1] = self.actual.swapaxes(0, axis)[-1]
        return mixed

    def result_of(self, attempt: _Try, implementations: Implementations) -> Variant:
        values, change = dict(self.values), attempt.change
        for index, node in self.nodes.items():
            own = NodeProto.FromString(node.SerializeToString())
            for slot in attempt.without_slots if index == attempt.node else ():
                own.input[slot] = ""
            call = Call.of(own, {name: values[name] for name in read_by(own)}, self.dialect)
            if index == attempt.node:
                results, change = attempt.results(call, implementations)
                if attempt.excuses_overhang:
                    results = [self._with_devices_overhang(call, results[0]), *results[1:]]
            else:
                results, _ = implementations.right(call, None)
            values |= {
                name: x for name, x in zip(filter(None, node.output), results, strict=False) if name not in self.values
            }
        return Variant(attempt.node, change, np.asarray(values[self.tensor]))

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
    least, best, changed = pickle.loads((folder / "best").read_bytes())
    for number in range(int((folder / "next").read_text()), len(search.tries)):
        (folder / "next").write_text(str(number + 1))
        with suppress(ReplayError, KeyError, TypeError, ValueError):
            variant = search.result_of(attempt := search.tries[number], implementations)
            # A more elaborate change must be clearly better.
            if (error := search.error_of(variant.result)) < least / 2:
                least, best, changed = error, variant, set(attempt.attributes)
            elif best and error == least and len(attempt.attributes) == 1 and changed.isdisjoint(attempt.attributes):
                # Another attribute gives the very same result, so this sample cannot tell which was misread.
                best = replace(best, alternative=best.alternative or variant.change) if changed else best
            else:
                continue
            (folder / "new").write_bytes(pickle.dumps((least, best, changed)))
            (folder / "new").replace(folder / "best")


def closest_variant(
    nodes: Mapping[int, NodeProto], values: Mapping[str, Any], tensor: str, actual: NDArray[Any], dialect: Dialect
) -> Variant | None:
    """`values` has the piece's inputs and weights. The variant that is returned need not be close."""
    plain = {index: node for index, node in nodes.items() if node.op_type != "Constant" and not any(subgraphs(node))}
    single = (each for pair in plain.items() for each in _tries_of(*pair, dialect))
    ranked = sorted((*_fusions(plain), *single), key=lambda each: each[0])
    has_wide = any(
        getattr(x, "dtype", np.dtype("f")).name in _NARROWINGS["rounded to float32"][0] for x in values.values()
    )
    useful = (
        attempt
        for _, attempt in ranked
        if (has_wide or not attempt.narrowing)
        and (not attempt.shares_known_fault or nodes[attempt.node].op_type in FAULTY_IN_THE_FIRST)
    )
    if not (tries := list(itertools.islice(useful, _MOST_TRIES))):
        return None
    with tempfile.TemporaryDirectory(prefix="goldrun-variants-") as name:
        folder = Path(name)
        (folder / "search").write_bytes(pickle.dumps(_Search(nodes, values, tensor, actual, dialect, tries)))
        (folder / "best").write_bytes(pickle.dumps((math.inf, None, set())))
        (folder / "next").write_text("0")
        program = f"from pathlib import Path; from {__name__} import _go_on; _go_on(Path())"
        for _ in range(_MOST_CRASHES + 1):
            result = run_process([sys.executable, "-Pc", program], cwd=folder, timeout_s=_TIMEOUT_S)
            if result.exit_code >= 0 or result.timed_out:
                break
        best: Variant | None = pickle.loads((folder / "best").read_bytes())[1]
    return best
