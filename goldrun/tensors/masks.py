"""Finds the values that dwarf the rest of a tensor, such as a mask of -3e8 among logits."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

#: The smallest mask in use is -10,000, with a logit added. It is at least so many times any other value.
_LEAST_MASK, _GAP = 9000, 50
#: A value this low means minus infinity, for which float16 has only its lowest number.
_ENDLESS, _LOWEST_HALF = -1e8, -6e4


def agreed_masks(actual: NDArray[Any], golden: NDArray[Any], tolerance: float) -> NDArray[np.bool_] | None:
    """Marks the golden's masks that `actual` has too, within a relative tolerance. Returns None without masks."""
    if golden.dtype.kind != "f" or not golden.size or max(-golden.min(), golden.max()) < _LEAST_MASK:
        return None
    sizes = np.where(np.isfinite(golden), np.abs(golden), 0)
    masked = sizes >= _LEAST_MASK
    if not masked.any() or not 0 < _GAP * float(sizes[~masked].max(initial=0)) <= float(sizes[masked].min()):
        return None
    with np.errstate(all="ignore"):
        is_close = np.abs(actual.astype(np.float64) - golden) <= tolerance * sizes
        agreed: NDArray[np.bool_] = masked & (
            is_close | ((golden.astype(np.float64) <= _ENDLESS) & (actual <= _LOWEST_HALF))
        )
    return agreed
