"""The metrics kernel on one thread, against np.dot and against whole-array NumPy."""

import os
import statistics
import time
from collections.abc import Callable
from typing import Any

# Some machines pin an old OpenBLAS kernel, which would flatter us.
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)

import numpy as np
import threadpoolctl
from numpy.typing import NDArray

import goldrun
from benchmarks.figures import figure

ELEMENTS = 1 << 26
ROUNDS = 15

Array = NDArray[Any]


def whole_array_numpy(actual: Array, golden: Array) -> list[float]:
    """The eight msaccucmp metrics in float64, as one would write them. It leaves out our other figures."""
    a, g = actual.astype(np.float64), golden.astype(np.float64)
    error, size = np.abs(a - g), np.abs(g)
    relative = np.divide(error, size, out=np.zeros_like(error), where=size > np.finfo(np.float64).eps)
    squared, golden_squared, total = error @ error, g @ g, relative.sum()
    return [
        a @ g / np.sqrt(a @ a * golden_squared),
        error.max(),
        total,
        np.sqrt(squared / golden_squared),
        error.mean(),
        np.sqrt(squared / a.size),
        relative.max(),
        total / a.size,
    ]


def kernel(actual: Array, golden: Array) -> list[float]:
    return list(vars(goldrun.compare_arrays(actual, golden, threads=1)).values())[:8]


def interleaved_ms(contenders: dict[str, Callable[[], object]]) -> dict[str, float]:
    """Median times, from rounds in which each runs once, so that a busy moment slows them all."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(ROUNDS):
        for name, contender in contenders.items():
            started = time.perf_counter()
            contender()
            times[name].append((time.perf_counter() - started) * 1e3)
    return {name: statistics.median(values) for name, values in times.items()}


def main() -> None:
    random = np.random.default_rng(0)
    golden = random.standard_normal(ELEMENTS, np.float32)
    actual = golden + np.float32(1e-3) * random.standard_normal(ELEMENTS, np.float32)
    halves = actual.astype(np.float16), golden.astype(np.float16)
    rectified = np.maximum(actual, 0), np.maximum(golden, 0)
    np.testing.assert_allclose(kernel(actual, golden), whole_array_numpy(actual, golden), rtol=1e-9)
    with threadpoolctl.threadpool_limits(1):
        ms = interleaved_ms(
            {
                "np.dot, float32": lambda: np.dot(actual, golden),
                "kernel, float32": lambda: kernel(actual, golden),
                "kernel, float16": lambda: kernel(*halves),
                "kernel, float32, half zeros": lambda: kernel(*rectified),
                "whole-array NumPy, float32": lambda: whole_array_numpy(actual, golden),
            }
        )
    blas = threadpoolctl.threadpool_info()[0].get("architecture")
    print(f"{ELEMENTS} elements; kernel {goldrun.compare_arrays([1.0], [1.0]).kernel}; BLAS kernel {blas}")
    for name, median in ms.items():
        print(f"  {name:30} {median:7.1f} ms")
    ours = ms["kernel, float32"]
    figure("The metrics kernel's speed, against `np.dot`", f"{ms['np.dot, float32'] / ours:.0%}", "75%")
    figure("Against whole-array NumPy", f"{ms['whole-array NumPy, float32'] / ours:.0f} times", "25 times")
    figure("On float16, against itself on float32", f"{ours / ms['kernel, float16']:.0%}", "50%")


if __name__ == "__main__":
    main()
