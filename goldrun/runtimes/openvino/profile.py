"""Reads the performance counters that the runner took from OpenVINO."""

import json
import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from goldrun.models.operations import GATES, Operation, count_operations
from goldrun.schemas.graphs import UnknownWork
from goldrun.schemas.profiles import OperatorProfile, OperatorTime, Origin

_BYTES = {"f32": 4, "f16": 2, "bf16": 2, "u8": 1, "i8": 1}


def _recurrent_flops(shapes: str) -> int | None:
    """Counts a recurrent kernel from its shapes, as it keeps no name of the model's and may be half a layer."""
    with suppress(UnknownWork, LookupError, ValueError):
        inputs = [json.loads(shape) for shape in re.findall(r"\[.*?\]", shapes.partition("->")[0])]
        weights, recurrence = inputs[-3:-1]
        kind = {gates * recurrence[2]: kind for kind, gates in GATES.items()}[recurrence[1]]
        return count_operations(Operation(kind, [inputs[0], weights, recurrence], None))
    return None


def _operator(name: str, op_type: str, time_ps: float, kernel: Mapping[str, Any] | None) -> OperatorTime:
    if kernel is None:
        return OperatorTime(name, op_type, time_ps, origin=Origin())
    origin = Origin(tuple(kernel["names"]), element_bytes=_BYTES.get(kernel["precision"]), listed_bytes=kernel["bytes"])
    # A counter has the type of one of the model's nodes, which may be just the last that was fused.
    operator = OperatorTime(name, kernel["type"], time_ps, shapes=kernel["shapes"], origin=origin)
    if kernel["type"] == "RNNSeq" and (flops := _recurrent_flops(kernel["shapes"])):
        return replace(operator, flops=flops, bytes_accessed=kernel["bytes"])
    return operator


def read_counters(path: Path, warmup: int) -> OperatorProfile:
    """Returns the mean inference after the first `warmup`."""
    recorded = json.loads(path.read_bytes())
    runs, kernels = recorded["runs"], recorded["kernels"]
    # A counter holds the mean of all inferences so far, warm-up included.
    seconds: Counter[tuple[str, str]] = Counter()
    for count, sign in ((len(runs), 1), (warmup, -1)):
        for name, op_type, mean in runs[count - 1]["nodes"] if count else ():
            seconds[name, op_type] += sign * count * mean
    per_run_ps = 1e12 / (len(runs) - warmup)
    return OperatorProfile(
        sum(run["seconds"] for run in runs[warmup:]) * per_run_ps,
        tuple(_operator(*node, max(total, 0) * per_run_ps, kernels.get(node[0])) for node, total in seconds.items()),
    )
