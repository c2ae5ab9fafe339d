"""Asks PAPI on a device what it can count, and reads what its programs print."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from goldrun.schemas.errors import DeviceError, TransientError
from goldrun.schemas.interfaces import Site

PROGRAM = "goldrun_papi.py"
#: These presets count floating-point operations.
OPERATION_PRESETS = ("PAPI_FP_OPS", "PAPI_SP_OPS", "PAPI_DP_OPS")


@dataclass(frozen=True)
class PapiProbe:
    version: str | None = None
    #: The events of each group can be counted together, for a child process and all its threads.
    all_threads: list[list[str]] = field(default_factory=list)
    #: These groups can be counted only on the thread that calls PAPI.
    calling_thread: list[list[str]] = field(default_factory=list)
    problems: dict[str, str] = field(default_factory=dict)
    #: These operation presets did count, whether or not they were asked for.
    operation_presets: tuple[str, ...] = ()
    #: These say how this CPU's table makes up each preset.
    derivations: dict[str, str] = field(default_factory=dict)


def papi_name(event: str) -> str:
    """PAPI knows perf's generic events under a prefix."""
    return f"perf::{event.upper()}" if re.fullmatch(r"[a-z]+(-[a-z]+)*", event) else event


def papi_files(library: str | None, events: Sequence[str], **more: Sequence[str]) -> dict[str, bytes]:
    request = {"library": library, "events": list(dict.fromkeys(map(papi_name, events))), **more}
    return {PROGRAM: Path(__file__).with_name(PROGRAM).read_bytes(), "papi-request.json": json.dumps(request).encode()}


def derivation(description: str) -> str | None:
    """Returns a preset's formula, from what `papi_avail -e` prints."""
    natives = re.findall(r"Native Code\[\d+\]: \S+ \|(.*?)\|", description)
    postfix = re.search(r"Postfix Processing String: *\|(.*)\|", description)
    if not natives or not postfix or not postfix[1].strip("| "):
        return (" - " if "DERIVED_SUB" in description else " + ").join(natives) or None
    stack: list[tuple[str, bool]] = []
    try:
        for token in filter(None, postfix[1].split("|")):
            if token not in ("+", "-", "*", "/"):
                stack.append((natives[int(token[1:])] if token.startswith("N") else token, False))
                continue
            (right, right_is_sum), (left, left_is_sum) = stack.pop(), stack.pop()
            left = f"({left})" if left_is_sum and token in "*/" else left
            right = f"({right})" if right_is_sum and token != "+" else right
            stack.append((f"{left} {token} {right}", token in "+-"))
        return stack[0][0]
    except (IndexError, ValueError):
        return ", ".join(natives)


def why_disabled(components: str) -> str | None:
    """Reads why the CPU component is off from what `papi_component_avail` prints."""
    match = re.search(r"Name: +perf_event\s.*\n\s*\\-> Disabled: *(.*)", components)
    return match[1].strip() if match else None


def probe_papi(site: Site, library: str | None, events: Sequence[str], *, describes: bool = False) -> PapiProbe:
    presets = [event for event in events if event.startswith("PAPI_")] if describes else []
    files = papi_files(library, events, others=OPERATION_PRESETS, describe=presets)
    try:
        folder = site.execute("papi", lambda _: [site.python, "-B", PROGRAM], files=files, timed=False)
        found = json.loads((folder / "papi.json").read_bytes())
    except TransientError:
        raise
    except (DeviceError, FileNotFoundError):
        found = {"problem": f"it is called from Python, and {site.python!r} did not run on the device"}
    if problem := found.get("problem"):
        advice = "; install PAPI, or set the device's papi_library" if "not loaded" in problem else ""
        return PapiProbe(problems=dict.fromkeys(events, problem + advice))
    disabled = why_disabled(found["components"])
    problems = {event: found["problems"][papi_name(event)] for event in events}
    all_threads, calling_thread = (
        [[event for event in events if papi_name(event) in group] for group in found[scope]]
        for scope in ("all_threads", "calling_thread")
    )
    return PapiProbe(
        found["version"],
        all_threads,
        calling_thread,
        {
            event: f"its CPU component is off ({disabled})" if disabled else f'it fails with "{why}"'
            for event, why in problems.items()
            if why
        },
        tuple(preset for preset in OPERATION_PRESETS if not found["problems"][preset]),
        {name: formula for name, text in found["presets"].items() if (formula := derivation(text))},
    )
