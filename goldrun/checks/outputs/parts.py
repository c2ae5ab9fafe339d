"""Splits a tensor into separate quantities, such as boxes and scores, of which the largest would hide the rest."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from goldrun.models.network import RESHAPES, Network

#: A part lies in the same place after these.
_IN_PLACE = RESHAPES | {"Cast", "QuantizeLinear", "DequantizeLinear", "Clip", "Relu"}
_MOST_PARTS = 64
#: Without a graph, two runs of an axis are separate if one is so many times the other, and is as large as pixels are.
_GAP, _LARGE = 30, 10


@dataclass(frozen=True)
class Part:
    where: NDArray[np.bool_]
    #: It was this tensor before a Concat joined it to the others.
    tensor: str | None = None

    @property
    def place(self) -> str:
        """Says where it lies, as in "channels 4 to 7"."""
        where, spans = self.where, []
        for axis, length in enumerate(where.shape):
            used = np.flatnonzero(where.any(tuple(each for each in range(where.ndim) if each != axis)))
            if len(used) < length:
                span = f"{used[0]} to {used[-1]}" if len(used) > 1 else str(used[0])
                plural = len(used) > 1
                is_channel = axis == 1 and where.ndim > 2
                words = (
                    f"channel{'s' if plural else ''} {span}"
                    if is_channel
                    else f"{'indices' if plural else 'index'} {span} of axis {axis}"
                )
                spans.append(words if used[-1] - used[0] < len(used) else f"some of {words}")
        found = ", ".join(spans) or f"{np.count_nonzero(where)} values"
        return f"{found} ({self.tensor!r})" if self.tensor else found


def root_mean_square(values: NDArray[Any]) -> float:
    finite = values[np.isfinite(values)].astype(np.float64)
    return math.sqrt(finite @ finite / finite.size) if finite.size else 0


def joined_tensors(network: Network, tensor: str) -> list[str]:
    """Lists the tensors whose shapes `parts_by_graph` needs. There are none unless a Concat made the tensor."""
    node = network.source(tensor, _IN_PLACE | {"Transpose"})
    if node is None or node.op_type != "Concat":
        return []
    found, pending = dict[str, None](), [tensor]
    while pending and len(found) < 8 * _MOST_PARTS:
        found[name := pending.pop()] = None
        maker = network.source(name, ())
        if maker and (source := network.source(name, _IN_PLACE | {"Transpose"})) and source.op_type == "Concat":
            pending += maker.inputs if maker is source else maker.inputs[:1]
    return [] if pending else list(found)


def parts_by_graph(network: Network, tensor: str, shapes: Mapping[str, tuple[int, ...]]) -> list[Part]:
    """Follows the inputs of Concat nodes to their places in the tensor. `shapes` has those of `joined_tensors`."""
    names: list[str] = []

    def numbered(name: str) -> NDArray[np.int16]:
        source, maker = network.source(name, _IN_PLACE | {"Transpose"}), network.source(name, ())
        if not (maker and source and source.op_type == "Concat"):
            names.append(name)
            return np.full(shapes[name], len(names) - 1, np.int16)
        if maker is source:
            return np.concatenate([numbered(each) for each in maker.inputs], maker.attributes["axis"])
        before = numbered(maker.inputs[0])
        return (
            before.transpose(maker.attributes.get("perm"))
            if maker.op_type == "Transpose"
            else before.reshape(shapes[name])
        )

    try:
        numbers = numbered(tensor)
    except (KeyError, ValueError):  # A shape is unknown, or is another sample's.
        return []
    parts = (Part(numbers == number, name) for number, name in enumerate(names if len(names) <= _MOST_PARTS else ()))
    return [part for part in parts if part.where.any()]


def parts_by_size(golden: NDArray[Any]) -> Iterator[Part]:
    """Yields the runs of an axis that are far smaller than all the rest of it."""
    if not golden.size or not max(-golden.min(), golden.max()) >= _LARGE:
        return
    sizes = np.where(np.isfinite(golden), np.abs(golden), 0)
    for axis in (axis for axis, length in enumerate(golden.shape) if length > 1):
        peaks = sizes.max(tuple(each for each in range(golden.ndim) if each != axis))
        steps = ((low, high) for low, high in pairwise(np.unique(peaks[peaks > 0]).astype(float)))
        if (top := next((low for low, high in steps if high >= max(_GAP * low, _LARGE)), None)) is not None:
            small = peaks <= top
            # One small index is a matter of chance, unless the axis has many rows to tell by.
            if np.count_nonzero(small) * golden.size // len(peaks) >= 8:
                along = np.expand_dims(small, tuple(each for each in range(golden.ndim) if each != axis))
                yield Part(np.broadcast_to(along, golden.shape))
