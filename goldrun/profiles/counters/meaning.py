"""Holds a count against the model's estimate, and says in plain words what a gap means."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from goldrun.schemas.dtypes import Precision
from goldrun.schemas.profiles import Count

#: Padding, Winograd's algorithm and speculation move a true count this far from the estimate.
_AGREES = (0.4, 2.0)
_OPERATIONS = re.compile(r"(?i)^PAPI_(FP|SP|DP)_OPS$|RETIRED_SSE_AVX_FLOPS|fp_ret_sse_avx_ops")
_INSTRUCTIONS = re.compile(r"(?i)^PAPI_(FP_INS|FMA_INS|VEC_\w+)$|FP_ARITH")


@dataclass(frozen=True)
class Expectation:
    #: This is the model's estimate for one inference.
    flops: float | None
    #: The hardware really computes in this precision.
    precision: Precision
    accelerator: str | None
    #: Some operators' work is unknown, so `flops` is only the least that it can be.
    is_partial: bool = False


def counts_operations(event: str) -> bool:
    return bool(_OPERATIONS.search(event))


def _why_so_few(count: Count, expected: Expectation) -> str:
    if expected.accelerator:
        return (
            f"The model ran on {expected.accelerator}, and this event sees only the CPU. "
            "An accelerator needs its own PAPI component and that component's native events."
        )
    if expected.precision == "int8":
        return "The model computes in integers, and this event counts only floating point."
    if count.event == "PAPI_DP_OPS":
        words = "is single precision" if expected.precision == "fp32" else f"computes in {expected.precision}"
        advice = " Count PAPI_SP_OPS." if expected.precision == "fp32" else ""
        return f"The model {words}, and this event counts double precision, as in the code around the model.{advice}"
    if expected.precision != "fp32":
        return f"The model computes in {expected.precision}, which this event does not count."
    if count.scope == "calling thread" and (count.thread_share is None or count.thread_share < 0.95):
        return "The work ran on threads that were not counted."
    return "The work ran in instructions that this event leaves out, as vector ones on some CPUs, or off the CPU."


def _against_the_estimate(count: Count, value: float, expected: Expectation) -> Iterator[str]:
    yield "It is a count for one inference, not a rate."
    if expected.flops is None:
        yield "There is no model to estimate the operations from."
        if expected.accelerator:
            yield _why_so_few(count, expected)
        return
    ratio, estimate = value / expected.flops, f"the model's estimated {expected.flops:.3g} operations"
    if ratio < _AGREES[0]:
        yield f"It is far below {estimate}."
        yield _why_so_few(count, expected)
    elif expected.is_partial:
        yield f"It is {ratio:.2g} times {estimate}, which leave out operators whose work is unknown."
    elif ratio > _AGREES[1]:
        yield f"It is {ratio:.2g} times {estimate}: the runtime pads its tensors, or the CPU speculates."
    else:
        yield f"It is {ratio:.0%} of {estimate}."


def _sentences(count: Count, value: float, expected: Expectation) -> Iterator[str]:
    if counts_operations(count.event):
        yield from _against_the_estimate(count, value, expected)
    elif _INSTRUCTIONS.search(count.event):
        yield "It counts instructions, of which a vector one does many operations."
    if count.scope == "calling thread":
        share = f", which used {count.thread_share:.0%} of the CPU time" if count.thread_share is not None else ""
        yield f"Only the calling thread was counted{share}."
        if (count.thread_share or 0) < 0.95:
            yield "To count it all, set the device's threads to 1 or use perf."
    if count.running_share is not None and count.running_share < 1:
        yield f"It was multiplexed: counted for {count.running_share:.0%} of the time, and scaled up."


def explained(count: Count, expected: Expectation) -> Count:
    sentences = () if count.value is None else _sentences(count, count.value, expected)
    note = " ".join(filter(None, (*sentences, count.note))) or None
    return replace(count, note=note, expected=expected.flops if counts_operations(count.event) else None)
