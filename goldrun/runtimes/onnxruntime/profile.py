"""Reads ONNX Runtime's profiler trace."""

import bisect
import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from goldrun.models.operations import LOOKUPS, VIEWS, Operation, count_operations, is_product
from goldrun.runtimes.intervals import union_length
from goldrun.runtimes.recording import Recording, recording_of
from goldrun.schemas.errors import DeviceError, InputError, first_few
from goldrun.schemas.graphs import UnknownWork
from goldrun.schemas.profiles import OperatorProfile, OperatorTime, Origin, Slice

Event = Mapping[str, Any]

_KERNEL = "_kernel_time"
_PS_PER_US = 1e6
_CPU = "CPUExecutionProvider"
_BYTES = {"float": 4, "float16": 2, "bfloat16": 2, "int8": 1, "uint8": 1}
_PACKED = "The trace leaves out the weights that the runtime packed. A run of the model estimates from them too."
#: The runtime adds these nodes between providers.
_COPIES = ("MemcpyFromHost", "MemcpyToHost")
#: A node of these providers only queues work for a device, so its own event times the launch.
_QUEUEING = {
    f"{name}ExecutionProvider"
    for name in ("CUDA", "Tensorrt", "NvTensorRTRTX", "ROCM", "MIGraphX", "Dml", "WebGpu", "CANN")
}
_LAUNCHES_ONLY = (
    "Operators are not timed, because this runtime records only how long each takes to launch. "
    "For CUDA and TensorRT, use one that was built with --enable_cuda_profiling."
)


def _fallback(kernels: Sequence[Event], provider: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Returns the nodes that ran on the CPU in place of `provider`, and notes on all that it left to others."""
    if provider == _CPU:
        return (), ()
    nodes = {_identity(e)[0]: e["args"].get("provider", provider) for e in kernels if _identity(e)[1] not in _COPIES}
    left: dict[str, list[str]] = {}
    for name, used in nodes.items():
        if used != provider:
            left.setdefault("the CPU" if used == _CPU else used, []).append(name)
    if left and provider not in nodes.values():
        others = " and ".join(left)
        raise DeviceError(f"{provider} took none of the model's nodes, so all ran on {others}. Change app.provider.")
    notes = []
    for other, names in left.items():
        listed = first_few(names, 5, ", ...")
        notes.append(f"{len(names)} of {len(nodes)} nodes fell back from {provider} to {other}: {listed}.")
    return tuple(left.get("the CPU", ())), tuple(notes)


def _tensors(event: Event, side: str) -> list[tuple[str, list[int]]]:
    return [pair for tensor in event["args"].get(f"{side}_type_shape", ()) for pair in tensor.items()]


def _listed_bytes(event: Event) -> float | None:
    sizes = [event["args"].get(f"{part}_size") for part in ("activation", "parameter", "output")]
    return None if None in sizes else sum(map(float, sizes))


def _shapes(event: Event) -> str | None:
    sides = [
        ", ".join(f"{kind}{shape}".replace(" ", "") for kind, shape in _tensors(event, side))
        for side in ("input", "output")
    ]
    return " -> ".join(sides) if any(sides) else None


def _runs(events: Sequence[Event], warmup: int) -> list[tuple[float, float]]:
    """Returns the start and length of each inference after the first `warmup`."""
    return sorted((event["ts"], event["dur"]) for event in events if event.get("name") == "model_run")[warmup:]


def _kernels(events: Sequence[Event]) -> list[Event]:
    return [event for event in events if event.get("cat") == "Node" and event["name"].endswith(_KERNEL)]


def _outermost(kernels: Sequence[Event], since_us: float) -> list[Event]:
    """Drops the kernels before `since_us`, and those in the body of an If or Loop, which count towards that node."""
    # An event is written when it ends, so a node follows the nodes of its body.
    kept: list[Event] = []
    for event in kernels:
        if event["args"]["op_name"] in ("If", "Loop", "Scan"):
            del kept[bisect.bisect_right(kept, event["ts"], key=lambda inner: inner["ts"]) :]
        kept.append(event)
    return [event for event in kept if event["ts"] >= since_us]


def _with_device_times(kernels: list[Event], events: Sequence[Event]) -> list[Event] | None:
    """Gives each node that queues work the time of its device kernels. Returns None if the trace has none."""
    if not any(event["args"].get("provider") in _QUEUEING for event in kernels):
        return kernels
    nodes = sorted(kernels, key=lambda event: event["ts"])
    launched: dict[int, list[Event]] = {}
    parent: Event | None = None
    for event in events:
        # Device kernels follow their node and repeat its type. Those without one copy the inputs and outputs.
        if event.get("cat") == "Node" and event["name"].endswith(_KERNEL):
            parent = event
        elif event.get("cat") == "Kernel" and parent and event["args"].get("op_name") == parent["args"]["op_name"]:
            # The node that counts is the parent, or the If or Loop around it.
            owner = bisect.bisect_right(nodes, parent["ts"], key=lambda node: node["ts"]) - 1
            if owner >= 0 and parent["ts"] <= nodes[owner]["ts"] + nodes[owner]["dur"]:
                launched.setdefault(owner, []).append(event)
    for index, node in enumerate(nodes):
        if own := launched.get(index):
            nodes[index] = {**node, "ts": min(e["ts"] for e in own), "dur": sum(e["dur"] for e in own)}
        elif node["args"].get("provider") in _QUEUEING:
            nodes[index] = {**node, "dur": 0}
    return nodes if launched else None


def _one_row(total_ps: float, count: int, on_cpu: tuple[str, ...] = (), notes: Sequence[str] = ()) -> OperatorProfile:
    """Returns a profile with one row for all operators, since without a row their time would count as idle."""
    everything = OperatorTime("all operators", "(not timed)", total_ps, count, note=_LAUNCHES_ONLY, origin=Origin())
    return OperatorProfile(total_ps, (everything,), on_cpu, (*notes, _LAUNCHES_ONLY))


def _slices(kernels: Sequence[Event], origin_us: float) -> tuple[Slice, ...]:
    return tuple(
        Slice(*_identity(event), (event["ts"] - origin_us) * _PS_PER_US, event["dur"] * _PS_PER_US)
        for event in kernels
        if event["ts"] >= origin_us
    )


def _identity(event: Event) -> tuple[str, str]:
    return event["name"].removesuffix(_KERNEL), event["args"]["op_name"]


def _idle_us(kernels: Sequence[Event], runs: Sequence[tuple[float, float]]) -> float:
    starts, lengths = (np.array([event[key] for event in kernels], float) for key in ("ts", "dur"))
    return max(union_length(*np.array(runs, float).T) - union_length(starts, lengths), 0)


def _outputs_by_node(graph: Path) -> dict[str, tuple[str, ...]]:
    """Reads each node's outputs from the graph as the runtime optimised it, if it could save that."""
    import onnx

    nodes = onnx.load(graph, load_external_data=False).graph.node if graph.exists() else ()
    # The profiler numbers unnamed nodes in a way that the file does not keep. It does keep their order.
    seen: Counter[str] = Counter()
    outputs = {}
    for node in nodes:
        seen[node.op_type] += not node.name
        outputs[node.name or f"{node.op_type} {seen[node.op_type]}"] = tuple(node.output)
    return outputs


def read_trace(path: Path, warmup: int, provider: str = _CPU) -> OperatorProfile:
    """Returns the mean inference after the first `warmup`."""
    events = json.loads(path.read_bytes())
    if not (runs := _runs(events, warmup)):
        raise DeviceError("The runtime's profile holds no inference. Lower profile.operator_runs.")
    per_run_ps = _PS_PER_US / len(runs)
    total_ps, fallback = sum(length for _, length in runs) * per_run_ps, _fallback(_kernels(events), provider)
    if (kernels := _with_device_times(_outermost(_kernels(events), runs[0][0]), events)) is None:
        return _one_row(total_ps, 1, *fallback)
    executions: dict[tuple[str, str], list[Event]] = {}
    for event in kernels:
        executions.setdefault(_identity(event), []).append(event)
    outputs, unnamed, operators = _outputs_by_node(path.with_name("optimised.onnx")), Counter[str](), []
    for (name, op_type), own in executions.items():
        unnamed[op_type] += name not in outputs
        reals = (_BYTES[kind] for kind, _ in _tensors(own[0], "input") if kind in _BYTES)
        origin = Origin(
            outputs=outputs.get(name) or outputs.get(f"{op_type} {unnamed[op_type]}", ()),
            element_bytes=next(reals, None),
            listed_bytes=_listed_bytes(own[0]),
        )
        time_ps = sum(event["dur"] for event in own) * per_run_ps
        operators.append(OperatorTime(name, op_type, time_ps, len(own) / len(runs), _shapes(own[0]), origin=origin))
    return OperatorProfile(
        total_ps,
        tuple(operators),
        *fallback,
        idle_ps=_idle_us(kernels, runs) * per_run_ps,
        timeline=_slices(kernels, runs[-1][0]),
    )


def _bytes_moved(op_type: str, event: Event) -> float | None:
    inputs, results = _tensors(event, "input"), _tensors(event, "output")
    if (listed := _listed_bytes(event)) is None:
        return None
    if op_type in VIEWS | LOOKUPS:
        return 2 * float(event["args"]["output_size"]) if op_type in LOOKUPS else 0.0
    has_weights = any(len(shape) > 1 or op_type == "MatMul" for _, shape in inputs[1:])
    if has_weights or not is_product(op_type):
        return listed
    if op_type.removeprefix("Fused") not in ("MatMul", "Gemm") or not (inputs and results and results[0][1]):
        return None
    (kind, first), result = inputs[0], results[0][1]
    return listed + _BYTES.get(kind, 8) * prod(first) * result[-1] / (prod(result[:-1]) or 1)


def _from_shapes(operator: OperatorTime, event: Event) -> OperatorTime:
    """Without the model there are only the trace's shapes, which lack the weights that the runtime packed."""
    inputs, results = ([shape for _, shape in _tensors(event, side)] for side in ("input", "output"))
    moved = _bytes_moved(operator.op_type, event)
    note = _PACKED if moved is None and _listed_bytes(event) is not None else None
    operator = replace(operator, bytes_accessed=None if moved is None else moved * operator.count)
    try:
        flops = count_operations(Operation(operator.op_type, inputs, results[0] if results else None))
    except UnknownWork as reason:
        return replace(operator, note=note or str(reason))
    if operator.name.endswith("_nchwc"):
        note = "Its shapes are the runtime's, with channels padded, so the estimate may be high."
    return replace(operator, flops=flops * operator.count, note=note)


def read_recording(events: Sequence[Event], warmup: int) -> OperatorProfile:
    """Adds up all inferences after the first `warmup`. An operator has a row for each set of shapes."""
    if not (runs := _runs(events, warmup)):
        raise InputError(f"It holds {len(_runs(events, 0))} inferences, which leaves none after {warmup} of warm-up.")
    # A trace that reached the profiler's limit ends within an inference.
    end_us = max(map(sum, runs))
    finished = [event for event in _outermost(_kernels(events), runs[0][0]) if event["ts"] <= end_us]
    if (kernels := _with_device_times(finished, events)) is None:
        return _one_row(sum(length for _, length in runs) * _PS_PER_US, len(runs))
    if not all(0 <= event["dur"] < np.inf for event in kernels):
        raise InputError("An operator has a negative or infinite duration.")
    executions: dict[tuple[str, str, str | None], list[Event]] = {}
    for event in kernels:
        executions.setdefault((*_identity(event), _shapes(event)), []).append(event)
    operators = tuple(
        _from_shapes(OperatorTime(name, op_type, sum(e["dur"] for e in own) * _PS_PER_US, len(own), shapes), own[0])
        for (name, op_type, shapes), own in executions.items()
    )
    lengths = [length for _, length in runs]
    usual = float(np.median(lengths[len(lengths) // 2 :]))
    slow = next((index for index, length in enumerate(lengths) if length <= 2 * usual), 0)
    note = f"The first {slow} of {len(runs)} inferences look like warm-up: add --warmup {warmup + slow}."
    return OperatorProfile(
        sum(lengths) * _PS_PER_US,
        operators,
        notes=(note,) if slow else (),
        idle_ps=_idle_us(kernels, runs) * _PS_PER_US,
        timeline=_slices(kernels, runs[0][0]),
    )


def read_export(path: Path, warmup: int, events_in: Callable[[Path], Any]) -> Recording | None:
    """Returns None for anything but this runtime's trace."""
    is_own = path.is_file() and any(event.get("name") == "model_run" for event in events_in(path))
    return recording_of(read_recording(events_in(path), warmup)) if is_own else None
