"""Chooses what counts each event, by trying each tool on the device."""

from collections.abc import Sequence
from dataclasses import dataclass

from goldrun.profiles.counters.papi import OPERATION_PRESETS, PapiProbe, probe_papi
from goldrun.profiles.counters.perf import IN_THE_KERNEL, PerfProbe, probe_perf
from goldrun.schemas.config.root import CounterTool
from goldrun.schemas.interfaces import Site


@dataclass(frozen=True)
class Plan:
    """Says how each event is counted. An event is in exactly one of the first four fields."""

    #: PAPI counts these groups on all threads, in one execution for each group.
    all_threads: list[list[str]]
    #: perf counts these, each as a weighted sum of its own events.
    formulas: dict[str, dict[str, int]]
    #: PAPI counts these groups from inside the app.
    calling_thread: list[list[str]]
    problems: dict[str, str]
    perf_can_gate: bool
    derivations: dict[str, str]


def _among(groups: list[list[str]], wanted: Sequence[str]) -> list[list[str]]:
    return list(filter(None, ([event for event in group if event in wanted] for group in groups)))


def _why_not(event: str, papi: PapiProbe | None, perf: PerfProbe | None) -> str:
    reasons = []
    if papi:
        otherwise = "it cannot follow a child process on this device"
        if IN_THE_KERNEL.search(event):
            otherwise = "it happens in the kernel, so it needs privileges and the suffix :u=1:k=1"
        reasons.append(f"Through PAPI, {papi.problems.get(event, otherwise)}.")
    if perf:
        reasons.append(f"Through perf, {perf.problems[event]}.")
    if papi and papi.version and event in OPERATION_PRESETS:
        others = [preset for preset in papi.operation_presets if preset != event]
        if others and event in papi.problems:
            reasons.append(f"{event} does not exist on this CPU, but these do: {', '.join(others)}.")
        elif not papi.operation_presets:
            reasons.append("No preset for floating-point operations counts here, as in most virtual machines.")
    return " ".join(["It cannot be counted.", *reasons])


def plan_counting(
    site: Site, events: Sequence[str], tool: CounterTool, library: str | None, *, in_app: bool, describes: bool = False
) -> Plan:
    """Prefers PAPI where it can follow a child, then perf, then PAPI on the calling thread if it can run `in_app`."""
    papi = probe_papi(site, library, events, describes=describes) if tool != "perf" else None
    for_papi = [event for event in events if not IN_THE_KERNEL.search(event) or ":k=1" in event.lower()]
    all_threads = _among(papi.all_threads, for_papi) if papi else []
    left = [event for event in events if not any(event in group for group in all_threads)]
    perf = probe_perf(site, left) if left and tool != "papi" else None
    formulas = perf.formulas if perf else {}
    left = [event for event in left if event not in formulas]
    calling_thread = _among(papi.calling_thread, [each for each in left if each in for_papi]) if papi and in_app else []
    left = [event for event in left if not any(event in group for group in calling_thread)]
    return Plan(
        all_threads,
        formulas,
        calling_thread,
        {event: _why_not(event, papi, perf) for event in left},
        bool(perf and perf.can_gate),
        papi.derivations if papi else {},
    )
