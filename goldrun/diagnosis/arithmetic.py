"""What each precision does to a piece's operands and results, when nothing else is wrong."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from goldrun.diagnosis.replay import Arithmetic, Replay, Values
from goldrun.diagnosis.weights import largest_by_channel, rounded_weights
from goldrun.models.network import CHOICES, CLIPS, FOLDED, MOVES, PRODUCTS
from goldrun.schemas.graphs import Piece

LARGEST_HALF = 65504.0
#: These operators round nothing.
_EXACT = CHOICES | MOVES | CLIPS - {"HardSigmoid"}

#: These operators are approximated to within an absolute error, which near zero is a large relative one.
_APPROXIMATED = {"Sigmoid", "Tanh", "Erf", "Gelu", "Softplus", "Sin", "Cos", "Log", "LogSoftmax", "Elu", "Selu", "Mish"}


def _keeping_bits(values: Values, bits: int, *, nearest: bool) -> Values:
    dropped = 23 - bits
    raw = np.ascontiguousarray(values, np.float32).view(np.uint32)
    return ((raw + np.uint32(nearest << (dropped - 1))) >> dropped << dropped).view(np.float32).reshape(values.shape)


def _rounded_to(values: Values, dtype: type) -> Values:
    """Rounds to a narrow float. Overflow is a fault, so what would overflow keeps its size."""
    rounded: Values = values.astype(dtype).astype(np.float32)
    return np.where(np.isinf(rounded), values, rounded)


@dataclass(frozen=True)
class Format:
    name: str
    round: Callable[[Values], Values]
    #: This is the largest relative error of one rounding.
    unit: float
    dtype: str | None = None


FP16 = Format("fp16", lambda values: _rounded_to(values, np.float16), 2**-11, "float16")
BF16 = Format("bf16", lambda values: _rounded_to(values, ml_dtypes.bfloat16), 2**-8, "bfloat16")
TF32 = Format("TF32", lambda values: _keeping_bits(values, 10, nearest=True), 2**-11)
CUT_TF32 = Format("TF32", lambda values: _keeping_bits(values, 10, nearest=False), 2**-10)
CUT_BF16 = Format("bf16", lambda values: _keeping_bits(values, 7, nearest=False), 2**-7)


class Jitter(Arithmetic):
    """Emulates float32 summed in another order: every value moves by up to 16 units in the last place."""

    _SIZE = 2.0**-20

    def __init__(self, replay: Replay, seed: int) -> None:
        self._nodes = replay.network.nodes
        self._random = np.random.default_rng(seed)

    def _noise(self, values: Values) -> Values:
        return np.asarray((self._random.random(values.shape, np.float32) - 0.5) * (2 * self._SIZE))

    def operand(self, index: int, name: str, values: Values) -> Values:
        # An exponent of 2.0000001 would make NaN of every negative base.
        is_exponent = self._nodes[index].op_type == "Pow" and name == self._nodes[index].inputs[1]
        # A choice among the device's own values has one right answer, and moved values keep their ties.
        return (
            values
            if is_exponent or self._nodes[index].op_type in CHOICES | MOVES
            else np.asarray(values * (1 + self._noise(values)))
        )

    def result(self, index: int, name: str, values: Values) -> Values:
        if self._nodes[index].op_type in _EXACT:
            return values
        absolute = self._noise(values) / 4 if self._nodes[index].op_type in _APPROXIMATED else 0
        return np.asarray(values * (1 + self._noise(values)) + absolute)


class Rounding(Arithmetic):
    """Rounds to a narrow float. With a seed, it rounds at a random scale, which gives other errors of the same size."""

    def __init__(
        self,
        replay: Replay,
        form: Format,
        seed: int | None = None,
        *,
        wide: Collection[str] = (),
        doubts_dumps: bool = False,
        results: bool = True,
    ) -> None:
        """`wide` tensors are passed on unrounded. With `doubts_dumps`, a rounded dump may stand for a wider value."""
        self.inner_type = form.dtype
        self._replay, self._form = replay, form
        self._random = None if seed is None else np.random.default_rng(seed)
        self._wide, self._doubts_dumps, self._results = wide, doubts_dumps, results

    def _rounded(self, values: Values, *, even_if_exact: bool = False) -> Values:
        rounded = self._form.round(values)
        if self._random is None or (not even_if_exact and np.array_equal(rounded, values)):
            return rounded
        scale = np.float32(self._random.uniform(0.5, 1))
        return self._form.round(values * scale) / scale

    def operand(self, index: int, name: str, values: Values) -> Values:
        dump = self._replay.seen.dumps.get(name)
        if name in self._wide or (
            dump and self._form.dtype == (dump.device_dtype or dump.dtype.name) and not self._doubts_dumps
        ):
            return values
        if name in self._replay.network.fixed:
            # Converters clamp constants, such as a mask of -3.4e38.
            return self._rounded(
                np.where(np.isfinite(values), values.clip(-LARGEST_HALF, LARGEST_HALF), values)
                if self._form is FP16
                else values
            )
        return self._rounded(values, even_if_exact=self._doubts_dumps and dump is not None)

    def result(self, index: int, name: str, values: Values) -> Values:
        return self._rounded(values) if self._results and name not in self._wide else values


def _common_step(levels: Values) -> float | None:
    """Returns the step of the int8 grid that these sorted values lie on, if they are too many to do so by chance."""
    if not (16 <= len(levels) <= 256 and np.isfinite(levels).all()):
        return None
    above = levels.astype(np.float64) - levels[0]
    if (steps := round(above[-1] / np.diff(above).min())) > 255:
        return None
    codes = above / above[-1] * steps
    return float(above[-1] / steps) if np.abs(codes - np.rint(codes)).max() < 0.05 else None


class Quantising(Rounding):
    """Emulates int8 products, with the rest in float16 as on most accelerators."""

    def __init__(
        self,
        replay: Replay,
        piece: Piece,
        weight_bits: int | None,
        seed: int | None,
        *,
        block_size: int | None = None,
        wide: Collection[str] = (),
        doubts_dumps: bool = False,
    ) -> None:
        """Without `weight_bits`, it assumes the coarsest common scheme: seven bits, one scale, tables included."""
        super().__init__(replay, FP16, seed, wide=wide, doubts_dumps=doubts_dumps)
        self._piece, self._weight_bits, self._block_size = piece, weight_bits, block_size
        self._has_product = any(replay.network.nodes[index].op_type in PRODUCTS for index in piece.nodes)

    def _on_grid(self, values: Values, step: "Values | float") -> Values:
        step = np.where(step > 0, step, 1).astype(np.float32) * np.float32(
            1 if self._random is None else self._random.uniform(0.9, 1.1)
        )
        return np.asarray(np.rint(values / step) * step)

    def _activation(self, name: str, values: Values) -> Values:
        finite = values[np.isfinite(values)]
        low, high = self._replay.seen.ranges(name) or (finite.min(initial=0), finite.max(initial=0))
        return self._on_grid(values, (max(float(high), 0) - min(float(low), 0)) / 255)

    def _weights(self, index: int, name: str, values: Values) -> Values:
        node, bits = self._replay.network.nodes[index], self._weight_bits
        if bits and self._block_size:  # Only a matrix product has blocks, and the rest has eight bits.
            if node.op_type in ("Gemm", "MatMul") and values.ndim == 2:
                return rounded_weights(node, values, bits, self._block_size)
            bits = 8
        is_by_channel = bits and values.ndim > 1 and name == node.inputs[node.op_type != "Gather"]
        largest = largest_by_channel(node, values) if is_by_channel else np.abs(values).max()
        return self._on_grid(values, largest / (2 ** ((bits or 7) - 1) - 1))

    def operand(self, index: int, name: str, values: Values) -> Values:
        network, dump = self._replay.network, self._replay.seen.dumps.get(name)
        node = network.nodes[index]
        is_factor = node.op_type in PRODUCTS and name in node.inputs[:2]
        if name in network.fixed and (is_factor or (node.op_type == "Gather" and self._weight_bits in (None, 4))):
            return self._weights(index, name, values)
        if name in self._wide or (dump and dump.quantisation and not self._doubts_dumps):
            return values
        if dump and dump.quantisation:
            return self._on_grid(values + np.float32(0.3 * max(dump.quantisation.scale)), max(dump.quantisation.scale))
        if name in network.fixed and node.op_type == "MatMulNBits":
            return values
        # A model's input is quantised once, for all that read it.
        is_quantised = (
            is_factor or node.op_type == "MatMulNBits" or (name in self._replay.seen.inputs and values.size > 1)
        )
        return self._activation(name, values) if is_quantised else super().operand(index, name, values)

    def _step_before_bias(self, index: int, name: str) -> float | None:
        """Exporters split a linear layer of a higher rank, and its product alone may then be quantised."""
        network, dumped = self._replay.network, self._replay.value(name)
        node = network.nodes[index]
        if node.op_type != "Gemm" or dumped.ndim < 3 or node.inputs[-1] not in network.weights or len(node.inputs) < 3:
            return None
        gaps = np.diff(np.sort((dumped - self._replay.value(node.inputs[2])).ravel()[: 1 << 14]))
        steps = gaps[gaps > 1e-5 * np.abs(dumped).max(initial=0)]
        return float(steps.min()) if 0 < len(steps) < min(256, len(gaps) / 2) else None

    def result(self, index: int, name: str, values: Values) -> Values:
        network, dump = self._replay.network, self._replay.seen.dumps.get(name)
        if name in self._wide:
            return values
        if dump and dump.quantisation:
            return self._on_grid(values, max(dump.quantisation.scale))
        if name == self._piece.tensor and (step := self._step_before_bias(index, name)):
            return self._on_grid(values, step)
        if name == self._piece.tensor:
            # Dequantised before it was dumped, it has at most 256 different values.
            levels = np.unique(self._replay.value(name).ravel()[: 1 << 14])
            if values.size > 1024 and 32 < len(levels) <= 256:
                return self._on_grid(values, float(np.median(np.diff(levels))))
            if step := _common_step(levels):
                return self._on_grid(values, step)
            is_quantised = len(levels) <= 256 and (self._has_product or name in network.outputs or values.size > 1024)
        else:
            readers = [network.nodes[reader] for reader in network.readers.get(name, ())]
            is_folded = len(readers) == 1 and (
                readers[0].op_type in FOLDED or not network.fixed.isdisjoint(readers[0].inputs)
            )
            is_quantised = self._has_product and name not in network.fixed and not is_folded
        return self._activation(name, values) if is_quantised else super().result(index, name, values)
