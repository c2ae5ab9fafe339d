"""Measures the best rates that this device reaches, as request.json asks, and writes peaks.json."""

from __future__ import annotations

import importlib
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, Callable

import numpy as np

_BUDGET_S = 0.25
#: A shorter run measures the overhead of a call.
_LONG_ENOUGH_S = 0.005


def fastest_s(action: Callable[[], object], too_short_s: float = 0) -> float:
    """An action that takes less than `too_short_s` is given only three tries, since a longer one will follow."""
    action()
    times: list[float] = []
    while len(times) < 3 or (sum(times) < _BUDGET_S and min(times) >= too_short_s):
        started = time.perf_counter()
        action()
        times.append(time.perf_counter() - started)
    return min(times)


def runtime_rate(settings: dict[str, Any], model: dict[str, Any]) -> float:
    """Returns the runtime's best operations a second. The batch grows until it keeps the device busy."""
    best = 0.0
    for batch in (1, 4, 16, 64, 256):
        shape = [batch * model["shape"][0], *model["shape"][1:]]
        request = dict(settings, model=model["file"], mode="timing", optimization="all", fixed_shapes={"x": shape})
        engine = importlib.import_module(settings["engine"]).Engine(request)
        engine.load([])
        infer = partial(engine.infer, engine.feed({"x": np.ones(shape, np.float32)}))
        seconds = fastest_s(infer, _LONG_ENOUGH_S / 4 if batch < 256 else 0)
        best = max(best, batch * model["flops"] / seconds)
        if seconds > _LONG_ENOUGH_S:
            break
    return best


def numpy_rate() -> float:
    matrix = np.ones((768, 768), np.float32)
    return 2 * 768**3 / fastest_s(lambda: matrix @ matrix)


def bandwidth(threads: int) -> float:
    """Returns the best bytes a second in copying or reading arrays larger than the caches, on every thread."""
    size = min(128 << 20, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 16)
    sources = np.ones((threads, size // 4 // threads), np.float32)
    targets = np.empty_like(sources)
    with ThreadPoolExecutor(threads) as pool:
        copying_s = fastest_s(lambda: list(pool.map(np.copyto, targets, sources)))
        reading_s = fastest_s(lambda: list(pool.map(np.max, sources)))
    return max(2 * sources.nbytes / copying_s, sources.nbytes / reading_s)


def main() -> None:
    request, peaks = json.loads(Path("request.json").read_bytes()), {}
    if request["bandwidth"]:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        peaks["bytes_per_s"] = bandwidth(request["threads"] or cores or 1)
    if request["models"]:
        peaks["flops_per_s"] = max(runtime_rate(request["engine"], model) for model in request["models"])
    elif request["numpy"]:
        peaks["flops_per_s"] = numpy_rate()
    Path("peaks.json").write_text(json.dumps(peaks))
