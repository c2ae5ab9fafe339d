"""Looks into a model that runs step by step. Any one call of it, with the state that it met, is a case by itself."""

import shutil
from collections.abc import Iterator
from dataclasses import replace

from goldrun.checks.steps.course import suspect_moments
from goldrun.checks.steps.replayed import (
    LATER,
    Replayed,
    add_tensor_rows,
    calls_to_profile,
    completed_verdict,
    evidence_of_call,
    joined_diagnosis,
    shown_calls,
)
from goldrun.flows.batches import work_in_batches
from goldrun.flows.diagnosis import diagnose_case, problem_of
from goldrun.flows.trial import run_trial, trial_folder
from goldrun.profiles.speed import bandwidth_share
from goldrun.runtimes.context import case_opened, context_of
from goldrun.schemas.outcomes import Outcome
from goldrun.schemas.plans import Call, Evidence, Measured, Trial
from goldrun.schemas.records import Batch, CaseResult, Verdict
from goldrun.store.results import folder_of
from goldrun.system.progress import log
from goldrun.tasks.compare import compare
from goldrun.tasks.golden import make_goldens

#: Each phase has its call as a case, and that call's trial.
Phases = dict[str, tuple[Evidence, Measured]]

_ONCE = {"warmup": 0, "runs": 1}
#: A call is timed only to tell whether the profiler slows it down.
_BRIEFLY = {"warmup": 1, "runs": 3}


def profile_phases(whole: Evidence) -> Phases:
    """Profiles a later step and, apart from that, a decoder's prefill and its encoder."""
    config, found = whole.plan.config, Phases()
    has_profile = config.profile.operator_runs and context_of(whole.plan).app.capabilities.operator_times
    if not (has_profile or config.profile.counters or config.validation.baseline):
        return found
    for phase, call in calls_to_profile(whole.plan).items():
        evidence = evidence_of_call(whole, call, phase)
        timing, counts = config.profile.model_copy(update=_BRIEFLY), bool(config.profile.counters) and phase == LATER
        trial = Trial(evidence.plan, call.inputs, folder_of(evidence.plan).path, timing, True, counts)
        with case_opened(evidence.plan):
            found[phase] = evidence, run_trial(f"profile-{phase}", trial, evidence.build)
        if (exports := folder_of(evidence.plan).profile).exists():
            target = folder_of(whole.plan).profile / ("" if phase == LATER else phase)
            shutil.copytree(exports, target, dirs_exist_ok=True)
    return found


def with_profiles(result: CaseResult, phases: Phases) -> CaseResult:
    profiles = {phase: trial.operators.read() for phase, (_, trial) in phases.items() if trial.operators}
    later, counts = profiles.pop(LATER, None), phases[LATER][1].counts if LATER in phases else ()
    share = bandwidth_share(later, result.speed) if later and result.speed and result.speed.tokens_per_s else None
    return replace(result, operators=later, first_operators=profiles, counts=counts, bandwidth_share=share)


def _replay(whole: Evidence, call: Call, *, explains_failure: bool) -> Replayed:
    """Its own outputs decide nothing. They are followed up only where that `explains_failure` of the whole."""
    (sample, step), part = call.moment, call.part
    log.info("replaying %s of sample %d", f"the {part}" if part else f"step {step}", sample)
    evidence = evidence_of_call(whole, call, f"{part or 'step'}-{step}")
    plan, once = evidence.plan, whole.plan.config.profile.model_copy(update=_ONCE)
    with case_opened(plan):
        goldens, planned = make_goldens(plan, call.inputs)
        batches = planned.read()
        trial = Trial(plan, call.inputs, folder_of(plan).path, once, dump=None if batches else Batch((0,)))
        measured = run_trial("replay", trial, evidence.build)
        evidence = replace(evidence, build=measured.build, goldens=goldens)
        batched, begun, problem = work_in_batches(evidence, batches) if batches else (None, None, None)
        verdict = compare(evidence, measured, batched)
        followed = verdict if explains_failure else replace(verdict, inaccurate=False, failing_samples=())
        return Replayed(call, plan, verdict, diagnose_case(evidence, measured, followed, batches, begun, problem))


def _replays(whole: Evidence, verdict: Verdict) -> Iterator[Replayed]:
    """Replays the first step and the worst. Those where the error sets in are tried until one has a culprit."""
    assert verdict.course
    moments, has_culprit = suspect_moments(verdict.course), False
    with trial_folder(whole.plan) as folder:
        trial = Trial(whole.plan, whole.inputs, folder, capture=tuple(moments))
        for call in run_trial("capture", trial, whole.build).calls:
            is_worst = call.moment.step == verdict.course.worst_step
            if is_worst or not (has_culprit and call.moment.step):
                replayed = _replay(whole, call, explains_failure=verdict.inaccurate and is_worst and not has_culprit)
                has_culprit |= bool(replayed.culprits)
                yield replayed


def with_replays(result: CaseResult, whole: Evidence) -> CaseResult:
    """Completes the verdict, and adds the diagnosis."""
    assert result.verdict
    plan, verdict, replayed, problem = whole.plan, result.verdict, list[Replayed](), None
    try:
        for each in _replays(whole, verdict) if plan.config.profile.dump_samples and verdict.course else ():
            replayed.append(each)
    except Exception as error:
        problem = problem_of(plan, error)
    add_tensor_rows(plan, shown := shown_calls(replayed))
    diagnosis = joined_diagnosis(replayed, verdict, problem) if replayed or problem else None
    if diagnosis and problem and plan.config.diagnose.fail_on_culprit:
        diagnosis = replace(diagnosis, outcomes=(*diagnosis.outcomes, Outcome("diagnosis", "unchecked", problem)))
    for each in replayed:
        if each not in shown and not each.culprits:
            shutil.rmtree(folder_of(each.plan).path)
    return replace(result, verdict=completed_verdict(whole, verdict, shown), diagnosis=diagnosis)


def tidy_up(whole: Evidence, phases: Phases) -> None:
    """Removes what only the case itself needed. A decoder's logits are as large as its vocabulary, for every token."""
    for evidence, _ in phases.values():
        shutil.rmtree(folder_of(evidence.plan).path)
    if whole.plan.config.generate:
        shutil.rmtree(folder_of(whole.plan).outputs)
