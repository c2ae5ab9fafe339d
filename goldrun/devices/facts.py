"""What a report records about a device, as its shell tells it."""

import re

#: This script starts few programs, as it runs for every case.
FACTS_SCRIPT = r"""
{
echo "uname=$(uname -snrm)"
grep -hE "^(PRETTY_NAME|model name|Hardware|CPU part|processor|MemTotal|Version)[[:space:]]*[:=]" \
    /etc/os-release /proc/cpuinfo /proc/meminfo /usr/local/Ascend/driver/version.info
command -v getprop >/dev/null && {
    echo "android=$(getprop ro.build.version.release)"
    echo "android_build=$(getprop ro.build.fingerprint)"
    echo "phone=$(getprop ro.product.manufacturer) $(getprop ro.product.model)"
    echo "chip=$(getprop ro.soc.model)"
    echo "platform=$(getprop ro.board.platform)"
}
command -v nvidia-smi >/dev/null &&
    echo "gpu=$(nvidia-smi --query-gpu=name --format=csv,noheader -i 0 | grep -v " fail")"
[ -e /proc/device-tree/model ] && echo "board=$(tr -d "\000" </proc/device-tree/model)"
read -r line </sys/module/nvidia/version && echo "nvidia_driver=$line"
read -r line </etc/nv_tegra_release && echo "jetson_release=$line"
} 2>/dev/null
"""

#: Each fact is the first of these lines that the device has.
_LINES = {
    "distribution": ("PRETTY_NAME",),
    "cpu": ("model name", "Hardware", "CPU part"),
    "memory": ("MemTotal",),
    "chip": ("chip", "platform"),
    **{
        name: (name,)
        for name in ("phone", "android", "android_build", "board", "gpu", "nvidia_driver", "jetson_release")
    },
    "ascend_driver": ("Version",),
}


def read_facts(output: str) -> dict[str, str]:
    pairs = re.findall(r'^([\w ]*\w)[ \t]*[:=][ \t]*"?(.*?)"?[ \t]*$', output, re.MULTILINE)
    first = {name: value for name, value in reversed(pairs) if value}
    system, host, release, architecture, *_ = [*str(first.get("uname", "")).split(), *[""] * 4]
    cores = sum(name == "processor" for name, _ in pairs)
    facts = {"host": host, "os": f"{system} {release}".strip(), "architecture": architecture, "cores": str(cores or "")}
    facts |= {fact: next((first[line] for line in lines if line in first), "") for fact, lines in _LINES.items()}
    return {name: value for name, value in facts.items() if value}
