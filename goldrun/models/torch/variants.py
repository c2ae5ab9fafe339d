"""Lists the ways in which an export or a toolchain may have misread one of PyTorch's operators."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from goldrun.models.torch.calls import OWN_OPERATORS, operator_named
from goldrun.models.torch.recording import TENSOR, Call

_CHOICES: dict[str, tuple[Any, ...]] = {
    "eps": (1e-12, 1e-9, 1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1),
    "approximate": ("none", "tanh"),
    "dim": (0, 1, -1, 2, -2),
    "mode": ("constant", "reflect", "replicate", "circular"),
    "negative_slope": (0.0, 0.01, 0.1, 0.2),
    "rounding_mode": (None, "trunc", "floor"),
    "correction": (0, 1),
    "scale": (1.0,),
}
_UNUSED = {"cudnn_enable", "cudnn_enabled", "sparse", "scale_grad_by_freq", "keepdim", "non_blocking", "copy"}
_RESIZE = re.compile(r"aten\._?upsample_(?P<mode>\w+?)(?P<rank>\d)d(?P<smooth>_aa)?\.(?P<overload>\w+)")
_LINEAR = {"1": "linear", "2": "bilinear", "3": "trilinear"}


def _with(call: Call, **arguments: Any) -> Call:
    return replace(call, arguments=call.arguments | arguments)


def _resizes(call: Call, result_shape: list[int]) -> Iterator[tuple[str, Call]]:
    if not (parts := _RESIZE.fullmatch(call.operator)):
        return
    rank, own = parts["rank"], parts["mode"]
    image, size = next(iter(call.arguments.values())), result_shape[2:]
    given = {"input": image, "output_size": size, "scale_factors": None}
    if call.arguments.get("scale_factors"):
        yield "it takes its scale from the sizes, not from `scale_factor`", _with(call, **given)
        given |= {key: call.arguments[key] for key in ("output_size", "scale_factors")}
    if parts["smooth"]:
        yield "it ignores `antialias`", replace(call, operator=f"aten.upsample_{own}{rank}d.{parts['overload']}")
    for mode in ("nearest", "nearest_exact", _LINEAR[rank], "bicubic"):
        operator = f"aten.{'_' * (mode == 'nearest_exact')}upsample_{mode}{rank}d.vec"
        for corners in ({},) if "nearest" in mode else ({"align_corners": False}, {"align_corners": True}):
            words = f"it acts as if `mode` were {mode}, not {own}".replace("_", "-")
            if mode != own:
                suffix = ", with `align_corners`" if corners.get("align_corners") else ""
                yield words + suffix, replace(call, operator=operator, arguments=given | corners)


def variants_of(call: Call, result_shape: list[int]) -> Iterator[tuple[str, Call]]:
    """Yields each altered call with the words for it, the simpler ones first. Some of them will not run."""
    schema = [] if call.operator in OWN_OPERATORS else operator_named(call.operator)._schema.arguments
    optional = {each.name for each in schema if str(each.type).startswith("Optional")} | {"attn_mask"}
    arguments = {each.name: each.default_value for each in schema if each.has_default_value()} | call.arguments
    for name, now in arguments.items():
        if name in optional and isinstance(now, dict) and TENSOR in now:
            yield f"it ignores `{name}`", _with(call, **{name: None})
        elif name == "training" and not now:
            yield "it uses the batch's own statistics, as in training mode", _with(call, training=True)
        elif isinstance(now, bool) and name not in _UNUSED:
            yield f"it acts as if `{name}` were {not now}, not {now}", _with(call, **{name: not now})
        elif name in ("padding", "dilation", "stride") and isinstance(now, list) and now != now[::-1]:
            yield f"it acts as if `{name}` were {now[::-1]}, not {now}", _with(call, **{name: now[::-1]})
        for other in _CHOICES.get(name, ()) if not isinstance(now, dict | list) else ():
            is_same = math.isclose(other, now, rel_tol=1e-3) if type(other) is type(now) is float else other == now
            if not is_same:
                yield f"it acts as if `{name}` were {other}, not {now}", _with(call, **{name: other})
    yield from _resizes(call, result_shape)
