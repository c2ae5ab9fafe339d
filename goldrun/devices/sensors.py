"""Reads a device's temperatures and clocks, and tells whether it throttled."""

import re
from dataclasses import dataclass

from goldrun.devices.android import ANDROID_SCRIPT, PhoneReading
from goldrun.schemas.config.devices import THERMAL_STATUSES
from goldrun.schemas.records import Conditions

#: This script takes the root of sysfs, and prints a `path:value` line for each file that exists.
SENSORS_SCRIPT = f"""{ANDROID_SCRIPT}
cd "$1" 2>/dev/null && grep -H . class/thermal/thermal_zone*/temp class/thermal/cooling_device*/type \
class/thermal/cooling_device*/cur_state devices/system/cpu/cpu[0-9]*/cpufreq/scaling_cur_freq \
devices/system/cpu/cpu[0-9]*/cpufreq/scaling_max_freq devices/system/cpu/cpu[0-9]*/thermal_throttle/*_count 2>/dev/null
nvidia-smi --format=csv,noheader --query-gpu=temperature.gpu,clocks_throttle_reasons.hw_slowdown,\
clocks_throttle_reasons.sw_thermal_slowdown 2>/dev/null | sed "s/^/nvidia:/"
"""

#: These cooling devices work by slowing the chip, unlike fans.
_SLOWING = re.compile("processor|cpufreq|devfreq|powerclamp|balanced|throttl", re.IGNORECASE)


@dataclass(frozen=True)
class Reading:
    temperature_c: float | None
    clock_mhz: float | None
    #: This holds each core's highest allowed clock.
    caps: dict[str, int]
    #: This counts how often the processor has throttled since boot.
    events: int | None
    #: Something is slowing the chip now.
    slowed: bool | None
    phone: PhoneReading

    @classmethod
    def of(cls, output: str) -> "Reading":
        files = dict(line.strip().split(":", 1) for line in output.splitlines() if ":" in line)
        gpus = re.findall(r"^nvidia:(\d+), (.*Active.*)", output, re.MULTILINE)

        def numbers(ending: str) -> dict[str, int]:
            return {
                path: int(text)
                for path, text in files.items()
                if path.endswith(ending) and re.fullmatch(r"-?\d+", text)
            }

        # A sensor that is switched off reads far outside anything real.
        temperatures = [value / 1000 for value in numbers("/temp").values() if -50_000 < value < 200_000]
        states = numbers("/cur_state").items()
        slowing = [
            state > 0 for path, state in states if _SLOWING.search(files.get(path.replace("cur_state", "type"), ""))
        ]
        slowing += ["Active" in reasons.replace("Not Active", "") for _, reasons in gpus]
        counts, phone = numbers("_count"), PhoneReading.of(output)
        slowing += [phone.thermal_status != "none"] if phone.thermal_status else []
        hottest = max([*temperatures, *(float(degrees) for degrees, _ in gpus)], default=None)
        return cls(
            # A phone's thermal zones also hold voltages and fixed thresholds.
            hottest if phone.temperature_c is None else phone.temperature_c,
            max((khz / 1000 for khz in numbers("cur_freq").values()), default=None),
            numbers("max_freq"),
            sum(counts.values()) if counts else None,
            any(slowing) if slowing else None,
            phone,
        )


def conditions_between(before: Reading, after: Reading) -> Conditions:
    """Tells whether the device throttled. A lower clock alone is no sign, since an idle processor slows down too."""
    signs = [before.slowed, after.slowed]
    signs += [after.caps[core] < cap for core, cap in before.caps.items() if core in after.caps]
    if before.events is not None and after.events is not None:
        signs.append(after.events > before.events)
    throttled = None if all(sign is None for sign in signs) else any(signs)
    statuses = [each.phone.thermal_status for each in (before, after) if each.phone.thermal_status]
    return Conditions(
        *(before.temperature_c, after.temperature_c, before.clock_mhz, after.clock_mhz, throttled),
        battery_percent=before.phone.battery_percent,
        charging=before.phone.is_charging,
        thermal_status=max(statuses, key=THERMAL_STATUSES.index, default=None),
    )
