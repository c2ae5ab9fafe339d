"""Makes one streaming, threaded pass over two tensors, in C where that was compiled and in NumPy otherwise."""

import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from goldrun.schemas.errors import InputError, suggest
from goldrun.tensors.kernel.blocked import block_totals
from goldrun.tensors.kernel.totals import Totals, merge
from goldrun.tensors.operand import BLOCK, Operand

#: These are in the order of Instructions in kernel.h.
_C_KERNELS = ("c-portable", "c-avx2", "c-avx512")

try:
    from goldrun.tensors.kernel import _native

    #: These are the kernels that can run here, the best first.
    KERNELS = (*_C_KERNELS[_native.BEST_INSTRUCTIONS :: -1], "numpy")
except (ImportError, AttributeError):  # The second means a build that is older than its sources.
    KERNELS = ("numpy",)

#: These are in the order of ElementType in kernel.h.
ELEMENT_TYPES = ("float32", "float16", "bfloat16", "int8", "uint8", "int16", "int32", "float64", "int64")
_TYPE_CODES = {name: code for code, name in enumerate(ELEMENT_TYPES)} | {"bool": ELEMENT_TYPES.index("uint8")}

#: A thread takes this many elements at once. The number is fixed, so results do not depend on the thread count.
SPAN = 64 * BLOCK

_Format = tuple[int, float, float]


def default_kernel() -> str:
    name = os.environ.get("GOLDRUN_KERNEL") or KERNELS[0]
    if name not in KERNELS:
        raise InputError(f"GOLDRUN_KERNEL={name} cannot run here. {suggest(name, KERNELS)}")
    return name


def _needs_numpy(actual: Operand, golden: Operand) -> bool:
    """C takes no complex numbers, and subtracts 64-bit integers exactly only if both sides are int64."""
    names = {actual.dtype.name, golden.dtype.name}
    return (
        "c" in (actual.dtype.kind, golden.dtype.kind)
        or "uint64" in names
        or ("int64" in names and len(names) == 2 and {actual.dtype.kind, golden.dtype.kind} <= set("iu"))
    )


def _direct_format(operand: Operand) -> _Format | None:
    """Returns the type code, scale and zero point with which C reads the stored operand, or None if it cannot."""
    name, quantisation = operand.dtype.name, operand.quantisation
    if not quantisation:
        return (_TYPE_CODES[name], 1, 0) if name in _TYPE_CODES else None
    if name in ("int8", "uint8", "int16") and len(quantisation.scale) == len(quantisation.zero_point) == 1:
        return _TYPE_CODES[name], quantisation.scale[0], quantisation.zero_point[0]
    return None


def _in_numpy(sides: tuple[Operand, Operand], smallest_normal: float) -> Callable[[range], Totals]:
    def measure(span: range) -> Totals:
        blocks = zip(*(side.values(span.start, span.stop) for side in sides), span[::BLOCK], strict=True)
        return merge([block_totals(a, g, smallest_normal, first) for a, g, first in blocks])

    return measure


def _in_c(sides: tuple[Operand, Operand], smallest_normal: float, instructions: int) -> Callable[[range], Totals]:
    direct = [_direct_format(side) for side in sides]
    wider = ["float32" if side.quantisation or side.dtype.itemsize <= 2 else "float64" for side in sides]
    formats = [own or (_TYPE_CODES[name], 1, 0) for own, name in zip(direct, wider, strict=True)]
    length = SPAN if all(direct) and all(side.in_place for side in sides) else BLOCK

    def read(index: int, span: range) -> Iterator[NDArray[Any]]:
        if direct[index]:
            return sides[index].blocks(span.start, span.stop, length)
        return (block.astype(wider[index]) for block in sides[index].values(span.start, span.stop))

    def measure(span: range) -> Totals:
        state = np.zeros(len(Totals._fields))
        for a, g, first in zip(read(0, span), read(1, span), span[::length], strict=True):
            _native.add_block(state, a, formats[0], g, formats[1], smallest_normal, first, instructions)
        return Totals(*state.tolist())

    return measure


def accumulate(
    actual: Operand, golden: Operand, count: int, smallest_normal: float, kernel: str, threads: int
) -> tuple[Totals, str]:
    """Returns the totals over the first `count` elements, and the kernel that really ran."""
    if kernel == "numpy" or _needs_numpy(actual, golden):
        kernel, measure = "numpy", _in_numpy((actual, golden), smallest_normal)
    else:
        measure = _in_c((actual, golden), smallest_normal, _C_KERNELS.index(kernel))
    spans = [range(start, min(start + SPAN, count)) for start in range(0, count, SPAN)]
    if threads == 1 or len(spans) < 2:
        return merge(list(map(measure, spans))), kernel
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(threads) as pool:
        return merge(list(pool.map(measure, spans))), kernel
