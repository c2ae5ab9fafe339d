"""Gives the tensors that a toolchain returns the shapes that they have in the source.

Toolchains drop or add axes of size 1, and some move the channels last. Where sizes are equal, a shape does not tell
which happened, so the values do. A model's own output gets only those two allowances, and any other difference fails.
"""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from goldrun.models.evaluation import evaluate, feed_of
from goldrun.models.workload import cached_workload
from goldrun.schemas.errors import DeviceError, InputError
from goldrun.schemas.graphs import Node, ReplayError, UnknownWork
from goldrun.schemas.interfaces import Graph, Model
from goldrun.schemas.records import InputSet, RawDumps
from goldrun.schemas.tensors import RawTensor, Shape
from goldrun.store.cache import Cache
from goldrun.tensors.manifest import TensorFolder
from goldrun.tensors.npy import load, open_npy, save_npy
from goldrun.tensors.operand import Operand

#: It lists the source's axes in the order in which the device stores them.
Order = tuple[int, ...]
#: The values decide only if one order comes this many times closer than all others.
_CLEARLY = 2
_MOST_AXES = 5


def _long_axes(shape: Shape, order: Collection[int]) -> Order:
    return tuple(axis for axis in order if shape[axis] != 1)


def orders_that_fit(found: Shape, shape: Shape, *, channels_last: bool | None, is_output: bool) -> list[Order]:
    """Lists the orders in which a tensor of `shape` comes back as `found`. The likeliest is first."""
    plain = tuple(range(len(shape)))
    last = (0, *plain[2:], 1) if len(shape) > 2 else plain
    usual = [plain, last] if channels_last is None else [last] if channels_last else [plain]

    def fitting(orders: Collection[Order]) -> list[Order]:
        sizes = [size for size in found if size != 1]
        fits = [order for order in orders if [shape[axis] for axis in _long_axes(shape, order)] == sizes]
        # Orders that differ only in axes of size 1 are one and the same.
        distinct = {_long_axes(shape, order): order for order in reversed(fits)}
        return [order for order in dict.fromkeys(fits) if order in distinct.values()]

    if (orders := fitting(usual)) or is_output or math.prod(found) != math.prod(shape):
        return orders
    may_move = channels_last is not False and len(shape) <= _MOST_AXES
    return fitting(list(itertools.permutations(plain)) if may_move else []) or [plain]


def in_source_order(values: NDArray[Any], shape: Shape, order: Order) -> NDArray[Any]:
    return values.reshape([shape[axis] for axis in order]).transpose(np.argsort(order))


def _closest(values: NDArray[Any], expected: NDArray[Any], orders: list[Order]) -> Order | None:
    def error(order: Order) -> float:
        difference = in_source_order(values, expected.shape, order).astype(np.float32) - expected
        return float(np.linalg.norm(np.nan_to_num(difference, posinf=0, neginf=0).astype(np.float64)))

    (least, best), (second, _), *_ = sorted((error(order), order) for order in orders)
    return best if least * _CLEARLY < second else None


@dataclass
class _Returned:
    raw: RawTensor
    found: Shape
    shape: Shape
    orders: list[Order]

    def values(self) -> NDArray[Any]:
        return Operand(open_npy(self.raw.path, self.raw.dtype), self.raw.quantisation).whole()


@dataclass
class Orienter:
    """Restores the tensors of one model's builds."""

    model: Model
    cache: Cache
    #: It is None for a toolchain that may or may not move the channels last.
    channels_last: bool | None
    #: Each tensor that was last restored has its shape in the source, and the order in which it came.
    layouts: dict[str, tuple[Shape, Order]] = field(default_factory=dict)
    _shapes: dict[str, dict[str, Shape]] = field(default_factory=dict)

    @cached_property
    def _graph(self) -> Graph:
        return self.model.graph()

    def _shapes_on(self, inputs: InputSet, fed: TensorFolder, samples: set[int]) -> dict[int, dict[str, Shape]]:
        """Gives each sample's shapes in the source. It costs an inference on the host for each set of input shapes."""
        given: defaultdict[int, str] = defaultdict(str)
        for tensor in fed.tensors.values():
            given[tensor.sample] += repr(tensor.shape)
        for sample in (each for each in sorted(samples) if given[each] not in self._shapes):
            self._shapes[given[sample]] = {}
            with suppress(UnknownWork):
                sizes = cached_workload(self.model, inputs, self.cache).sizes
                if given[sample] != given[0]:
                    sizes = self._graph.sizes(feed_of(self._graph, fed, sample), sizes.keys())
                self._shapes[given[sample]] = {name: size.shape for name, size in sizes.items()}
        return {sample: self._shapes[given[sample]] for sample in samples}

    def _settle(self, tensors: Mapping[str, _Returned], fed: TensorFolder, sample: int) -> None:
        """Leaves one order for each tensor of a sample.

        Each operator is replayed on the device's own tensors, so that the choice also holds after a fault.
        """
        telling = (each for each in tensors.values() if each.shape[1:2] != (1,) and math.prod(each.shape[2:]) > 1)
        habits = Counter(each.orders[0] for each in telling if len(each.orders) == 1)

        def choose(tensor: _Returned, expected: NDArray[Any] | None) -> None:
            closest = None if expected is None else _closest(tensor.values(), expected, tensor.orders)
            habits.update([closest] if closest else [])
            tensor.orders = [closest or max(tensor.orders, key=habits.__getitem__)]

        def step(node: Node, values: dict[str, Any]) -> dict[str, Any]:
            results = self._graph.run(node, values)
            for name in results.keys() & tensors.keys():
                tensor, expected = tensors[name], results[name]
                if isinstance(expected, np.ndarray) and expected.shape == tensor.shape:
                    if len(tensor.orders) > 1:
                        choose(tensor, expected)
                    own = in_source_order(tensor.values(), tensor.shape, tensor.orders[0])
                    results[name] = own.astype(expected.dtype, order="C")
            return results

        with suppress(ReplayError), np.errstate(all="ignore"):
            unsettled = [name for name, each in tensors.items() if len(each.orders) > 1]
            evaluate(self._graph, feed_of(self._graph, fed, sample), unsettled, step)
        for tensor in tensors.values():
            if len(tensor.orders) > 1:
                choose(tensor, None)

    def _returned(self, raw: RawTensor, shape: Shape | None, outputs: Collection[str]) -> _Returned | None:
        if shape is None or raw.dtype == "string":
            return None
        try:
            found = tuple(open_npy(raw.path, raw.dtype).shape)
        except InputError as error:
            raise DeviceError(f"The device's copy of {raw.name!r} cannot be read. {error}") from error
        orders = orders_that_fit(found, shape, channels_last=self.channels_last, is_output=raw.name in outputs)
        return _Returned(raw, found, shape, orders) if orders else None

    def restored(self, dumps: RawDumps, inputs: InputSet) -> tuple[RawDumps, list[str]]:
        """Returns the dumps in the source's shapes, and the names of those whose axes were in another order."""
        fed, outputs = TensorFolder.read(inputs.folder), {spec.name for spec in self.model.describe().outputs}
        samples: dict[int, dict[str, _Returned]] = {}
        shapes = self._shapes_on(inputs, fed, {raw.sample for raw in dumps.tensors})
        for raw in dumps.tensors:
            if tensor := self._returned(raw, shapes[raw.sample].get(raw.name), outputs):
                samples.setdefault(raw.sample, {})[raw.name] = tensor
        # One build has one order for a tensor, so later samples follow the first.
        settled: dict[str, Order] = {}
        done: dict[tuple[str, int], RawTensor] = {}
        moved: dict[str, None] = {}
        self.layouts = {}
        for sample, tensors in samples.items():
            for name, tensor in tensors.items():
                tensor.orders = [settled[name]] if settled.get(name) in tensor.orders else tensor.orders
            if any(len(each.orders) > 1 for each in tensors.values()):
                self._settle(tensors, fed, sample)
            for name, tensor in tensors.items():
                raw, order = tensor.raw, settled.setdefault(name, tensor.orders[0])
                order = order if order in tensor.orders else tensor.orders[0]
                self.layouts[name] = tensor.shape, order
                if list(long := _long_axes(tensor.shape, order)) != sorted(long):
                    moved[name], path = None, raw.path.with_suffix(f".{len(done)}.npy")
                    values = in_source_order(load(open_npy(raw.path, raw.dtype)), tensor.shape, order)
                    save_npy(path, np.ascontiguousarray(values))
                    done[name, sample] = replace(raw, path=path)
                elif tensor.found != tensor.shape:
                    done[name, sample] = replace(raw, reshaped_to=tensor.shape)
        restored = tuple(done.get((raw.name, raw.sample), raw) for raw in dumps.tensors)
        for path in {raw.path for raw in dumps.tensors} - {raw.path for raw in restored}:
            path.unlink()
        return replace(dumps, tensors=restored), list(moved)
