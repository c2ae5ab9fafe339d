import gc
import json
import os
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import astuple
from pathlib import Path

import certifi
import pytest
from hypothesis import HealthCheck, settings
from pydantic import TypeAdapter

import goldrun  # noqa: F401  (switches telemetry off before any dependency is imported)
from goldrun.devices.kinds import open_device
from goldrun.devices.site import DeviceSite
from goldrun.schemas.config.devices import AnyDevice
from tests.boards import Link, ssh_server
from tests.prefect_server import PrefectServer
from tests.project import ROOT, Project
from tests.skips import skips_in_one_line
from tests.stand_ins.android import adb_server, phone_at
from tests.stand_ins.ascend.adc import daemon
from tests.stand_ins.ascend.toolkit import install

# Each pytest process keeps to its own Prefect home and locks, away from the user's.
_HOME = tempfile.TemporaryDirectory(prefix="goldrun-tests-")
for _name in [name for name in os.environ if name.startswith("PREFECT_API_") or name == "PREFECT_PROFILE"]:
    del os.environ[_name]
os.environ["PREFECT_HOME"] = f"{_HOME.name}/prefect"
# Nor does `goldrun devices` reach the user's own adb, or start one that stays.
if "GOLDRUN_PHONE_SDK" not in os.environ:
    os.environ["ANDROID_ADB_SERVER_PORT"] = "none"
os.environ["GOLDRUN_LOCKS"] = f"{_HOME.name}/locks"
# Each of Prefect's clients would load all trusted certificates, for a server that speaks plain HTTP.
os.environ["PREFECT_API_SSL_CERT_FILE"] = f"{_HOME.name}/one.pem"
Path(_HOME.name, "one.pem").write_text("".join(certifi.contents().partition("-----END CERTIFICATE-----")[:2]))
os.environ["GOLDRUN_PEAKS"] = f"{_HOME.name}/peaks"
os.environ["GOLDRUN_SERVER_IDLE_MINUTES"] = "0"

# Prefect keeps a million objects, which every full collection would walk.
gc.set_threshold(200_000, 50, 100)

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


_SERVER = pytest.StashKey[PrefectServer]()


def _server(config):
    """It starts at once, and is not waited for."""
    if _SERVER not in config.stash:
        config.stash[_SERVER] = PrefectServer.start(config.add_cleanup)
    return config.stash[_SERVER]


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("long") and "GOLDRUN_ALL_FAULTS" not in os.environ:
            item.add_marker(pytest.mark.skip(reason="`make faults` runs it"))
        elif item.get_closest_marker("slow") and os.environ.get("GOLDRUN_SLOW") == "":
            item.add_marker(pytest.mark.skip(reason="it is slow"))


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter):
    if skipped := terminalreporter.stats.get("skipped"):
        terminalreporter.write_line(skips_in_one_line([report.longrepr[2] for report in skipped]))


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    """All of pytest-xdist's processes share one."""
    node.workerinput["server"] = astuple(_server(node.config))


@pytest.fixture(scope="session")
def server_url(pytestconfig):
    shared = getattr(pytestconfig, "workerinput", {}).get("server")
    server = PrefectServer(*shared) if shared else _server(pytestconfig)
    server.wait()
    server.copy_database(os.environ["PREFECT_HOME"])
    return server.url


@pytest.fixture
def project(tmp_path):
    """A user's folder. Its name has the characters that break careless quoting."""
    folder = tmp_path / "my project's $(files)"
    folder.mkdir()
    return Project(folder)


@pytest.fixture
def served(project, server_url):
    """The same, with a Prefect server configured."""
    from prefect.settings import PREFECT_API_URL, temporary_settings

    project.env["PREFECT_API_URL"] = server_url
    with temporary_settings({PREFECT_API_URL: server_url}):
        yield project


@pytest.fixture(scope="session")
def samples():
    """Recorded files of third parties, which are not part of the repository."""
    folder = os.environ.get("GOLDRUN_SAMPLES")
    if not folder:
        pytest.skip("GOLDRUN_SAMPLES is not set")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def sshd(tmp_path_factory):
    with ssh_server("sshd", tmp_path_factory.mktemp("sshd")) as server:
        yield server


@pytest.fixture(scope="session")
def dropbear(tmp_path_factory):
    with ssh_server("dropbear", tmp_path_factory.mktemp("dropbear")) as server:
        yield server


@pytest.fixture
def new_phone(tmp_path_factory, monkeypatch):
    """Starts phones for the real adb, whose server is this test's own."""
    with ExitStack() as stack:
        for name, value in stack.enter_context(adb_server(tmp_path_factory.mktemp("adb"))).items():
            monkeypatch.setenv(name, value)
        monkeypatch.delenv("ANDROID_SERIAL", raising=False)
        yield lambda **keys: stack.enter_context(phone_at(tmp_path_factory.mktemp("phone"), **keys))


@pytest.fixture
def phone(new_phone):
    return new_phone()


@pytest.fixture(scope="session")
def toolkit(tmp_path_factory):
    return install(tmp_path_factory.mktemp("toolkit"))


@pytest.fixture
def ada(sshd, toolkit):
    """An `adc` device's config, and the jobs that its daemon gets."""
    with daemon(sshd.home) as (port, jobs):
        yield sshd.device(kind="adc", adc=str(toolkit / "bin" / "adc"), adc_port=port, python=sys.executable), jobs


@pytest.fixture
def settings_of(request, project):
    """The config of each kind of device, with a work folder in the project."""

    def settings(kind):
        workdir = str(project.folder / "on the board")
        if kind == "local":
            return {"kind": "local"}
        if kind == "command":
            adb = str(ROOT / "tests" / "stand_ins" / "adb")
            copies = {"push": [adb, "push", "{local}", "{remote}"], "pull": [adb, "pull", "{remote}", "{local}"]}
            return {"kind": "command", "run": [adb, "shell", "{command}"], **copies, "workdir": workdir, "backoff_s": 0}
        return request.getfixturevalue(kind).device(workdir=workdir)

    return settings


@pytest.fixture
def site_on(tmp_path):
    with ExitStack() as stack:

        def site(settings, timeout_s=60):
            config = TypeAdapter(AnyDevice).validate_json(json.dumps(settings))
            options = {"name": "the board", "scratch": tmp_path, "logs": tmp_path / "logs", "timeout_s": timeout_s}
            return stack.enter_context(DeviceSite(open_device(config, tmp_path), config, **options))

        yield site


@pytest.fixture
def link(sshd):
    link = Link(sshd.port)
    yield link
    link.close()
