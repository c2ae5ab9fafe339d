"""How far from its replay a piece may be, at the declared precision."""

import math
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from goldrun.diagnosis.arithmetic import BF16, FP16, Jitter, Quantising, Rounding
from goldrun.diagnosis.replay import Arithmetic, Replay, Values, distance
from goldrun.models.network import PRODUCTS
from goldrun.schemas.dtypes import Precision
from goldrun.schemas.graphs import Piece, ReplayError

#: No allowance is smaller: one rounding of the result or, for fp32, the differences among convolution algorithms.
FLOORS: dict[Precision, float] = {
    "fp32": 2e-5,
    "fp16": FP16.unit,
    "bf16": BF16.unit,
    "int8": FP16.unit,
    "int4": FP16.unit,
}

#: The allowance is this many times the emulated error, since hardware rounds at other places.
_MARGIN = 2.0
#: Hardware does these in several steps, each rounded, or by an approximation.
_COMPOSITE = {
    "Softmax", "LogSoftmax", "LayerNormalization", "InstanceNormalization", "GroupNormalization", "RMSNormalization",
    "LpNormalization", "LRN", "Gelu", "Mish", "Softplus", "HardSwish", "Resize", "GridSample", "ReduceL2", "CumSum",
    "ReduceLogSumExp", "Attention", "If", "Loop", "Scan",
}  # fmt: skip
_RECURRENT = {"LSTM", "GRU", "RNN"}
#: An error that rests on fewer elements than this is a matter of luck, so it is drawn several times.
_FEW = 100
_DRAWS = 8


def _elements_that_count(error: Values) -> float:
    squares = np.square(np.nan_to_num(error.astype(np.float64), posinf=0, neginf=0))
    return float(squares.sum() ** 2 / np.square(squares).sum()) if squares.any() else 0


@dataclass(frozen=True)
class Allowances:
    replay: Replay
    precision: Precision
    #: It is set only for a build whose int8 weights are known to have a scale for each channel.
    weight_bits: int | None
    #: It gives each tensor's own precision, in a model of which only a part is narrow.
    precision_of: Callable[[str], Precision] | None = None
    #: The hardware approximates these types of operator, to within these errors.
    approximated: Mapping[str, float] = field(default_factory=dict)
    #: So many of an int4 build's weights share a scale, if that is known.
    block_size: int | None = None

    def at(self, piece: Piece) -> "Allowances":
        """Returns the allowances at the piece's own precision. One whose dump is quantised includes that step."""
        if not self.precision_of or self.replay.seen.dumps[piece.tensor].quantisation:
            return self
        return replace(self, precision=self.precision_of(piece.tensor))

    @property
    def floor(self) -> float:
        return FLOORS[self.precision]

    def _arithmetic(self, piece: Piece, seed: int | None, wide: Collection[str], doubts_dumps: bool) -> Arithmetic:
        if self.precision == "int8":
            return Quantising(self.replay, piece, self.weight_bits, seed, wide=wide, doubts_dumps=doubts_dumps)
        if self.precision == "int4":
            return Quantising(
                self.replay, piece, 4, seed, block_size=self.block_size, wide=wide, doubts_dumps=doubts_dumps
            )
        if self.precision == "fp32" and not doubts_dumps:
            return Jitter(self.replay, seed or 0)
        return Rounding(
            self.replay, FP16 if self.precision == "fp16" else BF16, seed, wide=wide, doubts_dumps=doubts_dumps
        )

    def emulate(self, piece: Piece, wide: Collection[str]) -> Values:
        return self.replay.evaluate(piece, self._arithmetic(piece, None, wide, doubts_dumps=False))

    def _margin(self, piece: Piece) -> float:
        network = self.replay.network
        nodes = [network.nodes[index] for index in network.working(piece)]
        is_composite = any(node.op_type in _COMPOSITE or not node.is_standard for node in nodes)
        is_deep = sum(node.op_type in PRODUCTS for node in nodes) > 1
        is_recurrent = any(node.op_type in _RECURRENT for node in nodes)
        return _MARGIN * (8 if is_recurrent else 2 if is_composite or is_deep else 1)

    def _long_sum_error(self, piece: Piece, expected: Values) -> float:
        """Returns the error that a long float32 sum may have.

        That grows with the root of its length, but with the length itself if the terms are alike, as on a blank page.
        """
        network = self.replay.network
        if not any(network.nodes[index].op_type.startswith(("Reduce", "Global", "CumSum")) for index in piece.nodes):
            return 0
        terms = max((self.replay.value(name) for name in piece.inputs), key=np.size, default=expected)
        length = terms.size // max(expected.size, 1)
        if length < 2 or terms.dtype != np.float32:
            return 2**-22 * math.sqrt(length)
        rows = terms.ravel()[: length * expected.size].reshape(-1, length)
        one_by_one = distance(rows.cumsum(axis=1)[:, -1], rows.sum(axis=1, dtype=np.float64))
        return max(2**-22 * math.sqrt(length), 2 * _MARGIN * min(one_by_one, length * 2**-24))

    def of(
        self,
        piece: Piece,
        exact: Values,
        part: Callable[[Values], Values],
        *,
        wide: Collection[str] = (),
        doubts_dumps: bool = False,
    ) -> float:
        """Returns the allowance for the `part` of the piece's `exact` replay that counts. It costs a few replays."""
        errors, counted = [0.0], part(exact)
        for seed in range(_DRAWS):
            with suppress(ReplayError, ValueError), np.errstate(invalid="ignore"):  # Rounding can change a shape.
                arithmetic = self._arithmetic(piece, seed if seed or doubts_dumps else None, wide, doubts_dumps)
                emulated = part(self.replay.evaluate(piece, arithmetic))
                if math.isfinite(error := distance(emulated, counted)):
                    errors.append(error)
                    if not seed and exact.dtype.kind == "f" and _elements_that_count(emulated - counted) >= _FEW:
                        break
        scaled = self._margin(piece) * max(errors)
        if exact.dtype.kind == "f":
            types = (self.replay.network.nodes[index].op_type for index in piece.nodes)
            scaled = max(scaled, *(self.approximated.get(each, 0) for each in types))
        return max(self.floor, self._long_sum_error(piece, exact), scaled) if exact.dtype.kind in "fc" else scaled
