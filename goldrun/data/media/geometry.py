"""Works out the size that an image is scaled to, and its place in the tensor."""

import math

from goldrun.schemas.answers import Placement
from goldrun.schemas.config.inputs import InputConfig

Size = tuple[int, int]


def _with_shorter_side(original: Size, shorter: float) -> Size:
    """The longer side is rounded down, as Transformers and torchvision do."""
    short, long = sorted(original)
    sides = max(round(shorter), 1), max(int(shorter * long / short), 1)
    return sides if original[0] <= original[1] else (sides[1], sides[0])


def _kept(original: Size, given: InputConfig) -> Size:
    short, long = sorted(original)
    shorter: float = given.shortest_edge or (math.inf if given.longest_edge else short)
    if given.shrink is False:
        shorter = max(shorter, short) if given.shortest_edge else short
    if given.longest_edge and shorter * long / short > given.longest_edge:
        shorter = given.longest_edge * short / long
    height, width = original if round(shorter) == short else _with_shorter_side(original, shorter)
    step = given.multiple_of or 1
    return max(round(height / step), 1) * step, max(round(width / step), 1) * step


def _cropped(original: Size, size: Size, shortest_edge: int | None) -> Placement:
    covering = max(size[0] / original[0], size[1] / original[1]) * min(original)
    height, width = _with_shorter_side(original, shortest_edge or covering)
    if not shortest_edge:
        height, width = max(height, size[0]), max(width, size[1])
    return Placement(original, (height, width), size, (-((height - size[0]) // 2), -((width - size[1]) // 2)))


def place(original: Size, given: InputConfig, *, can_widen: bool = False) -> Placement:
    """`given.fit` must be set. With `can_widen`, a long line of text makes the tensor wider than `given.size`."""
    if given.fit == "keep" or given.size is None:
        return Placement(original, size := _kept(original, given), size)
    height, width = size = given.size
    if given.fit == "stretch":
        return Placement(original, size, size)
    if given.fit == "crop":
        return _cropped(original, size, given.shortest_edge)
    if given.fit == "line":
        needed = height * (original[1] / original[0])
        width = max(width, int(needed)) if can_widen else width
        return Placement(original, (height, min(math.ceil(needed), width)), (height, width))
    ratio = min(height / original[0], width / original[1])
    scaled = max(round(original[0] * ratio), 1), max(round(original[1] * ratio), 1)
    centred = (height - scaled[0]) // 2, (width - scaled[1]) // 2
    return Placement(original, scaled, size, centred if given.fit == "letterbox" else (0, 0))
