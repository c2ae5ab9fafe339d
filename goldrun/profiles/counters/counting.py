"""Counts a case's events, by repeating its app's timed execution under a counter."""

import json
import math
import re
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Literal

from goldrun.devices.wrapped import WrappedSite
from goldrun.profiles.counters import perf
from goldrun.profiles.counters.meaning import Expectation, counts_operations, explained
from goldrun.profiles.counters.papi import PROGRAM, papi_files, papi_name
from goldrun.profiles.counters.plan import Plan, plan_counting
from goldrun.profiles.estimates import workload_of
from goldrun.profiles.peaks import arithmetic_of
from goldrun.runtimes.context import CaseContext
from goldrun.schemas.errors import DeviceError, TransientError
from goldrun.schemas.graphs import UnknownWork
from goldrun.schemas.interfaces import Site
from goldrun.schemas.profiles import Count
from goldrun.schemas.records import Build, InputSet, Timing
from goldrun.system.locks import host_work

#: A loop lasts at least this long, so that starting and stopping the counter does not show.
_SHORTEST_MS = 200
_MOST_RUNS = 20_000
_SUBTRACTED = "It is the difference between a long and a short run of the whole app, so it is less exact."
_WHOLE_PROCESS = "It includes the app's start-up, and the four small programs that time each run. Use goldrun.h."


@dataclass(frozen=True)
class _Counter:
    """One tool, set up for some events."""

    source: Literal["papi", "perf"]
    events: Sequence[str]
    #: This goes before the app's command.
    prefix: Sequence[str]
    files: Mapping[str, bytes]
    #: It reads the counts of a whole execution, from its folder.
    read: Callable[[Path], list[Count]]
    can_gate: bool = True


def _counters(plan: Plan, python: str, library: str | None) -> Iterator[_Counter]:
    def by_papi(events: list[str], prefix: list[str]) -> _Counter:
        def read(folder: Path) -> list[Count]:
            found = json.loads((folder / "papi.json").read_bytes())
            common = Count(
                "", None, "papi", None, "all threads" if prefix else "calling thread", found.get("thread_share")
            )
            return [replace(common, event=event, value=found["values"][papi_name(event)]) for event in events]

        return _Counter("papi", events, prefix, papi_files(library, events), read)

    def read_perf(folder: Path) -> list[Count]:
        return [
            Count(event, each.value, "perf", scope="all threads", running_share=each.running_share)
            if each.value is not None
            else Count(event, source="perf", note=f"perf started it, but {each.problem}.")
            for event, each in perf.read_perf(folder, plan.formulas).items()
        ]

    yield from (by_papi(group, [python, "-B", PROGRAM]) for group in plan.all_threads)
    if plan.formulas:
        yield _Counter(
            "perf", [*plan.formulas], perf.perf_prefix(plan.formulas), perf.FILES, read_perf, plan.perf_can_gate
        )
    yield from (by_papi(group, []) for group in plan.calling_thread)


def _for_one_inference(
    counter: _Counter, execute: Callable[[_Counter, int, bool], Path], runs: int, *, whole_process: bool
) -> list[Count]:
    if not whole_process and counter.can_gate and ((folder := execute(counter, runs, True)) / "gated").exists():
        return [each if each.value is None else replace(each, value=each.value / runs) for each in counter.read(folder)]
    short, long = (counter.read(execute(counter, count, False)) for count in (1, runs + 1))
    note = f"{_SUBTRACTED} {_WHOLE_PROCESS}" if whole_process else _SUBTRACTED
    return [
        replace(after, value=max(after.value - before.value, 0) / runs, note=note)
        if before.value is not None and after.value is not None
        else (before if before.value is None else after)
        for before, after in zip(short, long, strict=True)
    ]


def _expectation(context: CaseContext, build: Build, inputs: InputSet) -> Expectation:
    flops, is_partial = None, False
    if any(map(counts_operations, context.config.profile.counters)):
        with suppress(UnknownWork), host_work():
            workload = workload_of(context, inputs)
            flops, is_partial = workload.flops, any(node.flops is None for node in workload.nodes)
    return Expectation(flops or None, arithmetic_of(build), context.app.capabilities.accelerator, is_partial)


def count_events(context: CaseContext, site: Site, build: Build, inputs: InputSet, timing: Timing) -> tuple[Count, ...]:
    """An event that cannot be counted is null with the reason, and fails nothing."""
    profile, library = context.config.profile, context.config.devices[context.case.device].papi_library
    in_app = context.app.capabilities.counts_in_process
    plan = plan_counting(site, profile.counters, profile.counter_tool, library, in_app=in_app)
    enough = math.ceil(_SHORTEST_MS / max(statistics.median(timing.latency_ms), _SHORTEST_MS / _MOST_RUNS))
    first_sample = replace(inputs, sample_names=inputs.sample_names[:1])

    def execute(counter: _Counter, runs: int, gated: bool) -> Path:
        def prefix(folder: PurePosixPath) -> list[str]:
            gate = ["env", f"GOLDRUN_GATE={folder}", f"GOLDRUN_GATE_WARMUP={profile.warmup}"]
            return [*(gate if gated else ()), *counter.prefix]

        counted = WrappedSite(site, prefix, counter.files, name="counters")
        context.app.time(counted, build, first_sample, profile.model_copy(update={"runs": runs}))
        if len(counted.folders) != 1:
            raise DeviceError("The app is not timed in one execution.")
        return counted.folders[0]

    counts = {event: Count(event, note=why) for event, why in plan.problems.items()}
    for counter in _counters(plan, site.python, library):
        try:
            found = _for_one_inference(counter, execute, max(profile.runs, enough), whole_process=timing.whole_process)
        except TransientError:
            raise
        except (DeviceError, FileNotFoundError) as error:
            found = [Count(event, source=counter.source, note=" ".join(str(error).split())) for event in counter.events]
        counts |= {each.event: each for each in found}
    expectation = _expectation(context, build, inputs)
    clocks = {
        event: "ns" for event in counts if re.search(r"(?i)(task|cpu)[-_]clock|^(duration|user|system)_time", event)
    }
    return tuple(explained(replace(counts[event], unit=clocks.get(event)), expectation) for event in profile.counters)
