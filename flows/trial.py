"""A trial is the unit of work: one build, on one device, under one lease."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

from prefect import flow

from goldrun.devices.kinds import leasing, site_of
from goldrun.flows.interruptions import unmasking_interruptions
from goldrun.models.recipe import recipe_of
from goldrun.runtimes.context import context_of
from goldrun.runtimes.refusals import TappedBuildError, refused_taps
from goldrun.schemas.errors import ExecutionError, GoldrunError, exit_code_of, explain
from goldrun.schemas.plans import CasePlan, Evidence, Lease, Measured, Saved, Trial
from goldrun.schemas.records import Batch, Build, Verdict
from goldrun.store.results import folder_of, scratch_of
from goldrun.tasks._stage import retrying
from goldrun.tasks.build import build_tapped
from goldrun.tasks.compare import compare
from goldrun.tasks.convert import convert
from goldrun.tasks.deploy import deploy
from goldrun.tasks.profile import capture_calls, count, dump_tensors, time_app, time_in_turns, time_operators

OWN_TRIAL = "measure"
_NARROWING = "narrow-taps"
_DUMPING_FAILS = (
    "This is the tapped build, which has extra outputs for the dumps. To check only the build that ships, set "
    "profile.dump_samples to 0."
)


class TrialError(GoldrunError):
    """A trial broke off. It keeps what was measured until then."""

    def __init__(self, cause: Exception, measured: Measured) -> None:
        super().__init__(explain(cause))
        self.exit_code, self.log, self.measured = exit_code_of(cause), getattr(cause, "log", None), measured


@flow(name="goldrun-trial", flow_run_name="{purpose}", persist_result=False, validate_parameters=False)
def trial_flow(purpose: str, saved: Saved[Trial], build: Build, held: Lease | None, tapped: Build | None) -> Measured:
    """It takes a lease of its own, unless a loop of trials has `held` one."""
    trial, found, dumps, notes = saved.read(), Measured(build), None, list[str]()
    try:
        with unmasking_interruptions():
            with nullcontext(held) if held else lease_for(trial.plan, purpose) as lease:
                notes = site_of(lease).board.notes
                deployed = retrying(deploy, lease)(saved, build, lease)
                found = replace(found, hardware=deployed.hardware)
                if trial.timing:
                    timed = retrying(time_app, lease)(deployed)
                    found = replace(found, build=timed.build, timed=timed)
                    if trial.operators:
                        found = replace(found, operators=retrying(time_operators, lease)(deployed, timed))
                    if trial.counters:
                        found = replace(found, counts=retrying(count, lease)(deployed, timed))
                if trial.dump:
                    dumps = retrying(dump_tensors, lease)(deployed, tapped)
                if trial.capture:
                    found = replace(found, calls=tuple(retrying(capture_calls, lease)(deployed).read()))
                if trial.rival:
                    found = replace(found, turns=retrying(time_in_turns, lease)(deployed))
            folder = convert(saved, found.timed, dumps, wait_for=[found.operators, found.counts, found.turns])
    except Exception as error:
        raise TrialError(error, replace(found, device_notes=tuple(notes))) from error
    return replace(found, folder=folder, device_notes=tuple(notes))


@contextmanager
def lease_for(plan: CasePlan, purpose: str) -> Iterator[Lease]:
    """What the device prints goes to the case's logs, and for any trial but the case's own to a folder in those."""
    logs = folder_of(plan).logs
    with leasing(plan.case, scratch_of(plan), logs if purpose == OWN_TRIAL else logs / purpose) as lease:
        yield lease


def _tapped(purpose: str, trial: Trial, left_out: dict[str, str]) -> Build:
    assert trial.dump
    plan, scratch = trial.plan, scratch_of(trial.plan)
    # The case's own tapped build is worth caching. Each further trial has other taps.
    own = plan if purpose == OWN_TRIAL else replace(plan, build_cache=plan.build_cache or trial.folder / "cache")
    return build_tapped(own, trial.inputs, Saved.of(trial.dump, scratch), Saved.of(left_out, scratch))


def _failing_taps(trial: Trial, build: Build, tapped: Build, held: Lease | None) -> dict[str, str]:
    """Finds the taps on which the device fails, with a trial for each set. There are none if it fails without any."""
    plan, own = trial.plan, recipe_of(build).outputs
    taps = [name for name in recipe_of(tapped).points if name not in own]
    with nullcontext(held) if held else lease_for(plan, _NARROWING) as lease:

        def dump(kept: list[str]) -> None:
            with trial_folder(plan) as folder:
                each = Trial(plan, trial.inputs, folder, dump=trial.dump)
                fewer = _tapped(_NARROWING, each, tapped.untapped | dict.fromkeys(set(taps).difference(kept), ""))
                try:
                    trial_flow(_NARROWING, Saved.of(each, scratch_of(plan)), build, lease, fewer)
                except TrialError as error:
                    raise error.__cause__ or error from None

        try:
            dump([])
        except TappedBuildError:
            return {}
        return refused_taps(taps, dump)


def run_trial(purpose: str, trial: Trial, build: Build, held: Lease | None = None) -> Measured:
    """Runs a trial as a subflow. If its dumps need a build of their own, that is made first.

    If that build fails on the device, the trial is run again without the taps that are to blame.
    """
    saved = Saved.of(trial, scratch_of(trial.plan))
    if not (trial.dump and (app := context_of(trial.plan).app).dumps_from_another_build):
        return trial_flow(purpose, saved, build, held, None)
    tapped = _tapped(purpose, trial, app.failing_taps)
    try:
        return trial_flow(purpose, saved, build, held, tapped)
    except TrialError as error:
        if not isinstance(error.__cause__, TappedBuildError):
            raise
        try:
            failing = _failing_taps(trial, build, tapped, held)
        except GoldrunError as other:
            raise TrialError(other, error.measured) from other
        if not failing:
            raise TrialError(ExecutionError(f"{error}\n{_DUMPING_FAILS}"), error.measured) from error.__cause__
    app.failing_taps |= failing
    return trial_flow(purpose, saved, build, held, _tapped(purpose, trial, tapped.untapped | failing))


@contextmanager
def trial_folder(plan: CasePlan) -> Iterator[Path]:
    """Yields a folder for a trial whose files are not kept."""
    with tempfile.TemporaryDirectory(dir=scratch_of(plan)) as name:
        yield Path(name)


@contextmanager
def dumping_trial(purpose: str, evidence: Evidence, batch: Batch, lease: Lease) -> Iterator[Measured]:
    """Runs a trial that only dumps. Its files are deleted on leaving."""
    with trial_folder(evidence.plan) as folder:
        yield run_trial(purpose, Trial(evidence.plan, evidence.inputs, folder, dump=batch), evidence.build, lease)


def judged_trial(purpose: str, evidence: Evidence, trial: Trial) -> tuple[Verdict, Measured]:
    """Runs a trial of the evidence's build, and holds it against the goldens."""
    measured = run_trial(purpose, trial, evidence.build)
    return compare(replace(evidence, build=measured.build), measured), measured
