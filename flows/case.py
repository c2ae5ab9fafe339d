"""One case, from its inputs to its status, as a subflow."""

import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from prefect import State, flow
from prefect.states import Completed, Failed

from goldrun.checks.decision import concluded
from goldrun.checks.fixing import altered_files
from goldrun.checks.goldens.choice import goldens_need_build
from goldrun.flows.batches import work_in_batches
from goldrun.flows.confirm import hold_against_history
from goldrun.flows.diagnosis import diagnose_case
from goldrun.flows.interruptions import unmasking_interruptions
from goldrun.flows.plainer import setting_that_runs
from goldrun.flows.server.leases import sharing_devices
from goldrun.flows.steps import profile_phases, tidy_up, with_profiles, with_replays
from goldrun.flows.trial import OWN_TRIAL, TrialError, run_trial
from goldrun.flows.validate import validate_case, validate_steps
from goldrun.runtimes.context import case_opened, context_of
from goldrun.schemas.config.cases import Case
from goldrun.schemas.errors import EXIT_INFRASTRUCTURE, ExecutionError
from goldrun.schemas.outcomes import Outcome
from goldrun.schemas.plans import CasePlan, Evidence, Measured, Trial
from goldrun.schemas.records import Batch, CaseResult
from goldrun.store.layout import Store
from goldrun.store.results import folder_of, saved_plan, scratch_of
from goldrun.system.locks import host_work
from goldrun.system.pulse import pulsing
from goldrun.system.stopping import passing_on_interruptions
from goldrun.tasks.build import build_app
from goldrun.tasks.compare import compare, read_changes
from goldrun.tasks.diagnose import find_broken_export
from goldrun.tasks.golden import make_goldens
from goldrun.tasks.inputs import make_inputs


def _with_trial(result: CaseResult, trial: Measured) -> CaseResult:
    result = replace(result, build=trial.build, hardware=trial.hardware, device_notes=trial.device_notes)
    if trial.timed:
        result = replace(result, timing=trial.timed.timing.read(), speed=trial.timed.speed)
    return replace(result, operators=trial.operators.read() if trial.operators else None, counts=trial.counts)


def _stages(plan: CasePlan, result: CaseResult) -> Iterator[CaseResult]:
    """Yields the result after each stage, so that an error keeps what was learnt before it."""
    config, baseline = plan.config, context_of(plan).baseline
    yield (result := replace(result, baseline_digest=baseline.facts.digest if baseline and baseline.facts else None))
    inputs = make_inputs(plan)
    yield (result := replace(result, inputs=inputs))

    beside = None if goldens_need_build(config) else make_goldens.submit(plan, inputs)
    try:
        build = build_app(plan, inputs)
    except Exception:
        if beside:
            beside.wait()  # It works in the case's scratch space, which is about to go.
        raise
    yield (result := replace(result, build=build))
    goldens, planned = beside.result() if beside else make_goldens(plan, inputs, build)
    yield (result := replace(result, goldens=goldens))

    batches, dumped = planned.read(), inputs.first(config.profile.dump_samples)
    trial = Trial(plan, inputs, folder_of(plan).path, timing=config.profile)
    if not config.runs_in_steps:  # Such a model is looked into a call at a time.
        dump = Batch(dumped) if dumped and not batches else None
        trial = replace(trial, operators=True, counters=bool(config.profile.counters), dump=dump)
    try:
        measured = run_trial(OWN_TRIAL, trial, build)
    except TrialError as error:
        yield _with_trial(result, error.measured)
        does_not_run = isinstance(error.__cause__, ExecutionError) and not error.measured.timed
        is_export = context_of(plan).is_export and not config.runs_in_steps
        if does_not_run and is_export and (problem := find_broken_export(plan, inputs)):
            raise ExecutionError(f"{problem}\n{error}") from error
        if does_not_run and (setting := setting_that_runs(Evidence(plan, inputs, build, goldens))):
            raise ExecutionError(f"{error}\nThe model runs with {setting}.") from error
        raise
    yield (result := _with_trial(result, measured))

    evidence = Evidence(plan, inputs, measured.build, goldens)
    batched, begun, problem = work_in_batches(evidence, batches) if batches else (None, None, None)
    verdict = compare(evidence, measured, batched)
    yield (result := replace(result, verdict=verdict))
    if config.runs_in_steps:
        yield (result := with_profiles(result, phases := profile_phases(evidence)))
        yield (result := with_replays(result, evidence))
    else:
        diagnosis = diagnose_case(evidence, measured, verdict, batches, begun, problem)
        yield (result := replace(result, diagnosis=diagnosis))
    if not baseline and (config.schedule or config.is_held_against_history):
        yield (result := replace(result, changes=read_changes(evidence)))
    if config.is_held_against_history:
        yield (result := replace(result, standing=hold_against_history(evidence, result)))
    if baseline:
        found = (
            validate_steps(evidence, measured, phases) if config.runs_in_steps else validate_case(evidence, measured)
        )
        yield replace(result, validation=found)
    if config.runs_in_steps:
        tidy_up(evidence, phases)


def _decided(plan: CasePlan, result: CaseResult, errors: Sequence[Outcome]) -> CaseResult:
    """Bad news that came from files which have changed since is an error, and no verdict."""
    decided = concluded(result, errors, plan.config.waivers)
    if decided.status == "passed" and not decided.culprits:
        return decided
    used = [part.folder for part in (result.inputs, result.build, result.goldens) if part]
    if result.build and result.build.inputs_folder:
        used.append(result.build.inputs_folder)
    with host_work():
        altered = [Outcome("case", "unchecked", why, EXIT_INFRASTRUCTURE) for why in altered_files(plan, used)]
    unjudged = replace(result, verdict=None, diagnosis=None, standing=None, validation=None)
    return concluded(unjudged, altered, plan.config.waivers) if altered else decided


@flow(name="goldrun-case", persist_result=False)
def run_case(case: dict[str, Any], store: str, run_id: str, shared_server: bool = False) -> State[Any]:
    """Leaves the case's result in its folder among the run's artifacts. A `shared_server` locks the device too."""
    started, opened = time.monotonic(), Store(Path(store))
    if not (saved := saved_plan(opened, run_id, Case.from_json(case).id)).path.exists():
        return Failed(message=f"{opened.work(run_id)} is not here. The run has ended, or its store is not shared.")
    plan, errors = saved.read(), []
    folder, result = folder_of(plan), replace(CaseResult.begin(plan.case), plan_digest=plan.digest)
    folder.clear()
    try:
        with ExitStack() as stack:
            scratch_of(plan).mkdir(exist_ok=True)
            stack.callback(shutil.rmtree, scratch_of(plan), ignore_errors=True)
            stack.enter_context(passing_on_interruptions())
            stack.enter_context(unmasking_interruptions())
            stack.enter_context(pulsing(opened.work(run_id) / f"{plan.case.id}.pulse"))
            stack.enter_context(sharing_devices(f"{result.name}, run {run_id}", through_server=shared_server))
            stack.enter_context(case_opened(plan))
            for fuller in _stages(plan, result):
                result = fuller
    except Exception as error:  # Whatever went wrong, the case gets its row and the others go on.
        errors.append(Outcome.broken_off(error))
        folder.write_traceback(error)
    result = replace(_decided(plan, result, errors), duration_s=time.monotonic() - started)
    folder.write_result(result)
    if result.is_waived:
        return Completed(name="Waived", message=result.reason)
    if result.status == "passed":
        return Completed(message="Every gate passed.")
    return Failed(name="GateFailed" if result.status == "failed" else "Failed", message=result.reason)
