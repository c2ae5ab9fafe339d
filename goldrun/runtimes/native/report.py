"""Reads what goldrun.h and driver.sh wrote down about an execution."""

from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path

from goldrun.schemas.errors import DeviceError
from goldrun.schemas.profiles import OperatorProfile, OperatorTime
from goldrun.schemas.records import Timing

_WHOLE_PROCESS_NOTE = (
    "The app does not time itself with goldrun.h, so each latency is a whole process's, with its start-up and files."
)
_COARSE_CLOCK_NOTE = "The device's shell has only a 10 ms clock, so every latency is the mean of them all."


@dataclass
class _Report:
    latency_ms: list[float] = field(default_factory=list)
    peak_memory_mb: float | None = None
    #: Each region has its name after those of the regions around it, its count, and its own time in nanoseconds.
    regions: list[tuple[str, int, int]] = field(default_factory=list)
    #: These are the operations and bytes that some regions declared.
    work: dict[str, tuple[int, int]] = field(default_factory=dict)


def _read(path: Path) -> _Report:
    report = _Report()
    lines = path.read_text(errors="replace").splitlines() if path.exists() else ["end"]
    try:
        for kind, *words in (line.split(" ", 4) for line in lines[: lines.index("end")]):
            if kind == "iteration":
                report.latency_ms.append(int(words[0]) / 1e6)
            elif kind == "peak_kb":
                report.peak_memory_mb = int(words[0]) / 1024
            elif kind == "region":
                outer = f"{report.regions[int(words[0]) - 1][0]}/" if int(words[0]) else ""
                report.regions.append((outer + words[3], int(words[1]), int(words[2])))
            elif kind == "work":
                report.work[report.regions[-1][0]] = int(words[0]), int(words[1])
    except (ValueError, IndexError) as error:
        raise DeviceError("The app's timings are cut short or damaged. Is the device's disk full?") from error
    return report


def _process_times(path: Path) -> tuple[list[float], tuple[str, ...]]:
    stamps = [line.split() for line in path.read_text().splitlines()] if path.exists() else []
    if not stamps:
        raise DeviceError("The device's shell has no clock to time the app with. Time it with goldrun.h.")
    is_coarse = stamps[0][0] == "coarse"
    times_ms = [Decimal(value) * Decimal("1e3" if is_coarse else "1e-6") for _, value in stamps]
    spans_ms = [float(end - start) for start, end in zip(times_ms[::2], times_ms[1::2], strict=True)]
    if is_coarse:
        return [max(sum(spans_ms), 10) / len(spans_ms)] * len(spans_ms), (_WHOLE_PROCESS_NOTE, _COARSE_CLOCK_NOTE)
    return spans_ms, (_WHOLE_PROCESS_NOTE,)


def read_timing(folder: Path, warmup: int, runtime: dict[str, str]) -> Timing:
    report = _read(folder / "report")
    latency_ms, notes = (report.latency_ms, ()) if report.latency_ms else _process_times(folder / "clock")
    warmup = min(warmup, len(latency_ms) - 1)
    return Timing(
        tuple(latency_ms[:warmup]),
        tuple(latency_ms[warmup:]),
        peak_memory_mb=report.peak_memory_mb,
        runtime=runtime,
        notes=notes,
        whole_process=not report.latency_ms,
    )


def read_regions(folder: Path, warmup: int) -> OperatorProfile | None:
    """A region's time leaves out that of the regions inside it."""
    report = _read(folder / "report")
    measured_ms = report.latency_ms[warmup:]
    runs = len(measured_ms) or 1

    def operator(name: str, count: int, own_ns: int) -> OperatorTime:
        flops, moved = (amount / runs for amount in report.work[name]) if name in report.work else (None, None)
        category = name.partition("/")[0]
        return OperatorTime(name, category, own_ns * 1e3 / runs, count / runs, flops=flops, bytes_accessed=moved)

    operators = tuple(operator(*region) for region in report.regions if region[1])
    return OperatorProfile(sum(measured_ms) * 1e9 / runs, operators) if operators else None
