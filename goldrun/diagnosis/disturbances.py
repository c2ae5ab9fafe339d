"""Describes one operator's own error, so that it can be put into an otherwise exact model."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from goldrun.diagnosis.arithmetic import LARGEST_HALF
from goldrun.diagnosis.replay import Replay, Values
from goldrun.diagnosis.weights import rounded_weights
from goldrun.models.network import PRODUCTS, Network
from goldrun.schemas.graphs import Node, Piece, ReplayError
from goldrun.schemas.quantisation import Grid, QuantisedOperator
from goldrun.tensors.operand import Operand

Change = Callable[[Values], Values]


@dataclass(frozen=True)
class Disturbance:
    node: Node
    #: It is the operator's result, after whatever was folded into it.
    tensor: str
    #: These tensors are changed for all that read them.
    shared: Mapping[str, Change] = field(default_factory=dict)
    #: These are changed for this operator alone.
    private: Mapping[str, Change] = field(default_factory=dict)
    #: These are the grids of the changed tensors, where those are known beforehand.
    grids: Mapping[str, Grid] = field(default_factory=dict)
    weight_bits: int | None = None

    def by_tensor(self) -> dict[str, "Disturbance"]:
        """Splits it into one disturbance for each tensor that it changes."""
        shared = {name: replace(self, shared={name: change}, private={}) for name, change in self.shared.items()}
        return shared | {name: replace(self, shared={}, private={name: each}) for name, each in self.private.items()}


def on_grid(values: Values, grid: Grid) -> Values:
    return np.asarray((np.rint(values / np.float32(grid.step)) * np.float32(grid.step)).clip(grid.low, grid.high))


def own_grid(values: Values) -> Grid:
    """Returns the grid of 256 values that dynamic quantisation gives a tensor."""
    low, high = float(values.min(initial=0)), float(values.max(initial=0))
    step = (high - low) / 255 if 0 < high - low < np.inf else 1
    return Grid(step, round(low / step) * step, (round(low / step) + 255) * step)


def _on_own_grid(values: Values) -> Values:
    return on_grid(values, own_grid(values))


def _source_node(network: Network, quantised: QuantisedOperator) -> Node | None:
    """Goes back from the result, through the operators that were folded into the quantised one."""
    types, tensor = PRODUCTS if quantised.op_type in PRODUCTS else {quantised.op_type}, quantised.result
    while node := network.source(tensor, ()):
        if node.op_type in types:
            return node
        if len(varying := [name for name in node.reads if name not in network.fixed]) != 1:
            break
        (tensor,) = varying
    return None


def from_recipe(network: Network, operators: Iterable[QuantisedOperator]) -> Iterator[Disturbance]:
    """Each operator rounds as the build's own scales say, which holds for any sample."""
    for each in operators:
        if (node := _source_node(network, each)) is None:
            continue
        private: dict[str, Change] = {node.inputs[0]: _on_own_grid} if each.is_dynamic else {}
        factors = node.inputs[: 2 if node.op_type in PRODUCTS else 1]
        for name in (name for name in factors if each.weight_bits and name in network.fixed):
            private[name] = partial(rounded_weights, node, bits=each.weight_bits or 8, block_size=each.block_size)
        shared = {name: partial(on_grid, grid=grid) for name, grid in each.grids.items()}
        yield Disturbance(node, each.result, shared, private, each.grids, each.weight_bits)


def _with_own_error(replay: Replay, piece: Piece, golden: Values) -> Values:
    actual, exact = replay.value(piece.tensor), replay.evaluate(piece)
    if not (actual.shape == exact.shape == golden.shape):
        raise ReplayError(f"{piece.tensor} has another shape on the device.")
    # A mask that the device clamps is still a mask.
    counts = np.isfinite(actual) & (np.abs(exact) <= LARGEST_HALF)
    return np.asarray(golden + np.where(counts, actual - exact, 0), golden.dtype)


def _grid_of(dump: Operand) -> Grid | None:
    if not (dump.quantisation and len(dump.quantisation.scale) == 1):
        return None
    return Grid.of_codes(dump.dtype, dump.quantisation.scale[0], dump.quantisation.zero_point[0])


def from_dumps(replay: Replay, tensors: Iterable[str]) -> Iterator[Disturbance]:
    """Each piece adds the local error that the device showed, which holds for the dumped sample only."""
    network = replay.network
    for name in (name for name in tensors if name in replay.cut and name not in network.fixed):
        with suppress(ReplayError):
            if replay.value(name).dtype.kind == "f":
                piece = network.piece(name, replay.cut)
                working = [network.nodes[index] for index in network.working(piece)]
                node = [working[-1], *(each for each in working if each.op_type in PRODUCTS)][-1]
                grids = {name: grid} if (grid := _grid_of(replay.seen.dumps[name])) else {}
                yield Disturbance(node, name, {name: partial(_with_own_error, replay, piece)}, grids=grids)
