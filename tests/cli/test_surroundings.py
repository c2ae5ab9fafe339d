"""Closed pipes, users without a name, and commands that run side by side."""

import itertools
import os
import pwd
import subprocess

import pyarrow.parquet as pq
import pytest

from goldrun.checks.goldens.approved import approvals_of
from goldrun.report import render
from tests.project import GOLDRUN
from tests.stored import case, write_report


def into_a_closed_pipe(project, *words, errors_too=True):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "wb") as pipe:
        streams = {"stdout": pipe, "stderr": pipe if errors_too else subprocess.PIPE}
        return subprocess.run([*GOLDRUN, *words], cwd=project.folder, env=os.environ | project.env, **streams)


@pytest.mark.slow
def test_a_run_that_nobody_reads_passes_is_reported_and_can_be_approved_without_a_name(served, monkeypatch):
    served.config()
    assert into_a_closed_pipe(served, "run", "net.yaml", "--store", "store").returncode == 0
    (page,) = served.store.root.glob("reports/*/report.html")

    known = {entry.pw_uid for entry in pwd.getpwall()}
    uid = next(uid for uid in itertools.count(54_321) if uid not in known)
    monkeypatch.setattr(os, "getuid", lambda: uid)
    for name in ("LOGNAME", "USER", "LNAME", "USERNAME"):
        monkeypatch.delenv(name, raising=False)
    for command in ("approve", "accept"):
        assert served.call(command, "latest", "--store", "store").exit_code == 0
    (row,) = pq.read_table(served.store.accepted).to_pylist()
    (approval,) = approvals_of(served.store, "net", row["case_id"])
    assert (row["run_id"], row["accepted_by"], approval.approved_by) == (page.parent.name, *[f"uid {uid}"] * 2)


@pytest.mark.parametrize(
    ("words", "status"),
    [
        ("--version", 0),
        ("history --store store", 0),
        ("run", 2),
        ("history --store absent --json", 2),
        ("file_compare -m x.npy -g absent.npy -out .", 3),
    ],
)
def test_a_closed_pipe_leaves_the_exit_status_as_it_is(project, words, status):
    write_report(project.store, 0, [case()])
    assert into_a_closed_pipe(project, *words.split()).returncode == status


def test_a_closed_output_is_not_complained_of(project):
    done = into_a_closed_pipe(project, "gc", "--help", errors_too=False)
    assert (done.returncode, done.stderr) == (0, b"")


def test_a_rebuild_inside_another_leaves_a_whole_page(project, monkeypatch):
    folder = write_report(project.store, 0, [case()])

    def interrupted(run, store):
        yield "the first "
        monkeypatch.setattr(render, "page_parts", lambda run, store: ["the second page"])
        render.render(store, folder, folder)
        yield "page"

    monkeypatch.setattr(render, "page_parts", interrupted)
    render.render(project.store, folder, folder)
    assert ((folder / "report.html").read_text(), list(folder.glob(".*"))) == ("the first page", [])
