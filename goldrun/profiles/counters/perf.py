"""Counts with the device's `perf stat`, which needs no Python there."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from goldrun.schemas.interfaces import Site

FILES = {"perf.sh": Path(__file__).with_suffix(".sh").read_bytes()}

_INTEL = "fp_arith_inst_retired"
#: perf can stand in for these presets, each as a weighted sum of its own events.
_PRESETS: dict[str, dict[str, int]] = {
    "PAPI_TOT_INS": {"instructions": 1},
    "PAPI_TOT_CYC": {"cycles": 1},
    "PAPI_REF_CYC": {"ref-cycles": 1},
    "PAPI_BR_INS": {"branches": 1},
    "PAPI_BR_MSP": {"branch-misses": 1},
    "PAPI_L1_LDM": {"L1-dcache-load-misses": 1},
    "PAPI_L1_ICM": {"L1-icache-load-misses": 1},
    "PAPI_FP_OPS": {"fp_ret_sse_avx_ops.all": 1},
    **{
        preset: {f"{_INTEL}.scalar_{kind}": 1} | {f"{_INTEL}.{n}b_packed_{kind}": n // bits for n in (128, 256, 512)}
        for preset, kind, bits in (("PAPI_SP_OPS", "single", 32), ("PAPI_DP_OPS", "double", 64))
    },
}
#: These happen in the kernel, so they read 0 where only the user's side is counted.
IN_THE_KERNEL = re.compile(r"(?i)context.switches|cpu.migrations|^(perf::)?(cs|migrations)\b")


@dataclass(frozen=True)
class Reading:
    #: A clock is in nanoseconds.
    value: float | None
    running_share: float = 1
    problem: str | None = None


@dataclass(frozen=True)
class PerfProbe:
    #: Each event that can be counted is a weighted sum of perf's own events.
    formulas: dict[str, dict[str, int]]
    problems: dict[str, str]
    #: This perf is new enough to be told when the inference loop begins.
    can_gate: bool


def _formula(event: str) -> dict[str, int]:
    if match := re.fullmatch(r"(?i)perf::(?:PERF_COUNT_[SH]W_)?([\w-]+)(:[uk]=1)*", event):
        return {match[1].lower().replace("_", "-").replace("l1-", "L1-").replace("llc-", "LLC-"): 1}
    return _PRESETS.get(event, {} if event.startswith("PAPI_") or "::" in event else {event: 1})


def _plain(event: str) -> str:
    """Drops the kind of core that perf adds to an event on a hybrid CPU. User mode is always written `:u`."""
    return re.sub(r"^cpu_(?:core|atom)/([^=]*?)/(:u)?$", r"\1\2", re.sub("/u$", "/:u", event))


def read_stat(text: str, separator: str = ";") -> dict[str, Reading]:
    rows: dict[str, dict[str, Reading]] = {}
    for cells in (line.split(separator) for line in text.splitlines() if not line.startswith("#")):
        if len(cells) < 5 or not cells[0]:
            continue
        value, unit, event = cells[:3]
        if value.startswith("<"):
            reading = Reading(None, 0, f"it is {value.strip('<>')} here")
        elif IN_THE_KERNEL.search(event) and event.endswith(":u"):
            reading = Reading(None, 0, "it happens in the kernel, which perf_event_paranoid hides from this user")
        else:
            reading = Reading(float(value) * (1e6 if unit == "msec" else 1), float(cells[4] or 100) / 100)
        rows.setdefault(_plain(event), {})[event] = reading

    def joined(parts: list[Reading]) -> Reading:
        """Adds up the kinds of core, each of which perf has scaled up as if it had run all the time."""
        share = sum(part.running_share for part in parts)
        if len(parts) == 1 or not share:
            return parts[0]
        return Reading(sum((part.value or 0) * part.running_share for part in parts) / min(share, 1), min(share, 1))

    return {event: joined([*parts.values()]) for event, parts in rows.items()}


def _probe_problem(folder: Path, number: int) -> str | None:
    log, table = folder / f"{number}.log", folder / f"{number}.csv"
    if not log.exists():
        return "it is not installed"
    if readings := read_stat(table.read_text(errors="replace") if table.exists() else ""):
        return next(iter(readings.values())).problem
    said = " ".join(log.read_text(errors="replace").split())
    if re.search("paranoid|[Pp]ermission|not permitted", said):
        return "it is not allowed to count. Lower kernel.perf_event_paranoid to 2, or give a container CAP_PERFMON"
    return "it has no such event" if re.search("event syntax error|parser error", said) else said[:160] or "it failed"


def probe_perf(site: Site, events: Sequence[str]) -> PerfProbe:
    formulas = {event: _formula(event) for event in events}
    names = list(dict.fromkeys(name for formula in formulas.values() for name in formula))
    folder = site.execute("perf", lambda _: ["sh", "perf.sh", "probe", *names], files=FILES, timed=False)
    tried = {name: _probe_problem(folder, number) for number, name in enumerate(names)}
    countable, problems = {}, {}
    for event, formula in formulas.items():
        # A CPU without AVX-512 has no event for it.
        needed = {
            name: weight for name, weight in formula.items() if not (tried[name] and "512b_" in name and name != event)
        }
        if problem := next(filter(None, map(tried.get, needed)), None if formula else "it has no such event"):
            problems[event] = problem
        else:
            countable[event] = needed
    return PerfProbe(countable, problems, (folder / "can-gate").exists())


def perf_prefix(formulas: Mapping[str, Mapping[str, int]]) -> list[str]:
    return ["sh", "perf.sh", "count", " ".join(dict.fromkeys(name for each in formulas.values() for name in each))]


def read_perf(folder: Path, formulas: Mapping[str, Mapping[str, int]]) -> dict[str, Reading]:
    found, readings = read_stat((folder / "perf.csv").read_text(errors="replace")), {}
    # perf adds `:u` for a user without privileges.
    found = {name.removesuffix(":u"): reading for name, reading in found.items()} | found
    for event, formula in formulas.items():
        parts = [
            (found.get(_plain(name), Reading(None, 0, "it gave no count")), each) for name, each in formula.items()
        ]
        total = Reading(
            sum((part.value or 0) * weight for part, weight in parts), min(p.running_share for p, _ in parts)
        )
        readings[event] = next((part for part, _ in parts if part.value is None), total)
    return readings
