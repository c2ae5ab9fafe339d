"""Shows which events a device can count, and how."""

from collections.abc import Iterator, Sequence

from goldrun.devices.findings import Finding
from goldrun.profiles.counters.papi import OPERATION_PRESETS
from goldrun.profiles.counters.plan import Plan, plan_counting
from goldrun.schemas.config.cases import Case
from goldrun.schemas.errors import DeviceError
from goldrun.schemas.interfaces import Site

#: These events are tried if the config names none.
_USUAL_EVENTS = (*OPERATION_PRESETS, "PAPI_TOT_INS", "PAPI_TOT_CYC", "task-clock", "page-faults")


def _counting_method(event: str, plan: Plan) -> str:
    if event in plan.formulas:
        terms = (f"{name} * {weight}" if weight > 1 else name for name, weight in plan.formulas[event].items())
        return f"perf counts it on all threads, as {' + '.join(terms)}"
    everywhere = any(event in group for group in plan.all_threads)
    found = (
        plan.problems.get(event) or f"PAPI counts it on {'all threads' if everywhere else 'the calling thread only'}"
    )
    return found + (f"\nPAPI derives it as {plan.derivations[event]}" if event in plan.derivations else "")


def examine_counters(site: Site, cases: Sequence[Case], *, in_app: bool) -> Iterator[Finding]:
    """Tests the events by counting them, because a listing in `papi_avail` proves nothing."""
    name, config = cases[0].device, cases[0].config
    asked = list(dict.fromkeys(event for case in cases for event in case.config.profile.counters))
    tool, library = config.profile.counter_tool, config.devices[name].papi_library
    try:
        plan = plan_counting(site, asked or _USUAL_EVENTS, tool, library, in_app=in_app, describes=bool(asked))
    except DeviceError as error:
        yield Finding(f"{name}: counters", "failed" if asked else "not needed", str(error))
        return
    for event in asked:
        yield Finding(
            f"{name}: {event}", "failed" if event in plan.problems else "passed", _counting_method(event, plan)
        )
    if not asked:
        countable = [event for event in _USUAL_EVENTS if event not in plan.problems]
        found = f"Of {len(_USUAL_EVENTS)} usual events, these count: {', '.join(countable)}."
        yield Finding(
            f"{name}: counters", "not needed", found if countable else f"task-clock: {plan.problems['task-clock']}"
        )
