"""Times two models in turns, so close together that whatever else loads the device slows both alike."""

from __future__ import annotations

import math
import random
import statistics
import time
from typing import Any, Callable

_ROUND_S = 0.4
#: A turn lasts about this long, so that a small model runs with its weights in the cache, as it would alone.
_TURN_S = 0.004
_FEWEST_PAIRS = 6


def _turn_s(engine: Any, feed: Any, inferences: int) -> float:
    times = []
    for _ in range(inferences):
        started = time.perf_counter()
        engine.infer(feed)
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def _round(sides: list[Callable[[], tuple[Any, Any]]], first: int, warmup: int) -> dict[str, float]:
    """Times one round. Both models are loaded anew, as where a model lies in memory can be worth a few percent."""
    loaded = {side: sides[side]() for side in (first, 1 - first)}
    usual_s = min(_turn_s(*loaded[side], warmup + 1) for side in loaded)
    inferences, started = math.ceil(_TURN_S / usual_s), time.monotonic()
    pairs: list[dict[int, float]] = []
    while len(pairs) < _FEWEST_PAIRS or time.monotonic() - started < _ROUND_S:
        lead = random.getrandbits(1)
        for order in ((lead, 1 - lead), (1 - lead, lead)):
            pairs.append({side: _turn_s(*loaded[side], inferences) for side in order})
    return {
        "ratio": math.exp(statistics.median(math.log(pair[1] / pair[0]) for pair in pairs)),
        "old_ms": statistics.median(pair[0] for pair in pairs) * 1e3,
    }


def time_in_turns(sides: list[Callable[[], tuple[Any, Any]]], request: dict[str, Any]) -> list[dict[str, float]]:
    """Each side, the old and the new, loads its model and gives the engine with its feed."""
    deadline = time.monotonic() + request["seconds"]
    rounds: list[dict[str, float]] = []
    while not rounds or (len(rounds) < request["rounds"] and time.monotonic() < deadline):
        rounds.append(_round(sides, len(rounds) % 2, request["warmup"]))
    return rounds
