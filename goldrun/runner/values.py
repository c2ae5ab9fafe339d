"""Turns what a runtime returns, be it text, a sequence or a map, into arrays that a .npy file can hold."""

from __future__ import annotations

from typing import Any

#: A sequence or a map is saved as its values, and under this suffix as its keys or its elements' shapes.
STRUCTURE = ":structure"


def _plain(numpy: Any, values: Any) -> Any:
    array = numpy.asarray(values)
    return array.astype(str) if array.dtype.kind in "OS" else array


def as_array(numpy: Any, value: Any) -> tuple[Any, Any]:
    """Returns the values, and text that tells their structure. That is None for a tensor."""
    if not isinstance(value, (list, dict)):
        return _plain(numpy, value), None
    items = [value] if isinstance(value, dict) else value
    if items and isinstance(items[0], dict):
        parts = [_plain(numpy, [item[key] for key in sorted(item)]) for item in items]
        labels = [repr(sorted(item)) for item in items]
    else:
        parts = [_plain(numpy, item) for item in items]
        labels = [repr(list(part.shape)) for part in parts]
    structure = numpy.array(labels, str)
    if len({part.shape for part in parts}) > 1:
        return numpy.concatenate([part.reshape(-1) for part in parts]), structure
    return numpy.stack(parts) if parts else numpy.zeros(0, "float32"), structure
