"""Looks for a few operators to keep in float32, so that a float16 or int8 case passes."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from goldrun.diagnosis.arithmetic import LARGEST_HALF
from goldrun.diagnosis.replay import Replay
from goldrun.diagnosis.sample import Finding
from goldrun.models.modules import lineage, modules_of
from goldrun.models.network import PRODUCTS
from goldrun.schemas.records import ModelFacts


def rank_operators(replay: Replay, findings: Mapping[str, Finding], *, is_int8: bool) -> list[str]:
    """Ranks the operators to keep in float32: those that overflow float16, then culprits, then by local error."""
    network = replay.network

    def is_too_large(name: str) -> bool:
        if is_int8 or name in network.fixed or name not in replay.seen.goldens:
            return False
        golden = replay.golden(name)
        return golden.dtype.kind == "f" and float(np.abs(golden[golden > -1e30]).max(initial=0)) > LARGEST_HALF

    scores: dict[int, tuple[bool, bool, float]] = {}
    for finding in findings.values():
        working = network.working(finding.piece)
        products = [index for index in working if network.nodes[index].op_type in PRODUCTS]
        for index in products if is_int8 else working:
            overflows = any(map(is_too_large, (*network.nodes[index].reads, *network.nodes[index].outputs)))
            scores[index] = max(
                scores.get(index, (False, False, 0.0)), (overflows, finding.culprit, finding.local_error or 0)
            )
    return [network.operator(index).name for index in sorted(scores, key=lambda index: scores[index], reverse=True)]


def candidates_in(app: ModelFacts, reference: ModelFacts, ranked: Sequence[str]) -> list[str]:
    """Turns the reference's ranked operators into entries of `keep_float`, which goes by the app's model.

    An operator that the app's model has under no such name is stood for by its module. If the exporter has fused that
    module away, the nearest one around it serves.
    """
    names, modules = {each.name for each in app.operators.values()}, set(modules_of(app))
    module_of, found = {each.name: each.module for each in reference.operators.values()}, list[str]()
    for name in ranked:
        if name in names:
            found.append(name)
        elif (module := module_of.get(name)) is not None:
            nearest = [path for path in lineage(module) if path in modules][-1:]
            # The model's own operators have no path that would leave its modules out, so they go by name.
            found += nearest or (each.name for each in app.operators.values() if each.module == "")
    return list(dict.fromkeys(found))


def smallest_set(ranked: Sequence[str], passes: Callable[[list[str]], bool], most_runs: int) -> list[str] | None:
    """Doubles the number kept until it passes, then drops what is not needed, in ever smaller groups."""
    count, runs = 1, 1
    while not passes(list(ranked[:count])):
        if count >= len(ranked) or runs == most_runs:
            return None
        count, runs = count * 2, runs + 1
    kept = list(ranked[:count])
    size = len(kept) // 4 or 1
    while len(kept) > 1:
        for end in range(len(kept), 0, -size):
            fewer = kept[: max(end - size, 0)] + kept[end:]
            # The doubling has already seen these fail.
            if fewer == list(ranked[: len(fewer)]) and len(fewer) <= count // 2:
                continue
            if runs == most_runs:
                return kept
            runs += 1
            kept = fewer if passes(fewer) else kept
        if size == 1:
            break
        size //= 2
    return kept
