"""The execution that times operators, and all that turns its result into an explanation."""

from dataclasses import replace
from pathlib import Path

from goldrun.devices.site import DeviceSite
from goldrun.profiles.estimates import estimate_work
from goldrun.profiles.files import write_exports
from goldrun.profiles.peaks import find_peaks
from goldrun.runtimes.context import CaseContext
from goldrun.runtimes.recording import recording_of
from goldrun.schemas.plans import Timed
from goldrun.schemas.profiles import PS_PER_S, OperatorProfile
from goldrun.schemas.records import InputSet
from goldrun.system.locks import host_work

_SLOWED = "Under the profiler an inference took over twice as long, so utilisation reads low and idle time high."
_BEATEN = (
    "The model ran faster than the device's peak. Correct the device's `peaks`, or delete ~/.cache/goldrun/peaks to "
    "have it calibrated again."
)


def doubts(profile: OperatorProfile, latency_ms: float) -> list[str]:
    """Lists the reasons not to believe a profile."""
    flops, peak = sum(each.flops or 0 for each in profile.operators), profile.peaks.flops_per_s
    is_beaten = peak is not None and flops > peak * profile.total_ps / PS_PER_S > 0
    found = {_SLOWED: profile.total_ps / 1e9 > 2 * latency_ms, _BEATEN: is_beaten}
    return [doubt for doubt, applies in found.items() if applies]


def profile_operators(
    context: CaseContext, site: DeviceSite, inputs: InputSet, timed: Timed, hardware: dict[str, str], exports: Path
) -> OperatorProfile | None:
    """Times each operator of a build that has been timed as a whole, and writes the profile's files."""
    build, speed = timed.build, timed.speed
    profile = context.app.profile_operators(site, build, inputs, context.config.profile)
    if profile is None:
        return None
    with host_work():
        profile = estimate_work(context, build, inputs, profile)
    if any(each.flops or each.bytes_accessed for each in profile.operators):
        profile = replace(profile, peaks=find_peaks(context, site, build, hardware | timed.timing.read().runtime))
    notes = (*profile.notes, *filter(None, [profile.peaks.note]), *doubts(profile, speed.latency_p50_ms))
    profile = replace(profile, notes=notes, peaks=replace(profile.peaks, note=None))
    with host_work():
        write_exports(recording_of(profile), exports)
    return replace(profile, timeline=())
