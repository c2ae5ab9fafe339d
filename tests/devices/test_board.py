import threading
import time

import pytest

from goldrun import DeviceError
from goldrun.schemas.records import Conditions
from tests.devices.test_contract import shell

CPU = "devices/system/cpu/cpu0"
SENSORS = {
    "class/thermal/thermal_zone0/temp": 41000,
    "class/thermal/thermal_zone1/temp": 55500,
    "class/thermal/thermal_zone2/temp": -256000,
    "class/thermal/cooling_device0/type": "pwm-fan",
    "class/thermal/cooling_device0/cur_state": 3,
    "class/thermal/cooling_device1/type": "cpufreq-cpu0",
    "class/thermal/cooling_device1/cur_state": 0,
    f"{CPU}/cpufreq/scaling_cur_freq": 1800000,
    f"{CPU}/cpufreq/scaling_max_freq": 1800000,
    f"{CPU}/thermal_throttle/core_throttle_count": 7,
}


@pytest.fixture
def sysfs(project):
    for name, value in SENSORS.items():
        project.write(f"sys/{name}", f"{value}\n")
    return project.folder / "sys"


@pytest.mark.parametrize(
    ("file", "value", "expected"),
    [
        ("class/thermal/thermal_zone0/temp", 80000, Conditions(55.5, 80, 1800, 1800, False)),
        (f"{CPU}/cpufreq/scaling_cur_freq", 600000, Conditions(55.5, 55.5, 1800, 600, False)),
        (f"{CPU}/cpufreq/scaling_max_freq", 1200000, Conditions(55.5, 55.5, 1800, 1800, True)),
        (f"{CPU}/thermal_throttle/core_throttle_count", 8, Conditions(55.5, 55.5, 1800, 1800, True)),
        ("class/thermal/cooling_device1/cur_state", 1, Conditions(55.5, 55.5, 1800, 1800, True)),
    ],
)
def test_conditions_around_a_timing(site_on, settings_of, sysfs, file, value, expected):
    site = site_on(settings_of("dropbear") | {"sysfs": str(sysfs)})
    shell(site, f'echo {value} >"$1"', str(sysfs / file), timed=True)
    assert site.conditions == expected


def test_a_cool_down_waits_for_its_time_and_then_for_its_temperature(site_on, sysfs):
    threading.Timer(1, (sysfs / "class/thermal/thermal_zone1/temp").write_text, ["49000"]).start()
    with site_on({"kind": "local", "sysfs": str(sysfs), "cool_down_c": 50}) as site:
        shell(site, "true", timed=True)
        assert site.conditions.temperature_before_c == 49
    started = time.monotonic()
    with pytest.raises(DeviceError, match="shows no temperature"):
        shell(site_on({"kind": "local", "sysfs": "/absent", "cool_down_s": 0.5, "cool_down_c": 50}), "true", timed=True)
    assert time.monotonic() - started > 0.5


@pytest.mark.parametrize(
    ("setup", "app", "expected"),
    [("true", "echo app >>$LOG", "up app down"), ("false", "true", "up down"), ("true", "sleep 99", "up down recover")],
)
def test_teardown_runs_however_the_case_ends_and_recover_after_a_hang(site_on, tmp_path, setup, app, expected):
    log = tmp_path / "log"
    lines = {
        "setup": ["echo up >>$LOG", setup],
        "teardown": ["false", "echo down >>$LOG"],
        "recover": f"echo recover >>{log}",
    }
    errors = []
    with site_on({"kind": "local", "env": {"LOG": str(log)}, **lines}, timeout_s=1) as site:
        try:
            shell(site, app)
        except DeviceError as error:
            errors.append(str(error))
    assert (" ".join(log.read_text().split()), len(errors)) == (expected, "app" not in expected)
    assert "The teardown line `false`" in site.board.notes[0]
