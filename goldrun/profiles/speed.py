"""Sums up a timing."""

from dataclasses import replace

import numpy as np

from goldrun.schemas.records import Conditions, Speed, Timing


def summarise(timing: Timing) -> Speed:
    p50, p95, p99 = np.percentile(timing.latency_ms, [50, 95, 99]).tolist()
    first = (*timing.warmup_ms, *timing.latency_ms)[0]
    return Speed(p50, p95, p99, first, timing.load_ms, timing.peak_memory_mb)


def on_device(timing: Timing, conditions: Conditions, *, emulated: bool) -> Timing:
    """Adds the device's conditions, and notes on them, to the app's own timing."""
    notes = ["The device is an emulator, so its timings predict nothing."] if emulated else []
    if conditions.throttled:
        heat = f" at {conditions.temperature_after_c:g} °C" if conditions.temperature_after_c is not None else ""
        notes.append(f"The device throttled{heat}, so it may be faster than this. Set its cool_down_c or cool_down_s.")
    return replace(timing, conditions=conditions, emulated=emulated, notes=(*timing.notes, *notes))
