"""Brings a dumped tensor into the layout that `convert -f` asks for."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from goldrun.msaccucmp.conventions import Code, Refusal
from goldrun.msaccucmp.scripts import load_function
from goldrun.schemas.errors import LayoutError
from goldrun.schemas.tensors import Packing, RawTensor, Shape
from goldrun.tensors import layouts
from goldrun.tensors.elements import open_logical, open_stored
from goldrun.tensors.layouts import ND
from goldrun.tensors.npy import Array, load, plain_dtype

#: This target stands for each tensor's own logical layout.
ORIGINAL = "ORIGINAL"

_TARGETS = {
    **dict.fromkeys(layouts.FLAT_ORDERS, (*layouts.FLAT_ORDERS, "FRACTAL_Z")),
    **dict.fromkeys(layouts.DEEP_ORDERS, layouts.DEEP_ORDERS),
    **dict.fromkeys(("NC1HWC0", "FRACTAL_Z"), layouts.FLAT_ORDERS),
    **dict.fromkeys(("NDC1HWC0", "FRACTAL_Z_3D"), (*layouts.DEEP_ORDERS, ND)),
    "FRACTAL_NZ": (ND, "NCHW", "NHWC"),
}


def by_script(raw: RawTensor, script: Path, shape: Shape | None) -> NDArray[Any]:
    """Converts a tensor by calling the user's `convert(stored_shape, shape, flat_array[, groups])`."""
    stored, packing = open_stored(raw), raw.packing or Packing(ND)
    function = load_function(script, "convert", Code.CONVERTER_FAILED)
    groups = [packing.groups] if packing.groups > 1 or script.stem.endswith("to_FRACTAL_Z") else []
    flat = load(stored).astype(plain_dtype(stored)).reshape(-1)
    try:
        result = function(list(stored.shape), list(shape or packing.shape or ()), flat, *groups)
    except (Exception, SystemExit) as error:  # It is the user's code.
        raise Refusal(
            f"{script} failed on {raw.path}: {type(error).__name__}: {error}", Code.CONVERTER_FAILED
        ) from error
    if not isinstance(result, np.ndarray) or result.dtype.kind not in "biufc":
        raise Refusal(f"{script}: `convert` must return a numeric NumPy array.", Code.CONVERTER_FAILED)
    return result


def find_converter(scripts: Path | None, source: str, target: str) -> Path | None:
    script = scripts and scripts / "format_convert" / f"convert_{source}_to_{target}.py"
    return script if script and script.is_file() else None


def _unblocked(
    stored: NDArray[Any], packing: Packing, target: str, shape: Shape | None, warn: Callable[[str], None]
) -> NDArray[Any]:
    order = ND if packing.layout == "FRACTAL_NZ" else "NCDHW" if target == ND else target
    if shape:
        packing = layouts.with_shape(stored.shape, packing, shape, order)
    elif packing.shape is None and packing.layout in ("NC1HWC0", "NDC1HWC0") and stored.ndim == len(order) + 1:
        n, *depth, c1, h, w, c0 = stored.shape
        warn(f"no shape is recorded, so all {c1 * c0} channels are kept, padding included. Give the shape with -s.")
        packing = replace(packing, shape=(n, c1 * c0, *depth, h, w), order="NCDHW" if depth else "NCHW")
    elif packing.order not in (orders := layouts.fitting_orders(stored.shape, packing)):
        # The target chooses among the orders that fit, unless it would take values for padding that another keeps.
        chosen = replace(packing, order=order)
        if len(layouts.readings(stored.shape, packing)) == 1 or (
            order in orders and np.count_nonzero(layouts.restore(stored, chosen)[0]) == np.count_nonzero(stored)
        ):
            packing = chosen
    array, found = layouts.restore(stored, packing)
    return array if found == ND else layouts.transposed(array, found, order)


def reformat(
    raw: RawTensor, target: str, shape: Shape | None, scripts: Path | None, warn: Callable[[str], None]
) -> tuple[Array, str]:
    """Returns the converted tensor and the name of its layout. `shape` is in the target's order."""
    stored, packing, where = open_stored(raw), raw.packing or Packing(ND), f"{raw.path}: {raw.name}"
    layout = layouts.effective_layout(packing.layout, len(stored.shape))
    if script := find_converter(scripts, packing.layout, target):
        return by_script(raw, script, shape), target
    if target == ORIGINAL:
        if shape:
            raise Refusal("-s needs a layout in -f, which says in what order its sizes are.", Code.BAD_FLAGS)
        array, order = open_logical(raw, "Name a layout with -f, and give the shape in it with -s.")
        return array, order if order in layouts.PLAIN else ND
    if target not in (layout, packing.layout, *_TARGETS.get(layout, ())):
        choices = ", ".join((*_TARGETS.get(layout, (layout,)), ORIGINAL))
        raise Refusal(f"{where} is {layout}, which cannot become {target}. Use -f with: {choices}.", Code.BAD_FORMAT)
    try:
        if target in (layout, packing.layout):
            array = stored
        elif layout in layouts.BLOCKED:
            return _unblocked(load(stored), packing, target, shape, lambda text: warn(f"{where}: {text}")), target
        elif target == "FRACTAL_Z":
            array = layouts.pack_weights(load(stored), layout, packing.groups)
        else:
            array = layouts.transposed(load(stored), layout, target)
        if shape not in (None, array.shape):
            raise LayoutError(f"it is {list(array.shape)} in {target} and has no padding to crop to -s")
    except LayoutError as error:
        raise Refusal(f"{where}: {error}. Give its shape in {target} with -s.", Code.BAD_FLAGS) from error
    return array, target
