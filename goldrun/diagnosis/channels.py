"""A culprit's local error, channel by channel."""

import numpy as np

from goldrun.diagnosis.replay import Values


def error_by_channel(actual: Values, expected: Values) -> tuple[int, list[float]] | None:
    """Returns the channels' axis, and each one's RMS error over the RMS of the whole expected tensor.

    Channels are axis 1 or, in a transformer, the last. It is whichever concentrates the error more.
    """
    axes = [axis for axis in dict.fromkeys((1, actual.ndim - 1)) if 0 <= axis < actual.ndim and actual.shape[axis] > 1]
    if actual.shape != expected.shape or not (axes and actual.size) or actual.dtype.kind == "U":
        return None
    with np.errstate(all="ignore"):
        squares = np.square(np.abs(actual.astype(np.result_type(actual, np.float64)) - expected))
        squares[actual == expected] = 0
        size = np.sqrt(np.mean(np.square(np.abs(expected[np.isfinite(expected)]).astype(np.float64)))) or 1
        errors = {
            axis: np.sqrt(squares.mean(tuple(each for each in range(actual.ndim) if each != axis))) / size
            for axis in axes
        }
        concentration = {axis: np.nan_to_num(each.max() / each.mean()) for axis, each in errors.items()}
        axis = max(axes, key=lambda axis: concentration[axis] * (2 if axis == 1 else 1))
    return axis, errors[axis].tolist()
