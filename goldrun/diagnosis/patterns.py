"""Faults that show in where a tensor's error lies. Each proposes what the right tensor would look like under it."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from goldrun.diagnosis.replay import Values
from goldrun.schemas.errors import first_few

#: An error lies in a place only if its squares are so many times as dense there as elsewhere.
_CONTRAST = 10


@dataclass(frozen=True)
class Explanation:
    kind: str
    evidence: str
    #: This is the size of the error that the explanation leaves over.
    residual: float = 0
    #: This is the index of the node at fault, if the explanation can tell.
    node: int | None = None


def size_of(values: Values) -> float:
    flat = values.reshape(-1).astype(np.float64)
    return math.sqrt(np.einsum("i,i->", flat, flat))


def saturation(actual: Values, expected: Values) -> Iterator[Explanation]:
    low, high = actual.min(), actual.max()
    if low == high:
        return
    clipped = expected.clip(low, high)
    worst = np.abs(expected - clipped).argmax()
    limit, wanted = clipped.flat[worst], expected.flat[worst]
    evidence = (
        f"{np.count_nonzero(clipped != expected)} values stop at {limit:.4g}, where they should reach {wanted:.4g}"
    )
    yield Explanation("saturation", evidence, size_of(actual - clipped))


def _energy_along(squares: Values, axis: int) -> Values:
    energy: Values = np.moveaxis(squares, axis, 0).reshape(squares.shape[axis], -1).sum(axis=1)
    return energy


def unwritten_tail(actual: Values, squares: Values) -> Iterator[Explanation]:
    """Looks for one value repeated from some element on, or from some index of an axis on."""
    last = actual.flat[-1]
    written = np.flatnonzero(actual.reshape(-1) != last)
    start = int(written[-1]) + 1 if written.size else 0
    if actual.size - start > 1 or last == 0:
        which = f"the last {actual.size - start} of {actual.size} values are" if start else "every value is"
        yield Explanation(
            "tail", f"{which} {last:.4g}, as if never written", math.sqrt(squares.reshape(-1)[:start].sum())
        )
    for axis, length in enumerate(actual.shape):
        written = np.flatnonzero(_energy_along(actual != last, axis))
        if written.size and (count := length - int(written[-1]) - 1) > 1:
            evidence = f"the last {count} of {length} along axis {axis} are all {last:.4g}, as if never written"
            yield Explanation("tail", evidence, math.sqrt(_energy_along(squares, axis)[:-count].sum()))


def bad_channel(squares: Values) -> Iterator[Explanation]:
    total = squares.sum()
    for axis in sorted(
        (axis for axis, length in enumerate(squares.shape) if length > 2), key=lambda axis: -squares.shape[axis]
    ):
        energy = _energy_along(squares, axis)
        worst = int(energy.argmax())
        evidence = (
            f"{energy[worst] / total:.0%} of the squared error is in index {worst} of axis {axis}, one of {len(energy)}"
        )
        yield Explanation("channel", evidence, math.sqrt(np.delete(energy, worst).sum()))


def wrong_border(squares: Values) -> Iterator[Explanation]:
    """Looks for an error that lies only near the edges of an image or a signal, as wrong padding leaves it."""
    axes = [axis for axis in range(2, squares.ndim) if squares.shape[axis] > 2]
    for width in range(1, 2 + min(2, min(squares.shape[axis] for axis in axes) // 12)) if axes else ():
        inside = squares[tuple(slice(width, -width) if axis in axes else slice(None) for axis in range(squares.ndim))]
        if _CONTRAST * inside.mean() > squares.mean():
            continue
        which = "outermost values" if width == 1 else f"outer {width} values"
        evidence = (
            f"only the {which} along {'axis' if len(axes) == 1 else 'axes'} {', '.join(map(str, axes))} are wrong"
        )
        yield Explanation("border", f"{evidence}, as with wrong padding", math.sqrt(inside.sum()))


def stale_tail(squares: Values, allowed: float) -> Iterator[Explanation]:
    """Looks for an error in the last elements only, since memory that was never written may hold anything."""
    before = np.concatenate(([0], np.cumsum(squares.reshape(-1))))
    start = int(np.searchsorted(before, allowed**2, side="right")) - 1
    is_short = squares.size // 2 <= start < squares.size - 1
    if is_short and (before[-1] - before[start]) / (squares.size - start) > _CONTRAST * before[start] / start:
        yield Explanation(
            "tail", f"only the last {squares.size - start} of {squares.size} values are wrong", math.sqrt(before[start])
        )


def transposition(actual: Values, expected: Values) -> Iterator[Explanation]:
    """Looks for the right values with their axes in another order, under the right shape or under their own."""
    axes = [axis for axis, length in enumerate(expected.shape) if length > 1]
    if actual.size != expected.size or len(axes) > 5:
        return
    flat, probes = actual.reshape(-1), np.linspace(0, actual.size - 1, min(actual.size, 499)).astype(int)
    candidates = {}
    for order in itertools.islice(itertools.permutations(axes), 1, None):
        full = tuple(order[axes.index(axis)] if axis in axes else axis for axis in range(expected.ndim))
        candidates[f"the values are the right ones transposed by {full}"] = expected.transpose(full)
        read_as = expected.reshape([expected.shape[axis] for axis in full]).transpose(np.argsort(full))
        candidates[f"the values were read as if they lay in the axis order {full}"] = read_as
    if candidates:
        best = min(candidates, key=lambda name: size_of(flat[probes] - candidates[name].flat[probes]))
        yield Explanation("layout", best, size_of(flat - candidates[best].reshape(-1)))


def swapped_channels(actual: Values, expected: Values, squares: Values) -> Iterator[Explanation]:
    for axis, length in enumerate(actual.shape):
        if length < 2:
            continue
        ours, right = (np.moveaxis(side, axis, 0).reshape(length, -1) for side in (actual, expected))
        # Only the channels that carry the error, on the columns that carry most of it.
        energy = _energy_along(squares, axis)
        wrong = np.argsort(energy)[::-1][:2048]
        wrong = wrong[energy[wrong] > 1e-4 * energy.max()]
        columns = np.argsort(np.square(ours[wrong] - right[wrong]).sum(axis=0))[-256:]
        a, b = ours[np.ix_(wrong, columns)].astype(np.float64), right[np.ix_(wrong, columns)].astype(np.float64)
        gaps = np.square(b).sum(axis=1) - 2 * a @ b.T
        source = np.arange(length)
        source[wrong] = np.where(
            gaps.min(axis=1) + np.square(a).sum(axis=1) < energy[wrong] / 4, wrong[gaps.argmin(axis=1)], wrong
        )
        moved = np.flatnonzero(source != np.arange(length))
        # Single values match others by chance, so there they must also change places with each other.
        if len(moved) > 1 and (actual.size >= 4 * length or set(source[moved]) == set(moved)):
            listed = first_few([f"{index} holds {source[index]}" for index in moved], 4, ", ...")
            evidence = f"{len(moved)} channels of axis {axis} are swapped: {listed}"
            yield Explanation("layout", evidence, size_of(ours - right[source]))
