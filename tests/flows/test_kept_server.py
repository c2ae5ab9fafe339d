"""The server that a run on a terminal leaves for the next ones, and the database that a first server starts from."""

import os
import pty
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import pytest

from goldrun.flows.server.kept import using_kept_server
from tests.project import GOLDRUN, ROOT, marked_processes, wait_until

STAYS = "The Prefect server stays for"


@pytest.fixture
def home(project, monkeypatch):
    """Its path is in the environment of every process that the test starts."""
    monkeypatch.setenv("PREFECT_HOME", str(folder := project.folder / "prefect home"))
    monkeypatch.delenv("GOLDRUN_SERVER_IDLE_MINUTES")
    monkeypatch.delenv("CI", raising=False)
    yield folder
    for pid in marked_processes(str(folder)):
        os.kill(int(pid), signal.SIGKILL)


def on_a_terminal(project, **env):
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        [*GOLDRUN, "run", project.config()], cwd=project.folder, env=os.environ | env, stdout=theirs, stderr=theirs
    ) as process:
        os.close(theirs)
        printed = b""
        with suppress(OSError):
            while chunk := os.read(ours, 4096):
                printed += chunk
    os.close(ours)
    assert process.returncode == 0, printed
    return printed.decode()


@pytest.mark.slow
def test_a_terminals_server_serves_the_next_run_until_it_is_stopped(project, home):
    assert f"{STAYS} 10 idle minutes" in on_a_terminal(project)
    (server,) = marked_processes(str(home))
    second = project.cli("run", project.config())
    assert (second.returncode, "Prefect server" in second.stderr) == (0, False)
    assert marked_processes(str(home)) == [server]

    def recorded():
        with closing(sqlite3.connect(home / "prefect.db")) as database:
            query = "SELECT count(*) FROM task_run WHERE name LIKE 'publish%' AND state_type = 'COMPLETED'"
            return database.execute(query).fetchone() == (2,)

    wait_until(recorded)
    assert project.call("serve", "--stop").output == "The server has ended.\n"
    wait_until(lambda: not marked_processes(str(home)), 5)
    assert project.call("serve", "--stop").output == "No run has left a server running.\n"
    assert list((home / "goldrun-servers").iterdir()) == []


@pytest.mark.slow
def test_it_outlasts_its_idle_time_while_in_use_and_ends_after_that(project, home):
    on_a_terminal(project, GOLDRUN_SERVER_IDLE_MINUTES="0.03")
    with using_kept_server(home) as record:
        assert record
        with pytest.raises(AssertionError, match="still there"):
            wait_until(lambda: not record.exists(), 3, "still there")
    wait_until(lambda: not marked_processes(str(home)), 30)


@pytest.mark.slow
def test_no_run_joins_a_killed_server_or_one_with_other_settings_and_a_setting_keeps_none(project, home, monkeypatch):
    on_a_terminal(project)
    with monkeypatch.context() as changed:
        changed.setenv("PREFECT_SERVER_DATABASE_CONNECTION_URL", "sqlite+aiosqlite:///other.db")
        with using_kept_server(home) as record:
            assert record is None
    os.kill(int(marked_processes(str(home))[0]), signal.SIGKILL)

    def is_forgotten():
        with using_kept_server(home) as record:
            return record is None

    wait_until(is_forgotten, 10)
    assert list((home / "goldrun-servers").iterdir()) == []
    assert STAYS not in on_a_terminal(project, GOLDRUN_SERVER_IDLE_MINUTES="0")
    wait_until(lambda: not marked_processes(str(home)), 5)


def test_an_idle_time_that_is_no_number_is_refused(project, home, monkeypatch):
    monkeypatch.setenv("GOLDRUN_SERVER_IDLE_MINUTES", "soon")
    done = project.call("run", project.config())
    assert (done.exit_code, "GOLDRUN_SERVER_IDLE_MINUTES is 'soon'. Set it to" in done.output) == (2, True)


def test_the_shipped_database_is_the_one_that_prefects_migrations_make(server_url):
    def schema(database):
        # SQLAlchemy writes a table's constraints in any order.
        rows = database.execute("SELECT name, sql FROM sqlite_master WHERE sql IS NOT NULL")
        lines = {name: sorted(line.strip(" ,\t") for line in sql.splitlines()) for name, sql in rows}
        return lines, database.execute("SELECT * FROM alembic_version").fetchall()

    with closing(sqlite3.connect(":memory:")) as shipped:
        shipped.executescript((ROOT / "flows" / "server" / "empty_database.sql").read_text())
        # This is a copy of the database that `prefect server start` made.
        with closing(sqlite3.connect(Path(os.environ["PREFECT_HOME"], "prefect.db"))) as migrated:
            assert schema(shipped) == schema(migrated)


def test_a_database_of_an_older_revision_is_still_migrated(tmp_path):
    code = (
        "import anyio\n"
        "from goldrun.flows.server.database import prepare_database, _state_of, _sqlite_file\n"
        "from prefect.server.database.alembic_commands import alembic_downgrade\n"
        "prepare_database(); new = _state_of(_sqlite_file())\n"
        "anyio.run(anyio.to_thread.run_sync, alembic_downgrade, '-1'); old = _state_of(_sqlite_file())\n"
        "prepare_database(); print(old != new, _state_of(_sqlite_file()) == new)"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"PREFECT_HOME": str(tmp_path)})
    assert printed.split() == [b"True", b"True"]
