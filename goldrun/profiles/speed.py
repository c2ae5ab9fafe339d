"""Sums up a timing."""

import itertools
import statistics
from dataclasses import replace

import numpy as np

from goldrun.schemas.looping import StepTiming
from goldrun.schemas.profiles import OperatorProfile
from goldrun.schemas.records import Conditions, Speed, Timing


def summarise(timing: Timing) -> Speed:
    p50, p95, p99 = np.percentile(timing.latency_ms, [50, 95, 99]).tolist()
    first = (*timing.warmup_ms, *timing.latency_ms)[0]
    speed = Speed(p50, p95, p99, first, timing.load_ms, timing.peak_memory_mb)
    return _with_rates(speed, timing.steps) if timing.steps else speed


def _with_rates(speed: Speed, steps: StepTiming) -> Speed:
    """A rate is a count over the time that all of them took, so slow steps count fully."""
    if not steps.prompt_tokens:
        mean_ms = statistics.fmean(ms for sample in steps.latency_ms for ms in sample)
        return replace(speed, real_time_factor=mean_ms / steps.step_ms if steps.step_ms else None)
    first_ms, later_ms = [each[0] for each in steps.latency_ms], [ms for each in steps.latency_ms for ms in each[1:]]
    read = sum(itertools.islice(itertools.cycle(steps.prompt_tokens), len(first_ms)))
    return replace(
        speed,
        first_token_ms=statistics.median(first_ms),
        tokens_per_s=1000 / statistics.fmean(later_ms) if later_ms else None,
        prefill_tokens_per_s=None if steps.has_encoder else 1000 * read / sum(first_ms),
    )


def bandwidth_share(profile: OperatorProfile, speed: Speed) -> float | None:
    """Holds the bytes that one step's operators move, in the time that it takes unprofiled, against the peak."""
    moved, peak = sum(each.bytes_accessed or 0 for each in profile.operators), profile.peaks.bytes_per_s
    return moved / (speed.latency_p50_ms / 1000) / peak if moved and peak else None


def on_device(timing: Timing, conditions: Conditions, *, emulated: bool) -> Timing:
    """Adds the device's conditions, and notes on them, to the app's own timing."""
    notes = ["The device is an emulator, so its timings predict nothing."] if emulated else []
    if conditions.throttled:
        heat = f" at {conditions.temperature_after_c:g} °C" if conditions.temperature_after_c is not None else ""
        notes.append(f"The device throttled{heat}, so it may be faster than this. Set its cool_down_c or cool_down_s.")
    return replace(timing, conditions=conditions, emulated=emulated, notes=(*timing.notes, *notes))
