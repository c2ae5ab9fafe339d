"""Reads what Android's own services say of a phone's battery and heat. Most phones hide those parts of sysfs."""

import re
from dataclasses import dataclass

from goldrun.schemas.config.devices import THERMAL_STATUSES, ThermalStatus

#: This script prints nothing on another system.
ANDROID_SCRIPT = """
command -v dumpsys >/dev/null && { dumpsys battery; dumpsys thermalservice; } 2>/dev/null | sed "s/^/android:/"
"""
#: The thermal service lists a battery's voltage, current and charge as if they were temperatures, under these types.
_NO_TEMPERATURES = ("6", "7", "8")


@dataclass(frozen=True)
class PhoneReading:
    battery_percent: float | None = None
    is_charging: bool | None = None
    thermal_status: ThermalStatus | None = None
    temperature_c: float | None = None

    @classmethod
    def of(cls, output: str) -> "PhoneReading":
        text = "\n".join(re.findall(r"^android:(.*)", output, re.MULTILINE))

        def number(name: str) -> int | None:
            found = re.search(rf"^\s*{name}: (-?\d+)\s*$", text, re.MULTILINE)
            return int(found[1]) if found else None

        # The section before this one has cached values, which may be hours old.
        current = re.search(r"Current temperatures from HAL:\n((?:\s+Temperature\{.*\n?)*)", text)
        sensors = re.findall(r"mValue=(-?[\d.]+), mType=(-?\d+)", current[1] if current else "")
        degrees = [float(value) for value, kind in sensors if kind not in _NO_TEMPERATURES and float(value) < 200]
        level, scale, tenths = number("level"), number("scale"), number("temperature")
        status, chargers = number("Thermal Status"), re.findall(r" powered: (true|false)", text)
        return cls(
            100 * level / scale if level is not None and scale else None,
            "true" in chargers if chargers else None,
            None if status is None else THERMAL_STATUSES[min(max(status, 0), len(THERMAL_STATUSES) - 1)],
            max(degrees, default=tenths / 10 if tenths else None),
        )
