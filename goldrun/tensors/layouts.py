"""Undoes the padded, blocked layouts in which Ascend devices hold tensors, and the plain transposes.

An order is a string of axis letters, such as NHWC. An axis that an order lacks has size 1.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from goldrun.schemas.errors import LayoutError
from goldrun.schemas.tensors import Packing, Shape

ND = "ND"
FLAT_ORDERS = ("NCHW", "NHWC", "HWCN")
DEEP_ORDERS = ("NCDHW", "NDHWC", "DHWCN")
PLAIN = (*FLAT_ORDERS, *DEEP_ORDERS, "CHWN", "DHWNC")

#: Each blocked layout has these orders that its logical shape can be in. The compiler fills up lower ranks.
_ORDERS = {
    "NC1HWC0": (*FLAT_ORDERS, "NCH", "CHW", "HWC", "NC", "CH", "WC", "C", ""),
    "NDC1HWC0": DEEP_ORDERS,
    "FRACTAL_Z": (*FLAT_ORDERS, "NC", "CN"),
    "FRACTAL_Z_3D": DEEP_ORDERS,
    "FRACTAL_NZ": (ND,),
}
BLOCKED = tuple(_ORDERS)

_AXES = "NCDHW"
_ROWS = 16


def default_block(dtype: np.dtype[Any]) -> int:
    """Returns the channel block size, C0, that a writer chooses. A reader takes it from the last stored axis."""
    return 32 if dtype.itemsize == 1 else 16


def effective_layout(layout: str, rank: int) -> str:
    """Returns ND for a plain layout that does not fit the rank: the compiler labels many tensors NCHW regardless."""
    return ND if layout in PLAIN and len(layout) != rank else layout


def long_axes(shape: Shape) -> Shape:
    """Drops the axes of size 1. Shapes that differ only in those hold their elements in the same order."""
    return tuple(size for size in shape if size != 1)


def transposed(array: NDArray[Any], source: str, target: str) -> NDArray[Any]:
    """Returns a view with the axes in another order. Axes that only one order has are of size 1."""
    added = "".join(axis for axis in target if axis not in source)
    dropped = "".join(axis for axis in source if axis not in target)
    array = array.reshape(array.shape + (1,) * len(added))
    array = array.transpose([(source + added).index(axis) for axis in target + dropped])
    return array.reshape(array.shape[: len(target)])


def _blocks(size: int, block: int) -> int:
    return -(-size // block)


def _sizes(shape: Shape, order: str) -> Shape:
    return tuple(shape[order.index(axis)] if axis in order else 1 for axis in _AXES)


def _groups_in_a_block(n: int, c: int, groups: int, c0: int) -> int:
    """Returns how many of a weight's groups share a block, along whose diagonal they lie."""
    if groups == 1 or not n * c:
        return 1
    outputs = n // groups
    return min(groups, math.lcm(math.lcm(c, c0) // c, math.lcm(outputs, _ROWS) // outputs))


def stored_shape(layout: str, shape: Shape, order: str, c0: int, groups: int = 1) -> Shape | None:
    """Returns what `shape` becomes in a blocked layout, or None if it cannot be stored in it."""
    if layout == "FRACTAL_NZ":
        *batch, rows, columns = (1,) * (2 - len(shape)) + shape
        return (*batch, _blocks(columns, c0), _blocks(rows, _ROWS), _ROWS, c0)
    if order not in _ORDERS[layout] or len(order) != len(shape):
        return None
    n, c, d, h, w = _sizes(shape, order)
    if layout == "NC1HWC0":
        return n, _blocks(c, c0), h, w, c0
    if layout == "NDC1HWC0":
        return n, d, _blocks(c, c0), h, w, c0
    if n % groups:
        return None
    shared = _groups_in_a_block(n, c, groups, c0)
    kernels = _blocks(groups, shared) * d * _blocks(shared * c, c0) * h * w
    return kernels, _blocks(shared * n // groups, _ROWS), _ROWS, c0


def fitting_orders(stored: Shape, packing: Packing) -> list[str]:
    """Returns the orders under which the logical shape packs to exactly the stored one."""
    if packing.shape is None or not stored or not stored[-1]:
        return []

    def fits(order: str) -> bool:
        assert packing.shape is not None
        wanted = stored_shape(packing.layout, packing.shape, order, stored[-1], packing.groups)
        if wanted and order == ND:  # A batch's axes may have been merged.
            return wanted[-4:] == stored[-4:] and math.prod(wanted[:-4]) == math.prod(stored[:-4])
        return wanted == stored

    return list(filter(fits, _ORDERS[packing.layout]))


def readings(stored: Shape, packing: Packing) -> dict[Shape, str]:
    """Maps the sizes of each different tensor that the stored one could hold to an order that gives it."""
    shape = packing.shape or ()
    return {shape if order == ND else _sizes(shape, order): order for order in fitting_orders(stored, packing)[::-1]}


def with_shape(stored: Shape, packing: Packing, shape: Shape, order: str | None) -> Packing:
    """Returns the packing with the user's shape, which may settle what the recorded one leaves open but not crop it."""
    given = replace(packing, shape=shape, order=order)
    if packing.layout not in BLOCKED:
        if sorted(shape) != sorted(stored):
            raise LayoutError(f"it is {list(stored)}, and has no padding to crop to {list(shape)}")
        return given
    orders = [found for found in fitting_orders(stored, given) if order in (None, found) or found == ND]
    fitting = [shape if found == ND else _sizes(shape, found) for found in orders]
    if not fitting:
        raise LayoutError(f"the shape {list(shape)} does not pack to the {packing.layout} {list(stored)}")
    recorded = readings(stored, packing)
    if recorded and not {long_axes(sizes) for sizes in recorded} & set(map(long_axes, fitting)):
        raise LayoutError(f"its recorded shape is {list(packing.shape or ())}, so {list(shape)} would lose data")
    return given


def _order_of(stored: Shape, packing: Packing) -> str:
    assert packing.shape is not None
    shape, orders = packing.shape, fitting_orders(stored, packing)
    if not orders:
        groups = f" in {packing.groups} groups" if packing.groups > 1 else ""
        raise LayoutError(f"the shape {list(shape)}{groups} does not pack to the {packing.layout} {list(stored)}")
    said = packing.order or ""
    orders = [order for order in orders if order == "".join(axis for axis in said if axis in order)] or orders
    # Orders that differ only in axes of size 1 give the same array.
    distinct = {"".join(axis for axis, size in zip(order, shape, strict=False) if size > 1): order for order in orders}
    if len(distinct) > 1:
        raise LayoutError(f"the shape {list(shape)} could be in the order {' or '.join(distinct.values())}")
    return orders[0]


def _weight_blocks(stored: NDArray[Any], sizes: Shape, groups: int) -> tuple[NDArray[Any], int]:
    """Returns a view of fractal weights as (block, N1, 16, C1, C0, D, H, W), and the groups in each block."""
    n, c, *kernel = sizes
    c0 = stored.shape[-1]
    shared = _groups_in_a_block(n, c, groups, c0)
    split = stored.reshape(_blocks(groups, shared), kernel[0], _blocks(shared * c, c0), *kernel[1:], *stored.shape[1:])
    return split.transpose(0, 5, 6, 2, 7, 1, 3, 4), shared


def _unpack_weights(stored: NDArray[Any], sizes: Shape, groups: int) -> NDArray[Any]:
    n, c, *kernel = sizes
    view, shared = _weight_blocks(stored, sizes, groups)
    count, n1, _, c1, c0 = view.shape[:5]
    blocks = view.reshape(count, n1 * _ROWS, c1 * c0, *kernel)[:, : shared * n // groups, : shared * c]
    diagonal = np.arange(shared)
    own = blocks.reshape(count, shared, n // groups, shared, c, *kernel)[:, diagonal, :, diagonal]
    return own.swapaxes(0, 1).reshape(count * shared * n // groups, c, *kernel)[:n]


def _unpack_channels(stored: NDArray[Any], sizes: Shape) -> NDArray[Any]:
    n, c, d, h, w = sizes
    c1, c0 = stored.shape[-4], stored.shape[-1]
    return stored.reshape(n, d, c1, h, w, c0).transpose(0, 2, 5, 1, 3, 4).reshape(n, c1 * c0, d, h, w)[:, :c]


def _unpack_matrices(stored: NDArray[Any], shape: Shape) -> NDArray[Any]:
    rows, columns = ((1, 1, *shape))[-2:]
    k1, m1, _, c0 = stored.shape[-4:]
    batch = math.prod(stored.shape[:-4])
    padded = stored.reshape(batch, k1, m1 * _ROWS, c0).swapaxes(1, 2).reshape(batch, m1 * _ROWS, k1 * c0)
    return padded[:, :rows, :columns].reshape(shape)


def logical_form(stored: Shape, packing: Packing) -> tuple[Shape, str]:
    """Returns the logical tensor's shape, and the order of its axes.

    Only padding is dropped: a logical shape that does not account for the stored one raises LayoutError.
    """
    layout = effective_layout(packing.layout, len(stored))
    if layout == ND:
        return stored, ND
    if layout in PLAIN:
        # A transposing operator leaves the logical shape in the framework's order.
        order = packing.order or layout
        if sorted(order) == sorted(layout) and tuple(stored[layout.index(axis)] for axis in order) == packing.shape:
            return packing.shape, order
        return stored, layout
    if layout not in BLOCKED:
        raise LayoutError(f"goldrun cannot undo the layout {layout}")
    if packing.shape is None:
        raise LayoutError(f"the logical shape of the {layout} {list(stored)} is not recorded")
    return packing.shape, _order_of(stored, packing)


def restore(stored: NDArray[Any], packing: Packing) -> tuple[NDArray[Any], str]:
    """Returns the tensor in its `logical_form`, and the order of its axes. It holds the whole tensor in memory."""
    layout, (shape, order) = effective_layout(packing.layout, stored.ndim), logical_form(stored.shape, packing)
    if layout not in BLOCKED:
        return stored if order == layout else transposed(stored, layout, order), order
    if order == ND:
        return _unpack_matrices(stored, shape), ND
    sizes = _sizes(shape, order)
    whole = _unpack_weights(stored, sizes, packing.groups) if "FRACTAL" in layout else _unpack_channels(stored, sizes)
    return transposed(whole, _AXES, order), order


def pack_weights(weights: NDArray[Any], order: str, groups: int) -> NDArray[Any]:
    """Packs weights into FRACTAL_Z, padded with zeros."""
    shape = stored_shape("FRACTAL_Z", weights.shape, order, default_block(weights.dtype), groups)
    if shape is None:
        raise LayoutError(f"the {order} weight {list(weights.shape)} cannot be split into {groups} groups")
    stored, whole = np.zeros(shape, weights.dtype), transposed(weights, order, _AXES)
    view, shared = _weight_blocks(stored, whole.shape, groups)
    n, c = np.ogrid[: whole.shape[0], : whole.shape[1]]
    outputs = max(whole.shape[0] // groups, 1)
    block, slot = divmod(n // outputs, shared)
    view[block, *divmod(slot * outputs + n % outputs, _ROWS), *divmod(slot * whole.shape[1] + c, shape[-1])] = whole
    return stored
