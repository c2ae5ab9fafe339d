"""Looks for a few operators to keep in float32, so that a float16 or int8 case passes."""

import json
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from goldrun.diagnosis.arithmetic import LARGEST_HALF
from goldrun.diagnosis.replay import Replay
from goldrun.diagnosis.rerun import Rerun
from goldrun.diagnosis.sample import Finding
from goldrun.models.onnx.graph import PRODUCTS
from goldrun.schemas.config.apps import OnnxAppConfig
from goldrun.schemas.config.root import Config
from goldrun.schemas.diagnoses import Remedy
from goldrun.schemas.records import Speed
from goldrun.system.progress import log

_OTHER_GATES = ("coverage", *Speed.__annotations__)


def rank_operators(replay: Replay, findings: Mapping[str, Finding], *, is_int8: bool) -> list[str]:
    """The likeliest to help first: those that meet values past float16's range, culprits, then by local error."""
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
            overflows = any(map(is_too_large, (*network.reads[index], *network.nodes[index].output)))
            scores[index] = max(
                scores.get(index, (False, False, 0.0)), (overflows, finding.culprit, finding.local_error or 0)
            )
    return [network.operator(index).name for index in sorted(scores, key=lambda index: scores[index], reverse=True)]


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


def _variant(config: Config, kept: Sequence[str], *, timed: bool) -> Config:
    assert isinstance(config.app, OnnxAppConfig)
    profile = {"dump_samples": config.profile.dump_samples * bool(config.gates.tensors)} | (
        {} if timed else {"warmup": 0, "runs": 1}
    )
    return config.model_copy(
        update={
            "app": config.app.model_copy(update={"keep_float": [*config.app.keep_float, *kept]}),
            "profile": config.profile.model_copy(update=profile),
            "gates": config.gates.model_copy(update=dict.fromkeys(_OTHER_GATES)),
        }
    )


def find_remedy(rerun: Rerun, ranked: Sequence[str], before: Speed) -> Remedy | None:
    """Every try is a real build and run, judged by the accuracy gates on all samples."""
    config = rerun.context.config

    def passes(kept: list[str]) -> bool:
        log.info("trying %d operator%s in float32", len(kept), "s" * (len(kept) != 1))
        verdict, _ = rerun.judge(_variant(config, kept, timed=False))
        return not (verdict.failures or verdict.unchecked)

    kept = smallest_set(ranked, passes, config.diagnose.search_runs) if ranked else None
    if kept is None:
        return None
    verdict, speed = rerun.judge(final := _variant(config, kept, timed=True))
    assert isinstance(final.app, OnnxAppConfig)
    if verdict.failures or verdict.unchecked:
        return None
    lines = f"app:\n  keep_float: {json.dumps(final.app.keep_float, ensure_ascii=False)}"
    return Remedy(
        tuple(final.app.keep_float), lines, verdict.output_distance, before.latency_p50_ms, speed.latency_p50_ms
    )
