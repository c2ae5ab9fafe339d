"""Searches, trial by trial, for a few operators to keep in float32 so that a float16 or int8 case passes."""

import json
from collections.abc import Sequence
from dataclasses import replace

from goldrun.diagnosis.search import candidates_in, smallest_set
from goldrun.flows.trial import judged_trial, trial_folder
from goldrun.runtimes.context import context_of
from goldrun.schemas.diagnoses import Remedy
from goldrun.schemas.plans import Evidence, Measured, Trial
from goldrun.schemas.records import Batch, Speed, Verdict
from goldrun.system.progress import log
from goldrun.tasks.build import build_app

#: Only accuracy decides whether a try has passed.
_OTHER_GATES = ("coverage", *Speed.__annotations__)


def _try(evidence: Evidence, keep_float: list[str], *, timed: bool) -> tuple[Verdict, Measured]:
    """Every try is a real build and run on all samples. It leaves nothing in the cache."""
    config, inputs = evidence.plan.config, evidence.inputs
    dumped = inputs.first(config.profile.dump_samples) if config.gates.tensors else ()
    profile = config.profile.model_copy(
        update={"dump_samples": len(dumped)} | ({} if timed else {"warmup": 0, "runs": 1})
    )
    with trial_folder(evidence.plan) as folder:
        plan = replace(evidence.plan, build_cache=folder / "cache").varied(
            app=config.app.model_copy(update={"keep_float": keep_float}),
            profile=profile,
            gates=config.gates.model_copy(update=dict.fromkeys(_OTHER_GATES)),
        )
        trial = Trial(plan, inputs, folder, timing=profile, dump=Batch(dumped) if dumped else None)
        return judged_trial("search", replace(evidence, plan=plan, build=build_app(plan, inputs)), trial)


def search_precision(
    evidence: Evidence, ranked: Sequence[str], own: Measured, *, is_batched: bool
) -> tuple[Remedy | None, str | None]:
    """Returns the remedy, or else a sentence that says why there is none."""
    context, config = context_of(evidence.plan), evidence.plan.config
    choice = config.app.chosen_model()
    if not (choice and context.facts and context.app.can_keep_float):
        return None, "No precision search was made: it needs a float model that goldrun itself lowers."
    if is_batched and (config.gates.tensors or not ranked):
        return None, "No precision search was made: it needs a larger profile.dump_budget_mb."

    def passes(kept: list[str]) -> bool:
        log.info("trying %d %s in float32", len(kept), "operator" if len(kept) == 1 else "operators")
        verdict, _ = _try(evidence, [*choice.keep_float, *kept], timed=False)
        return not (verdict.failures or verdict.unchecked)

    reference = context.reference.describe() if context.reference else context.facts
    candidates = candidates_in(context.facts, reference, ranked)
    if candidates and (kept := smallest_set(candidates, passes, config.diagnose.search_runs)):
        verdict, last = _try(evidence, kept := [*choice.keep_float, *kept], timed=True)
        if own.timed and last.timed and not (verdict.failures or verdict.unchecked):
            lines = f"app:\n  keep_float: {json.dumps(kept, ensure_ascii=False)}"
            latencies_ms = own.timed.speed.latency_p50_ms, last.timed.speed.latency_p50_ms
            return Remedy(tuple(kept), lines, verdict.output_distance, *latencies_ms), None
    return None, "The precision search found no operators whose float32 makes the gates pass."
