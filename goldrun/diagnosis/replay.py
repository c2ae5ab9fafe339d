"""Runs pieces of the reference on one sample's tensors from the device."""

import math
from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from goldrun.models.network import Network
from goldrun.runner.values import as_array
from goldrun.schemas.dtypes import is_float
from goldrun.schemas.graphs import Piece
from goldrun.schemas.quantisation import Grid
from goldrun.tensors.metrics import measure
from goldrun.tensors.operand import Operand

Values = NDArray[Any]


@dataclass(frozen=True)
class Observation:
    """The tensors of one sample: its inputs, the device's dumps and the goldens."""

    inputs: Mapping[str, Operand]
    dumps: Mapping[str, Operand]
    goldens: Mapping[str, Operand]
    #: It gives the range of a model's input or output over all samples, and None for any other tensor.
    ranges: Callable[[str], tuple[float, float] | None]
    #: These are the build's own grids, if its calibration may leave some values out. Clipping to them is no fault.
    grids: Mapping[str, Grid] = field(default_factory=dict)


class Arithmetic:
    """Leaves every value as it is. A subclass alters the floating-point values that a node takes or gives."""

    #: The bodies of If and Loop are rounded to this type.
    inner_type: str | None = None

    def operand(self, index: int, name: str, values: Values) -> Values:
        return values

    def result(self, index: int, name: str, values: Values) -> Values:
        return values


EXACT = Arithmetic()


def distance(actual: Values, expected: Values) -> float:
    """Returns the relative Euclidean distance, which is infinite if the shapes or the non-finite values differ."""
    if actual.shape != expected.shape:
        return math.inf
    found = measure(Operand(actual), Operand(expected), threads=1).relative_euclidean_distance
    return math.inf if math.isnan(found) else found


def _widened(operand: Operand) -> Values:
    values = operand.whole()
    return values.astype(np.float32) if is_float(values.dtype.name) and values.dtype.itemsize < 4 else values


class Replay:
    def __init__(self, network: Network, seen: Observation, budget_bytes: int) -> None:
        self.network = network
        self.seen = seen
        #: The graph is cut into pieces at these tensors.
        self.cut = {name for name in seen.dumps if name in network.producers}
        self._budget_bytes = budget_bytes
        self._kept: OrderedDict[str, Values] = OrderedDict()
        self._kept_bytes = 0

    def _read(self, name: str) -> Values:
        if name in self.network.weights:
            return self.network.graph.weight(name)
        if name in self.seen.inputs:
            values, grid = _widened(self.seen.inputs[name]), self.seen.grids.get(name)
            return values.clip(grid.low, grid.high) if grid else values
        values, golden = _widened(self.seen.dumps[name]), self.seen.goldens.get(name)
        # A device may hold int64 as int32, or a flag as a byte. The reference's nodes take only their own types.
        lossless = golden and values.dtype.kind != "U" and is_float(golden.dtype.name) == is_float(values.dtype.name)
        return values.astype(golden.dtype, copy=False) if golden and lossless else values

    def value(self, name: str) -> Values:
        """Returns a weight, an input or the device's tensor. The latest are kept, within the budget."""
        if name not in self._kept:
            self._kept[name] = self._read(name)
            self._kept_bytes += self._kept[name].nbytes
        self._kept.move_to_end(name)
        while self._kept_bytes > self._budget_bytes and len(self._kept) > 1:
            self._kept_bytes -= self._kept.popitem(last=False)[1].nbytes
        return self._kept[name]

    def golden(self, name: str) -> Values:
        if name in self.seen.goldens:
            return _widened(self.seen.goldens[name])
        return self.evaluate(self.network.piece(name, ())) if name in self.network.producers else self.value(name)

    def evaluate(self, piece: Piece, arithmetic: Arithmetic = EXACT) -> Values:
        """Runs the piece and returns its tensor. It keeps only the values that a later node still needs."""
        network, live = self.network, dict[str, Any]()
        last_use = {name: index for index in piece.nodes for name in network.nodes[index].reads}

        def altered(hook: Callable[[int, str, Values], Values], index: int, name: str, values: Any) -> Any:
            is_real = isinstance(values, np.ndarray) and values.dtype.kind == "f" and values.size
            return (
                np.asarray(hook(index, name, values), values.dtype)
                if is_real and name not in network.shape_tensors
                else values
            )

        with np.errstate(all="ignore"):
            for index in piece.nodes:
                taken = {name: live[name] if name in live else self.value(name) for name in network.nodes[index].reads}
                taken = {name: altered(arithmetic.operand, index, name, values) for name, values in taken.items()}
                for name, values in network.graph.run(network.nodes[index], taken, arithmetic.inner_type).items():
                    if name == piece.tensor or (name in last_use and name not in piece.inputs):
                        live[name] = altered(arithmetic.result, index, name, values)
                live = {
                    name: values
                    for name, values in live.items()
                    if last_use.get(name, index + 1) > index or name == piece.tensor
                }
        result: Values = as_array(np, live[piece.tensor])[0]
        return result
