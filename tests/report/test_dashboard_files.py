"""The site's folder: what an update writes, what it leaves alone, and how it is served."""

import json
import shutil
import socket
from datetime import timedelta
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import pytest

from goldrun.flows.server.dashboard import serving_dashboard
from goldrun.report.dashboard import build_dashboard, ledger, run_pages
from tests.project import wait_until
from tests.stored import START, case, write_report

NOW = START + timedelta(days=9)


def files_of(folder):
    return {str(path.relative_to(folder)): path for path in folder.rglob("*") if path.is_file()}


def night(store, number, status="passed"):
    return [
        write_report(store, number + index / 100, [case(name=name, status=status, reason="why")])
        for index, name in enumerate(("net", "other"))
    ]


def test_a_new_night_writes_only_its_own_runs_and_all_share_one_library(project):
    for number in range(4):
        night(project.store, number)
    assert build_dashboard(project.store, now=NOW).written == 8
    before = {name: path.stat().st_mtime_ns for name, path in files_of(project.store.dashboard).items()}
    new = write_report(project.store, 5, [case()]).name
    assert build_dashboard(project.store, now=NOW).written == 1
    files = files_of(project.store.dashboard)
    assert {name for name, path in files.items() if path.stat().st_mtime_ns != before.get(name)} == {
        *("index.html", "goldrun-ledger.parquet", "models/net.js", f"runs/{new}.html", f"runs/{new}.js")
    }
    assert [name for name, path in files.items() if path.stat().st_size > 100_000] == ["assets/plotly.js"]


def test_several_processes_write_what_one_does(project, monkeypatch):
    for number in range(3):
        night(project.store, number)
    build_dashboard(project.store, project.folder / "one", now=NOW)
    monkeypatch.setattr(run_pages, "_RUNS_FOR_A_PROCESS", 1)
    build_dashboard(project.store, project.folder / "several", now=NOW)
    one, several = (
        {x: path.read_bytes() for x, path in files_of(project.folder / name / "runs").items()}
        for name in ("one", "several")
    )
    assert (len(one), one == several) == (12, True)


def test_whatever_happens_to_the_store_or_the_site_an_update_equals_a_new_build(project, monkeypatch):
    store, site, fresh = project.store, project.store.dashboard, project.folder / "fresh"
    nights = [night(store, number, "failed" if number > 3 else "passed") for number in (0, 1, 4, 5)]

    def replace_a_table():
        shutil.rmtree(nights[0][0])
        write_report(store, 0, [case(status="failed", reason="another reason")])

    def another_edition():
        monkeypatch.setattr(ledger, "edition", lambda: "another")
        (page := site / "runs" / f"{nights[3][0].name}.html").write_text(page.read_text() + "as it was then")

    for happening in (
        lambda: night(store, 2, "failed"),  # It ended after the later ones.
        lambda: shutil.rmtree(nights[2][0]),
        replace_a_table,
        lambda: (nights[1][0] / "cases.parquet").write_text("cut"),
        lambda: (site / "runs" / f"{nights[3][0].name}.js").unlink(),
        lambda: (site / "goldrun-ledger.parquet").write_bytes((site / "goldrun-ledger.parquet").read_bytes()[:-9]),
        lambda: [shutil.rmtree(folder) for folder in store.root.glob("reports/*T021424*")],  # A whole config.
        another_edition,
    ):
        build_dashboard(store, now=NOW)
        happening()
        shutil.rmtree(fresh, ignore_errors=True)
        pages = [files_of(build_dashboard(store, out, now=NOW).page.parent) for out in (site, fresh)]
        assert pages[0].keys() == pages[1].keys()
        assert [name for name, path in pages[0].items() if path.read_bytes() != pages[1][name].read_bytes()] == []
    assert "models/other.js" not in pages[0]


@pytest.mark.parametrize(
    "spoil", [{"metrics": "{"}, {"culprits": [{"no": "keys"}]}, {"task": "[1]"}, {"metrics": "[1]"}]
)
def test_an_odd_report_is_named_and_left_out(project, spoil):
    night(project.store, 0)
    odd = write_report(project.store, 1, [case(status="failed", reason="why", **spoil)])
    done = project.call("dashboard", "--store", "store", "--json")
    assert (done.exit_code, odd.name in done.stderr, json.loads(done.stdout)["runs"]) == (0, True, 2)
    assert f"is left out: {odd.name}" in (project.store.dashboard / "index.html").read_text()


@pytest.mark.parametrize("name", ["index.html", "assets/style.css", "goldrun-ledger.parquet", "runs", "models/net.js"])
def test_a_users_file_is_never_replaced(project, name):
    night(project.store, 0)
    mine = project.write(f"public/{name}", "mine")
    done = project.call("dashboard", "--store", "store", "--out", "public")
    assert (done.exit_code, f"{name} is in the way" in done.stderr, mine.read_text()) == (2, True, "mine")


def test_a_users_file_is_never_removed(project):
    night(project.store, 0)
    mine = [project.write(f"public/{name}", "mine") for name in ("runs/20200101T000000000-0000.html", "models/a.js")]
    assert project.call("dashboard", "--store", "store", "--out", "public").exit_code == 0
    assert [path.read_text() for path in mine] == ["mine"] * 2


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (("--store", "nowhere"), "holds no reports"),
        (("--store", "store", "--out", "s3://bucket/site"), "must be a folder"),
        (("--store", "store", "--out", "a file/site"), "Choose another with --out"),
    ],
)
def test_a_mistake_is_explained(project, words, said):
    night(project.store, 0), project.write("a file", "")
    done = project.call("dashboard", *words)
    assert (done.exit_code, said in done.stderr) == (2, True), done.stderr


def get(address, **headers):
    try:
        with build_opener(ProxyHandler({})).open(Request(address, headers=headers), timeout=30) as answer:
            return answer.read().decode()
    except HTTPError as error:
        return str(error.code)


def test_serve_keeps_the_site_current_and_serves_nothing_else(project):
    project.store.create()
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        serving_dashboard(project.store, taken.getsockname()[1]) as address,
    ):
        assert address.startswith("http://127.0.0.1:")
        wait_until(lambda: "No config has a run" in get(address))
        run_id = write_report(project.store, 0, [case(status="failed", reason="a new reason")]).name
        wait_until(lambda: "a new reason" in get(address))
        assert run_id in get(f"{address}runs/{run_id}.html")
        project.write("store/dashboard/runs/notes.html", "mine")
        others = ("runs/", "runs/notes.html", "goldrun-ledger.parquet", f"../reports/{run_id}/cases.parquet")
        assert [get(address + name) for name in others] == ["404"] * 4
        assert get(address, Host="example.org") == "403"
