"""Finds out why a tensor suffers from the grid that it is rounded to."""

from collections.abc import Iterable

import numpy as np

from goldrun.checks.outputs.parts import Part
from goldrun.diagnosis.disturbances import on_grid
from goldrun.diagnosis.replay import Values
from goldrun.schemas.quantisation import Grid
from goldrun.schemas.rankings import Cause, CauseKind, Histogram

_BINS = 64
#: A few channels or values set the scale if the rest stay so many times smaller, which costs those two bits.
_OUTLYING = 4
#: At most this share of the channels, or else one, are outliers. Rare values are at most the second share of all.
_FEW_CHANNELS, _FEW_VALUES = 0.01, 1e-3
_FEWEST_CHANNELS = 8
#: Of two joined quantities, one drowns if the other is so many times as large.
_DROWNING = 16


def _clipping(values: Values, grid: Grid) -> str | None:
    """Clipping is the cause if it makes most of the error."""
    errors = np.square(on_grid(values, grid) - values, dtype=np.float64)
    outside = (values < grid.low - grid.step) | (values > grid.high + grid.step)
    if not outside.any() or errors[outside].sum() < errors.sum() / 2:
        return None
    count, furthest = np.count_nonzero(outside), values.flat[errors.argmax()]
    return (
        f"is clipped by calibration to {grid.low:.3g} to {grid.high:.3g}, "
        f"with {count} of its {values.size} values beyond that, as far as {furthest:.3g}"
    )


def _two_ranges(values: Values, parts: Iterable[Part]) -> str | None:
    largest = float(np.abs(values).max())
    for part in parts:
        if 0 < _DROWNING * (own := float(np.abs(values[part.where]).max())) < largest:
            return (
                f"has two ranges under one scale: {part.place} stay within {own:.3g}, and the rest reach {largest:.3g}"
            )
    return None


def _outlier_channel(values: Values, channel_axis: int) -> str | None:
    if values.ndim == 0 or values.shape[axis := channel_axis % values.ndim] < _FEWEST_CHANNELS:
        return None
    peaks = np.abs(np.moveaxis(values, axis, 0)).reshape(values.shape[axis], -1).max(1)
    ordered = np.sort(peaks)[::-1]
    for count in range(1, max(int(_FEW_CHANNELS * len(peaks)), 1) + 1):
        if ordered[0] > _OUTLYING * ordered[count] > 0:
            return (
                f"has an outlier channel that sets the scale: channel {peaks.argmax()} reaches {ordered[0]:.3g}, "
                f"and {len(peaks) - count} of the {len(peaks)} stay within {ordered[count]:.3g}"
            )
    return None


def _rare_values(values: Values, grid: Grid) -> str | None:
    usual, reach = float(np.quantile(np.abs(values), 1 - _FEW_VALUES)), max(-grid.low, grid.high)
    if not 0 < _OUTLYING * usual < reach:
        return None
    return f"has a range up to {reach:.3g} for the sake of rare values: {1 - _FEW_VALUES:.1%} stay within {usual:.3g}"


def histogram_of(tensor: str, values: Values, grid: Grid) -> Histogram:
    low, high = min(float(values.min()), grid.low), max(float(values.max()), grid.high)
    return Histogram(tensor, grid, low, high, tuple(np.histogram(values, _BINS, (low, high))[0].tolist()))


def cause_in(
    tensor: str, values: Values, grid: Grid, parts: Iterable[Part], channel_axis: int, subject: str | None = None
) -> Cause:
    """`values` are the tensor's exact ones, and `parts` the quantities that it joins. The `subject` names it."""
    values = np.where(np.isfinite(values), values, 0)
    found: dict[CauseKind, str | None] = {
        "clipped": _clipping(values, grid),
        "two_ranges": _two_ranges(values, parts),
        "outlier_channel": _outlier_channel(values, channel_axis),
        "rare_values": _rare_values(values, grid),
        "steps": f"is rounded in steps of {grid.step:.2g}",
    }
    kind, words = next((kind, words) for kind, words in found.items() if words)
    return Cause(kind, f"{subject or repr(tensor)} {words}.", histogram_of(tensor, values, grid))
