"""Reads a `run` command's inputs, writes its outputs, and times it. It is the twin of goldrun.h.

    import goldrun_app

    inputs = goldrun_app.inputs()
    for _ in goldrun_app.iterations():
        with goldrun_app.region("infer"):
            results = model(*inputs)
    goldrun_app.outputs(results)

It needs Python 3.8 and NumPy, and is on the command's PYTHONPATH. Call it from one thread.
SPDX-License-Identifier: Apache-2.0
"""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np


class _Region:
    def __init__(self, number: int, parent: int, name: str) -> None:
        self.number, self.parent, self.name = number, parent, name
        self.count = self.own_ns = 0
        self.work: list[float] = []


class _State:
    def __init__(self) -> None:
        self.regions: dict[tuple[int, str], _Region] = {}
        self.open = [_Region(0, 0, "")]
        #: It is True in the iterations after the warm-up, in the execution that profiles.
        self.profiles = False


_state = _State()


def _variable(name: str) -> str:
    if name not in os.environ:
        sys.exit(f"goldrun_app: {name} is not set. This program is meant to be started by `goldrun run`.")
    return os.environ[name]


def read_input(name: str) -> Any:
    """Reads one input by its name in the model."""
    names = _variable("GOLDRUN_INPUT_NAMES").splitlines()
    if name not in names:
        sys.exit(f"goldrun_app: the model has no input {name!r}. Use one of: {', '.join(names)}.")
    return np.load(Path(_variable("GOLDRUN_INPUTS"), f"{name.replace('/', '_')}.npy"))


def inputs() -> list[Any]:
    """Reads every input, in the model's order."""
    return [read_input(name) for name in _variable("GOLDRUN_INPUT_NAMES").splitlines()]


def outputs(values: Iterable[Any]) -> None:
    """Writes every output of the converted model, in that model's order."""
    if isinstance(values, np.ndarray):
        values = [values]
    for index, value in enumerate(values):
        np.save(Path(_variable("GOLDRUN_OUTPUTS"), f"{index}.npy"), np.asarray(value), allow_pickle=False)


def _tell_the_counter(word: str) -> None:
    """Starts or stops whatever counts events, in the protocol of `perf stat --control`."""
    folder = Path(os.environ["GOLDRUN_GATE"])
    with (folder / "control").open("r+b", 0) as control, (folder / "answer").open("r+b", 0) as answer:
        control.write(f"{word}\n".encode())
        answer.read(16)
    if word == "disable":
        (folder / "gated").touch()


def _report(latency_ns: list[int]) -> None:
    status = Path("/proc/self/status")
    peak = status.read_text().partition("VmHWM:")[2].split()[:1] if status.exists() else []
    lines = [*(f"peak_kb {size}" for size in peak), *(f"iteration {each}" for each in latency_ns)]
    for each in _state.regions.values():
        lines.append(f"region {each.parent} {each.count} {each.own_ns} {each.name}")
        if each.work:
            lines.append(f"work {each.work[0]:.0f} {each.work[1]:.0f}")
    Path(os.environ["GOLDRUN_REPORT"]).write_text("\n".join([*lines, "end\n"]), "utf-8")


def iterations() -> Iterator[int]:
    """Drives the timed loop, which must run to its end. Every iteration must start from the same inputs."""
    count, warmup = int(os.environ.get("GOLDRUN_ITERATIONS", 1)), int(os.environ.get("GOLDRUN_WARMUP", 0))
    is_gated = "GOLDRUN_GATE" in os.environ and Path(os.environ["GOLDRUN_GATE"], "control").exists()
    is_gated = is_gated and "GOLDRUN_REPORT" in os.environ
    latency_ns = []
    for index in range(count):
        _state.profiles = "GOLDRUN_REGIONS" in os.environ and index >= warmup
        if is_gated and index == int(os.environ["GOLDRUN_GATE_WARMUP"]):
            _tell_the_counter("enable")
        started = time.perf_counter_ns()
        yield index
        latency_ns.append(time.perf_counter_ns() - started)
    _state.profiles = False
    if is_gated:
        _tell_the_counter("disable")
    if "GOLDRUN_REPORT" in os.environ:
        _report(latency_ns)


@contextmanager
def region(name: str) -> Iterator[None]:
    """Times a named part of an iteration, which may lie inside another. Only the execution that profiles does so."""
    if not _state.profiles:
        yield
        return
    parent, name = _state.open[-1], " ".join(name.split())
    own = _state.regions.setdefault((parent.number, name), _Region(len(_state.regions) + 1, parent.number, name))
    _state.open.append(own)
    started = time.perf_counter_ns()
    try:
        yield
    finally:
        elapsed_ns = time.perf_counter_ns() - started
        _state.open.pop()
        own.count, own.own_ns, parent.own_ns = own.count + 1, own.own_ns + elapsed_ns, parent.own_ns - elapsed_ns


def work(flops: float, bytes_accessed: float) -> None:
    """Adds to what the innermost region did: operations, a multiply-add being two, and bytes read and written."""
    if _state.profiles:
        own = _state.open[-1]
        own.work = [sum(pair) for pair in zip(own.work or (0, 0), (flops, bytes_accessed))]
