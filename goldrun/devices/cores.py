"""Finds the big cores of a processor that has several kinds."""

import re

#: This script takes the root of sysfs. A core that is switched off shows neither file.
CORES_SCRIPT = """
cd "$1/devices/system/cpu" && grep -H . cpu[0-9]*/cpu_capacity cpu[0-9]*/cpufreq/cpuinfo_max_freq 2>/dev/null
"""


def big_cores(output: str) -> list[int]:
    """Returns all cores but those of the slowest kind, or all where they are alike.

    The scheduler's own rating comes before the highest clock, which a small core may share with a big one.
    """
    for file in ("cpu_capacity", "cpufreq/cpuinfo_max_freq"):
        if speeds := {int(core): int(speed) for core, speed in re.findall(rf"cpu(\d+)/{file}:(\d+)", output)}:
            return sorted([core for core, speed in speeds.items() if speed > min(speeds.values())] or speeds)
    return []
