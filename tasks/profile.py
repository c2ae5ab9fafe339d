"""The profile stage has a task for each execution, since looking at one changes what another would measure."""

from goldrun.checks.baseline.validation import time_both
from goldrun.profiles.counters.counting import count_events
from goldrun.profiles.operators import profile_operators
from goldrun.profiles.speed import on_device, summarise
from goldrun.runtimes.context import context_of
from goldrun.runtimes.loop_context import loop_context_of
from goldrun.schemas.baselines import SpeedRatio
from goldrun.schemas.plans import Call, Deployment, Saved, Timed
from goldrun.schemas.profiles import Count, OperatorProfile
from goldrun.schemas.records import Build, RawDumps
from goldrun.store.results import CaseFolder, scratch_of
from goldrun.tasks._stage import at_site, stage


@stage("profile-timing", host_only=False)
def time_app(deployed: Deployment) -> Timed:
    trial = deployed.trial.read()
    assert trial.timing
    app, scratch = context_of(trial.plan).app, scratch_of(trial.plan)
    with at_site(deployed.lease) as site:
        timing, outputs = app.time(site, deployed.build, trial.inputs, trial.timing)
    device, capabilities = trial.plan.config.devices[trial.plan.case.device], app.capabilities
    emulated = timing.emulated or capabilities.emulated_timing
    emulated = emulated or device.is_emulated(uses_launcher=capabilities.uses_launcher)
    timing = on_device(timing, site.conditions, emulated=emulated)
    build = deployed.build.computed_in(timing.precision)
    return Timed(build, summarise(timing), Saved.of(timing, scratch), Saved.of(outputs, scratch))


@stage("profile-operators", host_only=False)
def time_operators(deployed: Deployment, timed: Timed) -> Saved[OperatorProfile] | None:
    trial = deployed.trial.read()
    context, exports = context_of(trial.plan), CaseFolder(trial.folder).profile
    with at_site(deployed.lease) as site:
        profile = profile_operators(context, site, trial.inputs, timed, deployed.hardware, exports)
    return Saved.of(profile, scratch_of(trial.plan)) if profile else None


@stage("profile-counters", host_only=False)
def count(deployed: Deployment, timed: Timed) -> tuple[Count, ...]:
    trial = deployed.trial.read()
    with at_site(deployed.lease) as site:
        return count_events(context_of(trial.plan), site, timed.build, trial.inputs, timed.timing.read())


@stage("profile-dumps", host_only=False)
def dump_tensors(deployed: Deployment, tapped: Build | None) -> Saved[RawDumps]:
    """A runtime without dumps of its own runs the `tapped` build, beside the one that ships."""
    trial = deployed.trial.read()
    assert trial.dump
    app, inputs = context_of(trial.plan).app, trial.inputs
    with at_site(deployed.lease) as site:
        place = site.deploy_beside("tapped", tapped.folder, tapped.inputs_folder or inputs.folder) if tapped else site
        return Saved.of(app.dump(place, tapped or deployed.build, inputs, trial.dump), scratch_of(trial.plan))


@stage("profile-turns", host_only=False)
def time_in_turns(deployed: Deployment) -> tuple[SpeedRatio, float]:
    trial = deployed.trial.read()
    assert trial.rival
    with at_site(deployed.lease) as site:
        builds = deployed.build, trial.rival.build
        return time_both(context_of(trial.rival.plan), site, *builds, trial.inputs, context_of(trial.plan))


@stage("profile-calls", host_only=False)
def capture_calls(deployed: Deployment) -> Saved[list[Call]]:
    trial = deployed.trial.read()
    app = loop_context_of(trial.plan).app
    with at_site(deployed.lease) as site:
        calls = app.capture(site, deployed.build, trial.inputs, trial.capture, trial.folder)
    return Saved.of(calls, scratch_of(trial.plan))
