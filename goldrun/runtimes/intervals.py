"""Arithmetic on spans of time that may overlap."""

import heapq

import numpy as np
from numpy.typing import NDArray

Times = NDArray[np.float64]


def _latest_end_before(ends: Times) -> Times:
    return np.concatenate(([-np.inf], np.maximum.accumulate(ends)))[:-1]


def union_length(starts: Times, lengths: Times) -> float:
    """Returns the time that at least one span covers."""
    order = np.argsort(starts, kind="stable")
    starts, ends = starts[order], (starts + lengths)[order]
    return float((ends - np.maximum(starts, _latest_end_before(ends))).clip(0).sum())


def lanes(starts: Times, lengths: Times) -> NDArray[np.int64]:
    """Gives each span a lane from 0, so that the spans in one lane do not overlap."""
    order = np.argsort(starts, kind="stable")
    starts, ends = starts[order], (starts + lengths)[order]
    found = np.zeros(len(order), np.int64)
    busy: list[tuple[float, int]] = []
    for index in np.flatnonzero(starts < _latest_end_before(ends)).tolist():
        lane = heapq.heappop(busy)[1] if busy and busy[0][0] <= starts[index] else len(busy) + 1
        heapq.heappush(busy, (ends[index], lane))
        found[order[index]] = lane
    return found
