"""Finds which tensor of an export holds each tensor of its source, on one sample.

No name has to survive the export. The source is replayed on the export's own values, so a sound tensor matches to
the last bits, however wrong those before it are. A wrong one is known by what follows: with the export's value in
its place, the source and the export agree again.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from goldrun.models.network import MOVES, Network
from goldrun.schemas.dtypes import Precision
from goldrun.schemas.graphs import Node, ReplayError

Values = NDArray[Any]

#: Two tensors that are this close are the same.
_SAME = 1e-5
#: An operator of a sound export at each precision comes this close.
_CLOSE: dict[Precision, float] = {"fp32": 1e-4, "fp16": 5e-3, "bf16": 3e-2, "int8": 1e-1}
#: Inside a module, a tensor that is further off than this is left to the module's own result.
_SIMILAR = 0.05
#: Past this distance, being nearer means nothing.
_UNLIKE = 0.5
#: Values that are this low on both sides are a mask, which would drown out the rest.
_MASK = -9e3
_PROBES, _MOST_CANDIDATES, _LOOK_AHEAD, _REACH = 512, 5, 24, 64


@dataclass(frozen=True)
class Counterpart:
    tensor: str
    #: This is the error that the export adds here, on the host and at full precision.
    error: float


def _distances(rows: Values, own: Values) -> Values:
    """Returns the relative Euclidean distance of each row from `own`, which is flat."""
    with np.errstate(all="ignore"):
        errors, right = np.subtract(rows, own, dtype=np.result_type(rows, own, np.float32)), own[None]
        if not own.min(initial=0) > _MASK or not own.max(initial=0) < math.inf:
            counts = ~((rows < _MASK) & (own < _MASK)) & ~(np.isnan(rows) & np.isnan(own)) & (own != math.inf)
            errors, right = np.where(counts, errors, 0), np.where(counts, own, 0)
        error, size = (np.einsum("ij,ij->i", each, each, dtype=np.float64) for each in (errors, right))
        found: Values = np.nan_to_num(np.sqrt(error / np.maximum(size, 1e-60)), nan=math.inf, posinf=math.inf)
    return found


def _distance(shown: Values, own: Values) -> float:
    return float(_distances(shown.reshape(1, -1), own.reshape(-1))[0]) if shown.shape == own.shape else math.inf


def _probed(values: Values) -> Values:
    places = np.random.default_rng(0).integers(0, values.size, _PROBES) if values.size > _PROBES else slice(None)
    return np.array(values.reshape(-1)[places])


def _leaves_its_module(network: Network, tensor: str) -> bool:
    module = network.nodes[network.producers[tensor]].module
    readers = (network.nodes[index].module for index in network.readers.get(tensor, ()))
    return module is not None and any(each != module for each in readers)


class _Export:
    """The export's tensors on the sample. Only a few values of each stay in memory."""

    def __init__(self, network: Network, shown: Mapping[str, Callable[[], Values]]) -> None:
        self.network, self.shown = network, shown
        self._probes: dict[tuple[object, ...], dict[str, Values]] = {}
        self.shapes: dict[str, tuple[int, ...]] = {}
        for name in (name for node in network.nodes for name in node.outputs if name in shown):
            if (values := shown[name]()).dtype.kind in "fiub" and name not in network.fixed:
                self._probes.setdefault(self._sort(values), {})[name] = _probed(values)
                self.shapes[name] = values.shape

    @staticmethod
    def _sort(values: Values) -> tuple[object, ...]:
        return values.shape, values.dtype.kind == "f"

    def distances(self, values: Values) -> dict[str, float]:
        """Estimates how far off each tensor of this shape is, in the order of execution."""
        alike = self._probes.get(self._sort(values), {}) if values.dtype.kind in "fiub" else {}
        found = _distances(np.stack(list(alike.values())), _probed(values)).tolist() if alike else []
        return dict(zip(alike, found, strict=True))

    def module(self, tensor: str) -> str | None:
        return self.network.nodes[self.network.producers[tensor]].module

    def next_after(self, tensors: list[str], taken: set[str]) -> set[str]:
        """Finds the nearest tensors that are made from these, without passing one that has a counterpart."""
        found, pending = set[str](), list(tensors)
        while pending and len(found) < _REACH:
            readers = self.network.readers.get(pending.pop(0), ())
            more = {name for index in readers for name in self.network.nodes[index].outputs} - found - taken
            found |= more
            pending += sorted(more - set(self.network.shape_tensors))
        return found


class _Pairing:
    def __init__(self, source: Network, export: _Export, precision: Precision, golden: Callable[[str], Values]) -> None:
        self._source, self._export, self._close, self._golden = source, export, _CLOSE[precision], golden
        self.found: dict[str, Counterpart] = {}
        self._taken: set[str] = set()

    def _results(self, node: Node, live: Mapping[str, Values]) -> dict[str, Values]:
        graph = self._source.graph
        return graph.run(node, {name: live[name] if name in live else graph.weight(name) for name in node.reads})

    def _same(self, node: Node, values: Values, distances: Mapping[str, float]) -> str | None:
        """Among tensors that hold the same values, it takes the first one of the same module that is still free."""
        least = min(distances.values(), default=math.inf)
        ties = [name for name, each in distances.items() if each <= min(3 * least + 1e-7, _SAME)]
        ties.sort(key=lambda name: (name in self._taken, self._export.module(name) != node.module))
        return next((name for name in ties if _distance(self._export.shown[name](), values) <= _SAME), None)

    def _what_follows(self, node: Node, tensor: str, live: Mapping[str, Values]) -> Iterator[dict[str, float]]:
        """For each of the next operators that compute on the tensor, yields its distances from the export's tensors."""
        live, reached = dict(live), {tensor}
        for later in self._source.nodes[node.index + 1 : node.index + 1 + _LOOK_AHEAD]:
            results: dict[str, Values] = {}
            with suppress(ReplayError, KeyError):
                live |= (results := self._results(later, live))
            if not reached.isdisjoint(later.reads):
                reached.update(later.outputs)
                if later.op_type not in MOVES:
                    yield self._export.distances(results[later.outputs[0]]) if results else {}

    def _is_borne_out(self, node: Node, tensor: str, candidate: str, live: Mapping[str, Values]) -> bool:
        """Tells whether the export goes on as if the candidate were this tensor, and not a later one or none."""
        shown = self._export.shown[candidate]()
        later = self._export.network.downstream({candidate}) - {candidate}
        error, is_nearest = _distance(shown, live[tensor]), True
        sides = (self._what_follows(node, tensor, each) for each in (live, {**live, tensor: shown}))
        for without, adopted in zip(*sides, strict=True):
            own = min(without.values(), default=math.inf)
            resumed = min((each for name, each in adopted.items() if name in later), default=math.inf)
            is_nearest = is_nearest and without.get(candidate, math.inf) >= error
            if min(own, resumed) <= self._close:
                return resumed <= own / 2 or (is_nearest and error <= self._close and resumed <= 1.5 * own)
        is_its_result = self._export.module(candidate) == node.module and _leaves_its_module(
            self._export.network, candidate
        )
        return is_nearest and (error <= self._close or (is_its_result and _leaves_its_module(self._source, tensor)))

    def _wrong(self, node: Node, tensor: str, live: Mapping[str, Values], distances: Mapping[str, float]) -> str | None:
        """Finds the counterpart of a tensor that the export computes otherwise, unless it has fused it away."""
        export, piece = self._export, self._source.piece(tensor, self.found)
        starts = [self.found[name].tensor if name in self.found else name for name in piece.inputs]
        near = export.next_after(starts, self._taken) - set(export.network.outputs)
        is_boundary = _leaves_its_module(self._source, tensor)
        candidates = {
            x: each
            for x, each in distances.items()
            if x in near and (is_boundary or each <= max(_SIMILAR, self._close))
        }
        own = {
            x
            for x in near & export.shapes.keys()
            if is_boundary and export.module(x) == node.module and _leaves_its_module(export.network, x)
        }
        shape = live[tensor].shape
        resized = (
            x
            for x in sorted(own)
            if len(export.shapes[x]) == len(shape) and math.prod(export.shapes[x]) != math.prod(shape)
        )
        candidates |= dict.fromkeys(resized, math.inf)
        # The same operators follow in a later block too, so among unlike tensors the first in order is tried first.
        ranked = sorted(candidates, key=lambda name: (name not in own, min(candidates[name], _UNLIKE)))
        del ranked[_MOST_CANDIDATES:]
        return next((name for name in ranked if self._is_borne_out(node, tensor, name, live)), None)

    def _counterpart(self, node: Node, tensor: str, live: Mapping[str, Values]) -> str | None:
        if tensor in self._source.outputs:
            return tensor if tensor in self._export.shown else None
        if tensor in self._source.fixed or tensor not in self._source.readers:
            return None
        distances = self._export.distances(live[tensor])
        return self._same(node, live[tensor], distances) or self._wrong(node, tensor, live, distances)

    def run(self, feed: Mapping[str, Values]) -> None:
        live, last_use = dict(feed), {name: readers[-1] for name, readers in self._source.readers.items()}
        for node in self._source.nodes:
            try:
                live |= self._results(node, live)
            except ReplayError:
                live |= {
                    name: self._golden(name)
                    for name in node.outputs
                    if name in last_use or name in self._source.outputs
                }
            for tensor in (name for name in node.outputs if name in live):
                if other := self._counterpart(node, tensor, live):
                    shown = self._export.shown[other]()
                    self.found[tensor] = Counterpart(other, _distance(shown, live[tensor]))
                    self._taken.add(other)
                    live[tensor] = shown.astype(live[tensor].dtype, copy=False)
            live = {name: values for name, values in live.items() if last_use.get(name, -1) > node.index}


def find_counterparts(
    source: Network,
    feed: Mapping[str, Values],
    golden: Callable[[str], Values],
    export: Network,
    shown: Mapping[str, Callable[[], Values]],
    precision: Precision,
) -> dict[str, Counterpart]:
    """`shown` reads the export's tensors. A `golden` is asked for only where the source cannot be replayed."""
    pairing = _Pairing(source, _Export(export, shown), precision, golden)
    pairing.run(feed)
    return pairing.found
