"""The profile stage as Prefect tasks, one for each execution."""

from pathlib import Path

from goldrun.devices.site import DeviceSite
from goldrun.profiles.counters.counting import count_events
from goldrun.profiles.dumps import dump_batch
from goldrun.profiles.operators import profile_case
from goldrun.profiles.speed import on_device
from goldrun.runtimes.context import CaseContext
from goldrun.schemas.interfaces import Site
from goldrun.schemas.profiles import Count, OperatorProfile
from goldrun.schemas.records import Batch, Build, CaseResult, InputSet, RawDumps, Timing
from goldrun.tasks.stage import stage


@stage("profile-timing", on_device=True)
def time_app(context: CaseContext, site: DeviceSite, build: Build, inputs: InputSet) -> tuple[Timing, RawDumps]:
    timing, outputs = context.app.time(site, build, inputs, context.config.profile)
    emulated = context.config.devices[context.case.device].is_emulated(
        uses_launcher=context.config.app.kind == "native"
    )
    return on_device(timing, site.conditions, emulated=emulated), outputs


@stage("profile-operators", on_device=True)
def time_operators(context: CaseContext, site: DeviceSite, result: CaseResult, exports: Path) -> OperatorProfile | None:
    return profile_case(context, site, result, exports)


@stage("profile-counters", on_device=True)
def count(context: CaseContext, site: Site, build: Build, inputs: InputSet, timing: Timing) -> tuple[Count, ...]:
    return count_events(context, site, build, inputs, timing)


@stage("profile-dumps", on_device=True)
def dump_tensors(context: CaseContext, site: Site, build: Build, inputs: InputSet) -> RawDumps:
    return dump_batch(context, site, build, inputs, Batch(inputs.first(context.config.profile.dump_samples)))
