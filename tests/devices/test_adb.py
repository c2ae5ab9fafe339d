"""The `adb` device, through the real adb. tests/devices/test_contract.py has what it shares with other devices."""

import json
import os
import subprocess
import threading
from pathlib import Path

import pytest
import yaml

import goldrun
from goldrun import BuildError, DeviceError
from goldrun.devices.cores import big_cores
from goldrun.devices.ndk import ndk_compilers
from goldrun.devices.phones import list_phones
from tests.devices.test_contract import shell
from tests.project import ROOT, table
from tests.runtimes.sdks import sdk_of

DEMO = ROOT / "configs" / "demo"


def connect(*phones):
    for phone in phones:
        subprocess.run(["adb", "connect", phone.serial], capture_output=True, check=False)


def make_ndk(folder, *compilers):
    """Each is this machine's compiler under one of the NDK's names."""
    tools = folder / "toolchains" / "llvm" / "prebuilt" / "linux-x86_64" / "bin"
    tools.mkdir(parents=True)
    for name in compilers:
        (tools / name).write_text(f'#!/bin/sh\n[ "$1" = --version ] && echo {name} || exec cc "$@"\n')
        (tools / name).chmod(0o755)
    return folder


@pytest.fixture
def no_ndk(monkeypatch, tmp_path):
    for name in [name for name in os.environ if "NDK" in name or name in ("ANDROID_HOME", "ANDROID_SDK_ROOT")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))


def demo_on(device, **app):
    """Returns the demo's config at fp32. Its paths are relative to its folder."""
    config = yaml.safe_load((DEMO / "digits.yaml").read_text()) | {"devices": {"there": device}, "samples": 20}
    config["app"] |= {"model": "digits.onnx", **app}
    return {key: value for key, value in config.items() if key not in ("sweep", "exclude")}


@pytest.mark.slow
def test_the_demo_runs_on_a_phone_with_the_ndks_compiler_and_outlives_a_lost_link(served, phone, tmp_path, monkeypatch):
    names = ("x86_64-linux-android30-clang", "x86_64-linux-android35-clang", "aarch64-linux-android34-clang")
    monkeypatch.setenv("ANDROID_NDK_HOME", str(make_ndk(tmp_path / "ndk", *names)))
    monkeypatch.chdir(DEMO)
    phone.drops_at = "goldrun-runner"
    run = goldrun.run(demo_on(phone.device(), sdk=sdk_of("onnxruntime")), served.store.root)
    (case,), (row,) = run.cases, table(run, "cases")
    assert (case.status, row["coverage"], len(table(run, "ops", level="op")) > 3) == ("passed", 1, True), case.reason
    assert any("was lost" in note for note in case.notes)
    hardware, runtime = json.loads(row["hardware"]), json.loads(row["runtime"])
    assert [hardware[key] for key in ("phone", "chip", "android")] == ["Acme Phone 9", "SM8550", "14"]
    assert (runtime["runner"], runtime["compiler"]) == ("C", names[0])
    conditions = ("battery_percent", "charging", "thermal_status", "temperature_before_c", "throttled")
    assert [row[key] for key in conditions] == [83, True, "none", 41.5, False]
    assert os.listdir(phone.home / "tmp") == ["goldrun-content"]  # noqa: PTH208


def test_a_c_app_gets_the_ndks_compiler_too(served, phone, tmp_path, monkeypatch):
    monkeypatch.setenv("ANDROID_NDK_HOME", str(make_ndk(tmp_path / "ndk", "x86_64-linux-android34-clang")))
    settings = {"devices.phone": phone.device(), "dims.N": 16, "app.fma": False, "profile.calibrate": False}
    (case,) = goldrun.run(ROOT / "configs" / "spiking" / "spiking-adb.yaml", served.store.root, settings=settings).cases
    assert (case.status, case.timing.runtime["compiler"]) == ("passed", "x86_64-linux-android34-clang"), case.reason


@pytest.mark.usefixtures("no_ndk")
def test_the_newest_ndk_of_the_sdk_is_found_and_its_absence_is_named(tmp_path, monkeypatch):
    with pytest.raises(BuildError, match="Set ANDROID_NDK_HOME"):
        ndk_compilers("arm64-v8a", 30)
    for release in ("9.9.1", "27.2.12479018"):
        make_ndk(tmp_path / "sdk" / "ndk" / release, "aarch64-linux-android21-clang", "aarch64-linux-android30-clang")
    monkeypatch.setenv("ANDROID_HOME", str(tmp_path / "sdk"))
    cc = Path(ndk_compilers("arm64-v8a", 29).cc)
    assert (cc.name, "27.2.12479018" in cc.parts) == ("aarch64-linux-android21-clang", True)
    with pytest.raises(BuildError, match="no compiler for armeabi-v7a"):
        ndk_compilers("armeabi-v7a", 30)


def test_a_phone_that_is_absent_unauthorised_or_one_of_several_is_named(new_phone, site_on, monkeypatch):
    def complaint(**keys):
        with site_on({"kind": "adb", "retries": 0, **keys}) as site, pytest.raises(DeviceError) as caught:
            shell(site, "true")
        return str(caught.value)

    assert "adb sees no phone" in complaint()
    locked, ready = new_phone(is_authorised=False), new_phone()
    connect(locked, ready)
    assert f"{locked.serial} is unauthorised. Unlock it" in complaint(serial=locked.serial)
    assert f"{ready.serial} (Phone 9)" in (several := complaint())
    assert "Choose one with the device's `serial`" in several
    assert "does not see the phone R5CT1234, only " in complaint(serial="R5CT1234")
    assert "Install Android's platform tools" in complaint(adb="no-such-adb")
    monkeypatch.setenv("ANDROID_SERIAL", ready.serial)
    assert (shell(site_on(ready.device(serial=None)), "getprop ro.soc.model >said") / "said").read_text() == "SM8550\n"


def test_a_phone_on_usb_that_is_offline_is_named_and_told_to_reconnect(project, site_on):
    listing = "echo List of devices attached; echo R5CT1234 offline usb:1-1"
    adb = project.write("adb", f'#!/bin/sh\necho "$@" >>"$0.log"; {listing}', 0o755)
    with pytest.raises(DeviceError, match="The phone R5CT1234 is offline"):
        shell(site_on({"kind": "adb", "adb": str(adb)}), "true")
    assert "-s R5CT1234 reconnect" in adb.with_suffix(".log").read_text()


def test_adbs_listing_is_read_in_every_state(project):
    listing = """* daemon started successfully
List of devices attached
R5CT1234               device usb:1-1 product:dm1q model:SM_S911B device:dm1q transport_id:1
0123 ABC               no permissions (missing udev rules? user is in the plugdev group); see [...] usb:1-2
(no serial number)     recovery usb:1-3 transport_id:3
"""
    phones = list_phones(str(project.write("adb", f"#!/bin/sh\ncat <<'END'\n{listing}END", 0o755)))
    assert [each.title for each in phones] == ["R5CT1234 (SM S911B)", "0123 ABC", "(no serial number)"]
    ready, forbidden, recovering = (each.problem() for each in phones)
    assert (ready, "udev" in str(forbidden), "Reboot" in str(recovering)) == (None, True, True)


@pytest.mark.parametrize("limit", [{"cool_down_c": 45}, {"cool_down_status": "Light"}])
def test_a_timing_waits_for_the_phone_to_cool(phone, site_on, limit):
    phone.heat(2, 61)
    site = site_on(phone.device(**limit))
    shell(site, "true")
    threading.Timer(0.7, phone.heat, (1, 44)).start()
    shell(site, "true", timed=True)
    found = site.conditions
    assert (found.temperature_before_c, found.thermal_status, found.throttled) == (44, "light", True)


def test_a_phone_that_stays_hot_ends_the_case(phone, site_on):
    phone.heat(3, 70)
    with pytest.raises(DeviceError, match="still at the thermal status severe"):
        shell(site_on(phone.device(cool_down_status="none", wait_s=0.1)), "true", timed=True)


@pytest.mark.parametrize(
    ("file", "speeds", "cores"),
    [("cpu_capacity", (280, 280, 855, 1024), [2, 3]), ("cpufreq/cpuinfo_max_freq", (1800, 1800), [0, 1])],
)
def test_the_big_cores_are_all_but_the_slowest_kind(file, speeds, cores):
    assert big_cores("\n".join(f"cpu{core}/{file}:{speed}" for core, speed in enumerate(speeds))) == cores


def test_an_execution_is_pinned_to_the_big_cores_with_as_many_threads(phone, site_on, project):
    core = max(os.sched_getaffinity(0))
    for number, capacity in ((core, 1024), (core + 1, 300)):
        project.write(f"sys/devices/system/cpu/cpu{number}/cpu_capacity", f"{capacity}\n")
    site = site_on(phone.device(affinity="big", sysfs=str(project.folder / "sys")))
    said = shell(site, "{ grep Cpus_allowed_list /proc/self/status; echo $OMP_NUM_THREADS; } >said") / "said"
    assert (said.read_text().split()[1:], site.threads) == ([str(core), "1"], 1)
    with pytest.raises(DeviceError, match="does not show its cores' speeds"):
        shell(site_on({"kind": "local", "affinity": "big", "sysfs": str(project.folder)}), "true")


def test_devices_lists_phones_and_boards_with_their_holders(new_phone, sshd, site_on, project):
    named, other, locked = new_phone(), new_phone(), new_phone(is_authorised=False)
    connect(other, locked)
    config = project.config(devices={"mine": named.device(), "board": sshd.device(), "off": sshd.device(port=1)})
    shell(site_on(named.device()), "true")
    listed = {each["name"]: each for each in json.loads(project.call("devices", config, "--json").stdout)}
    assert set(listed) == {"mine", "board", "off", "Phone 9", locked.serial}
    assert (listed["mine"]["state"], f"process {os.getpid()} " in listed["mine"]["held_by"]) == ("busy", True)
    assert [(listed[name]["state"], listed[name]["held_by"]) for name in ("board", "Phone 9")] == [("ready", None)] * 2
    assert ("refused" in listed["off"]["state"], "unauthorised" in listed[locked.serial]["state"]) == (True, True)
    assert other.serial in project.call("devices").stdout


@pytest.mark.phone
@pytest.mark.skipif("GOLDRUN_PHONE_SDK" not in os.environ, reason="needs a phone, and GOLDRUN_PHONE_SDK")
def test_the_demo_passes_on_a_real_phone(served, monkeypatch):
    sdk = str(Path(os.environ["GOLDRUN_PHONE_SDK"]).absolute())
    monkeypatch.chdir(DEMO)
    run = goldrun.run(demo_on({"kind": "adb", "affinity": "big"}, sdk=sdk), served.store.root)
    (row,) = table(run, "cases")
    assert (row["status"], row["coverage"]) == ("passed", 1), row["reason"]
    assert (row["battery_percent"] > 0, "phone" in json.loads(row["hardware"])) == (True, True)
