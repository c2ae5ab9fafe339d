"""Tells what kind of fault a culprit has, by trying each kind on its replay."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from goldrun.diagnosis import patterns
from goldrun.diagnosis.arithmetic import BF16, CUT_BF16, CUT_TF32, FP16, LARGEST_HALF, TF32, Format, Rounding
from goldrun.diagnosis.misreadings import broken_tie, misread_attribute
from goldrun.diagnosis.patterns import Explanation, size_of
from goldrun.diagnosis.replay import Arithmetic, Replay, Values
from goldrun.models.network import PRODUCTS
from goldrun.schemas.dtypes import Precision
from goldrun.schemas.graphs import Piece

_LOWER: dict[Precision, tuple[Format, ...]] = {"fp32": (TF32, BF16, FP16, CUT_TF32, CUT_BF16), "fp16": (BF16, CUT_BF16)}
#: In a larger piece, only the result is tried for a wrong scale or offset.
_MOST_NODES = 6
#: Among fewer values than this, some channel or tail would account for any error.
_FEWEST_FOR_A_PLACE = 8
_WINDOWED = {"Conv", "ConvTranspose", "MaxPool", "AveragePool", "LpPool", "Pad", "Resize", "Upsample", "GridSample"}
_ELEMENTWISE = {
    "Add", "Sub", "Mul", "Div", "Mod", "Pow", "BitShift", "Min", "Max", "Equal", "Less", "Greater", "Cast", "Round",
    "Exp", "Log", "Sqrt", "Reciprocal", "Sin", "Cos", "Tan", "Tanh", "Sigmoid", "Erf", "Gelu", "Softplus",
}  # fmt: skip
#: No attribute of these could scale or shift a whole result.
_WITHOUT_FACTORS = {"Conv", "MatMul", "Relu", "Add", "Mul"}


@dataclass(frozen=True)
class Suspect:
    """A piece with what it gave and should have given. Elements that do not count are equal in both."""

    piece: Piece
    actual: Values
    expected: Values
    #: It brings another replay of the piece to the form of `expected`.
    finish: Callable[[Values], Values]
    allowance: float


class _OverflowFinder(Arithmetic):
    """Finds the first value in the piece that float16 cannot hold."""

    def __init__(self, replay: Replay) -> None:
        self.found: tuple[int, str, float] | None = None
        self._fixed = replay.network.fixed

    def _watch(self, index: int, role: str, name: str, values: Values) -> Values:
        if not self.found and name not in self._fixed:
            # Far below zero lie masks, which are meant to vanish.
            peak = float(np.abs(values[np.isfinite(values) & (values > -1e30)]).max(initial=0))
            self.found = (index, role, peak) if peak > LARGEST_HALF else None
        return values

    def operand(self, index: int, name: str, values: Values) -> Values:
        return self._watch(index, "input", name, values)

    def result(self, index: int, name: str, values: Values) -> Values:
        return self._watch(index, "result", name, values)


class _Tweak(Arithmetic):
    """Scales or shifts one node's result, or scales its weights."""

    def __init__(self, index: int, what: str, amount: float, weights: str | None) -> None:
        self._index, self._what, self._amount, self._weights = index, what, np.float32(amount), weights

    def operand(self, index: int, name: str, values: Values) -> Values:
        is_scaled = (index, name, self._what) == (self._index, self._weights, "weights")
        return values * (1 + self._amount) if is_scaled else values

    def result(self, index: int, name: str, values: Values) -> Values:
        if index != self._index or self._what == "weights":
            return values
        return values + self._amount if self._what == "offset" else values * (1 + self._amount)


def _fit(actual: Values, expected: Values, model: Callable[[float], Values], step: float) -> tuple[float, float]:
    """Returns the amount at which `model` comes closest, by the secant method, and the error that is left."""
    best, (before, at_before), amount = (0.0, size_of(actual - expected)), (0.0, expected), step
    for _ in range(6):
        values = model(amount)
        if (residual := size_of(actual - values)) < best[1]:
            best = amount, residual
        slope = (values.astype(np.float64) - at_before).reshape(-1) / (amount - before)
        energy = float(slope @ slope)
        change = float(slope @ (actual - values).reshape(-1)) / energy if energy > 0 else 0
        if not math.isfinite(change) or abs(change) * math.sqrt(energy) <= 0.05 * residual:
            break
        before, at_before, amount = amount, values, amount + change
    return best


def _scales_and_offsets(replay: Replay, suspect: Suspect, *, thorough: bool) -> Iterator[Explanation]:
    network, actual, expected = replay.network, suspect.actual, suspect.expected
    working, last = network.working(suspect.piece), suspect.piece.nodes[-1]
    exact, error = replay.evaluate(suspect.piece), size_of(actual - expected)
    for index in working if thorough and len(working) <= _MOST_NODES else [last]:
        node = network.nodes[index]
        weights = node.inputs[1] if node.op_type in PRODUCTS and node.inputs[1] in network.fixed else None
        has_bias = len(node.inputs) > 2 and thorough
        for what in ("scale", "offset", "weights") if weights and has_bias else ("scale", "offset"):

            def model(amount: float, index: int = index, what: str = what, weights: str | None = weights) -> Values:
                tweak = _Tweak(index, what, amount, weights)
                direct = index == last and what != "weights"
                return suspect.finish(
                    tweak.result(index, "", exact) if direct else replay.evaluate(suspect.piece, tweak)
                )

            step = (
                error / math.sqrt(actual.size) if what == "offset" else min(error / (size_of(expected) or error), 0.5)
            )
            amount, residual = _fit(actual, expected, model, step)
            digits = max(3, 2 - math.floor(math.log10(abs(amount) or 1)))
            evidence = {
                "scale": f"the result is {1 + amount:.{digits}g} times the right one",
                "weights": f"the result is as if the weights were {1 + amount:.{digits}g} times the right ones",
                "offset": f"every value is off by {amount:+.3g}",
            }[what]
            yield Explanation("offset" if what == "offset" else "scale", evidence, residual, index)


def _lower_precision(replay: Replay, suspect: Suspect, precision: Precision) -> Explanation | None:
    """Finds a narrower format whose rounding error correlates with the piece's, and is not merely of its size."""
    error = (suspect.actual - suspect.expected).reshape(-1).astype(np.float64)
    size, found = size_of(error), list[tuple[float, int, str]]()
    for form in _LOWER.get(precision, ()):
        if not form.unit / 30 < size / (size_of(suspect.expected) or size) < form.unit * 30:
            continue
        for rounds_results in (False, True) if form.dtype else (False,):
            emulated = suspect.finish(replay.evaluate(suspect.piece, Rounding(replay, form, results=rounds_results)))
            theirs = (emulated - suspect.expected).reshape(-1).astype(np.float64)
            match = float(error @ theirs) / (size * size_of(theirs) or 1)
            if match > max(0.3, min(5 / math.sqrt(error.size), 0.95)) and 0.4 < size_of(theirs) / size < 2.5:
                found.append((round(match, 2), -len(found), form.name))
        if found and max(found)[0] > 0.95:
            break
    if not found:
        return None
    match, _, name = max(found)
    evidence = f"the error is that of computing in {name}, not {precision} (correlation {match:.2f})"
    return Explanation("precision", evidence, size * math.sqrt(max(1 - match**2, 0)))


def _is_half(replay: Replay, suspect: Suspect, precision: Precision) -> bool:
    dump = replay.seen.dumps[suspect.piece.tensor]
    return precision == "fp16" or (dump.device_dtype or dump.dtype.name) == "float16"


def _unexplained(replay: Replay, suspect: Suspect, squares: Values) -> Explanation:
    """Shows the worst value, and what an elementwise piece made it from."""
    actual, expected, piece = suspect.actual, suspect.expected, suspect.piece
    worst = tuple(int(index) for index in np.unravel_index(squares.argmax(), actual.shape))
    example = f"at {list(worst)} it gives {actual[worst]!s}, not {expected[worst]!s}"
    node, *others = (replay.network.nodes[index] for index in piece.nodes)
    if node.op_type in _ELEMENTWISE and not others:
        operands = (np.broadcast_to(replay.value(name), actual.shape)[worst] for name in node.inputs if name)
        example += f", for {' and '.join(map(str, operands))}"
    return Explanation(
        "unexplained", f"no scale, offset, layout, channel or rounding accounts for the error: {example}"
    )


def _by_pattern(replay: Replay, suspect: Suspect, precision: Precision, *, thorough: bool) -> Explanation:
    actual, expected = suspect.actual, suspect.expected
    if actual.shape != expected.shape:
        shapes = f"the shape is {list(actual.shape)}, not {list(expected.shape)}"
        for found in patterns.transposition(actual.astype(np.float64), expected.astype(np.float64)):
            if found.residual <= max(suspect.allowance, 0.05) * size_of(expected):
                return Explanation("layout", f"{found.evidence}, and {shapes}")
        return Explanation("shape", shapes)
    if _is_half(replay, suspect, precision):
        replay.evaluate(suspect.piece, watcher := _OverflowFinder(replay))
        if watcher.found:
            index, role, peak = watcher.found
            return Explanation("overflow", f"its {role} reaches {peak:.6g}, and float16 ends at 65504", node=index)
    if actual.dtype.kind == "c":
        return Explanation("unexplained", "the values are complex")
    if not (np.isfinite(actual).all() and np.isfinite(expected).all()):
        bad = ~(np.isfinite(actual) & np.isfinite(expected))
        first = tuple(int(index) for index in np.unravel_index(bad.argmax(), bad.shape))
        evidence = f"{bad.sum()} values, first {actual[first]} at {list(first)}, where {expected[first]:.4g} is right"
        if np.isinf(expected[bad]).all() and np.isfinite(actual[bad]).all():
            return Explanation("saturation", f"it gives a finite number for infinity: {evidence}")
        return Explanation("nan", f"the first NaN or infinity arises here: {evidence}")

    is_real = expected.dtype.kind == "f"
    actual, expected = (np.atleast_1d(side if is_real else side.astype(np.float64)) for side in (actual, expected))
    squares = np.square(actual.astype(np.float64) - expected)
    error, allowed = math.sqrt(squares.sum()), suspect.allowance * size_of(expected)
    has_places = actual.size >= _FEWEST_FOR_A_PLACE
    candidates = [*patterns.unwritten_tail(actual, squares)] if has_places else []
    lower = _lower_precision(replay, suspect, precision) if is_real else None
    if lower and lower.residual < 0.1 * error:
        return lower
    candidates += _scales_and_offsets(replay, suspect, thorough=thorough) if is_real else ()
    candidates += [*patterns.saturation(actual, expected), *patterns.transposition(actual, expected)]
    has_window = any(replay.network.nodes[index].op_type in _WINDOWED for index in suspect.piece.nodes)
    candidates += patterns.wrong_border(squares) if has_window else ()
    candidates += [
        *(patterns.bad_channel(squares) if has_places else ()),
        *patterns.swapped_channels(actual, expected, squares),
    ]
    # They are in order of simplicity. The first wins that does about as well as any.
    least = min((each.residual for each in candidates), default=math.inf)
    enough = min(max(min(allowed, 0.7 * error), 0.1 * error), lower.residual if lower else math.inf)
    about_as_well = max(1.15 * least, 0.003 * error, min(0.25 * allowed, 0.1 * error))
    fitting = [each for each in candidates if each.residual <= min(about_as_well, enough)]
    vaguer = [
        lower,
        *(each for each in patterns.stale_tail(squares, allowed) if has_places and each.residual <= enough),
    ]
    return next(filter(None, (*fitting, *vaguer)), None) or _unexplained(replay, suspect, squares)


def explain(replay: Replay, suspect: Suspect, precision: Precision, *, thorough: bool) -> Explanation:
    """Names the kind of fault. A `thorough` search also looks inside the piece, which costs dozens of replays."""
    if "U" in (suspect.actual.dtype.kind, suspect.expected.dtype.kind):
        return Explanation("unexplained", "its text differs")
    found = _by_pattern(replay, suspect, precision, thorough=thorough)
    types = {replay.network.nodes[index].op_type for index in replay.network.working(suspect.piece)}
    is_settled = found.kind == "overflow" or (found.kind in ("scale", "offset") and types <= _WITHOUT_FACTORS)
    if found.kind == "precision":  # One large channel can make any error correlate with rounding.
        is_settled = found.residual < 0.3 * size_of(suspect.actual - suspect.expected)
    if is_settled or not thorough:
        return found
    tried = suspect.piece, suspect.actual, suspect.expected, suspect.finish
    closer = broken_tie(replay, *tried) or misread_attribute(replay, *tried, suspect.allowance)
    return (
        replace(closer, evidence=f"{closer.evidence}, so {found.evidence}")
        if closer and found.kind == "shape"
        else closer or found
    )
