"""Whole bisections of real repositories."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from benchmarks.planted_commits import commit, git, plant, write_model, write_program
from goldrun.flows import nightly
from goldrun.system.hashing import folder_digests
from tests.listener import listening
from tests.project import GOLDRUN, wait_until


def bisect(project, *arguments, status=0):
    done = project.call("bisect", "net.yaml", "--store", project.folder.parent / "store", "--json", *arguments)
    assert done.exit_code == status, done.output
    return json.loads(done.stdout)


@pytest.mark.slow
def test_a_wrong_model_is_found_past_a_broken_commit_and_diagnosed_and_the_checkout_stays(served):
    hashes = plant(served.folder, write_model, "wrong", 5, 6, broken=[3])
    served.write("notes.txt", "mine"), served.write("net.onnx", "being edited")
    git(served.folder, "add", "notes.txt")
    before = folder_digests(served.folder)
    found = bisect(served, "--good", hashes[0])
    assert (found["first_bad"], found["last_good"]) == (hashes[5], hashes[4])
    assert found["headline"] == f"commit {hashes[5][:8]} broke Conv."
    assert [each["candidate"] for each in found["steps"] if each["judgement"] == "skipped"] == [hashes[3]]
    culprit = found["culprits"][0]
    assert (culprit["operator"], culprit["kind"], "--own-goldens" in found["notes"][0]) == ("conv3", "scale", True)
    assert Path(culprit["reproducer"], "config.yaml").exists()
    assert "conv3" in Path(found["report"]).with_name("summary.md").read_text()
    assert folder_digests(served.folder) == before  # That covers .git too.
    assert list((served.folder.parent / "store" / "reports").iterdir()) == []


@pytest.mark.slow
def test_a_slower_model_is_found_with_the_operator_that_it_added(served):
    hashes = plant(served.folder, write_model, "slower", 2, 2)
    settings = ("--set", "history.min_effect=0.03", "--set", "profile.dump_samples=0")
    found = bisect(served, "--good", hashes[0], "--check", "speed", *settings)
    assert (found["first_bad"], found["symptom"]["kind"]) == (hashes[2], "slowdown")
    assert any(line.startswith("New: conv10 ") for line in found["details"])


@pytest.mark.slow
def test_goldens_that_a_commit_changed_do_not_hide_it_and_a_broken_neighbour_stays_suspect(served):
    hashes = plant(served.folder, write_program, "wrong", 3, 3, broken=[2])
    found = bisect(served, "--good", hashes[0], status=1)
    assert (found["first_bad"], found["suspects"]) == (None, hashes[2:])
    assert "undeclared" in next(each["evidence"] for each in found["steps"] if each["judgement"] == "skipped")
    refused = bisect(served, "--good", hashes[0], "--own-goldens", "--check", "tensors", status=2)
    assert "no worse than the good end" in refused["error"]
    assert f"The good end, commit {hashes[2][:8]}, gives no" in bisect(served, "--good", hashes[2], status=2)["error"]


@pytest.mark.slow
def test_a_killed_bisection_leaves_no_worktree_and_goes_on_where_it_was(served):
    hashes, store = plant(served.folder, write_program, "wrong", 6, 8), served.folder.parent / "store"

    def tries():
        return [each for path in store.glob("bisections/*/*.json") for each in json.loads(path.read_text())["tries"]]

    command = [*GOLDRUN, "bisect", "net.yaml", "--good", hashes[0], "--store", store]
    with subprocess.Popen(command, cwd=served.folder, env=os.environ | served.env, stderr=subprocess.DEVNULL) as killed:
        wait_until(lambda: len(tries()) > 2, 300)
        killed.send_signal(signal.SIGKILL)
    wait_until(lambda: len(git(served.folder, "worktree", "list").splitlines()) == 1)
    kept, results = (
        tries(),
        {path: path.stat().st_mtime_ns for path in store.glob(f"artifacts/*/*{hashes[4][:8]}*/*.json")},
    )
    found = bisect(served, "--good", hashes[0], "--resume")
    assert (found["first_bad"], found["steps"][: len(kept)], len(found["steps"])) == (hashes[6], kept, 5)
    assert [path.stat().st_mtime_ns == time for path, time in results.items()] == [True]


@pytest.mark.slow
@pytest.mark.parametrize("is_wanted", [True, False])
def test_a_nightly_bisects_a_new_failure_once_and_posts_the_commit(served, monkeypatch, is_wanted):
    def write(revision, fault):
        goldens = (served.folder / "goldens" / "y.npy").read_bytes() if revision else None
        write_program(served.folder, revision, fault)
        if goldens:
            served.write("goldens/y.npy", goldens)
        with (served.folder / "net.yaml").open("a") as config:
            config.write(f"bisect: {{nightly: {is_wanted}}}\nnotify: {{url_env: HOOK}}\n")
        return commit(served.folder, f"Revision {revision}")

    def night():
        return nightly.nightly(str(served.folder / "net.yaml"), str(served.folder.parent / "store"), return_state=True)

    git(served.folder, "init")
    write(0, None)
    with listening(monkeypatch) as chat:
        assert night().is_completed()
        _, guilty, _ = write(1, None), write(2, "wrong"), write(3, "wrong")
        assert [night().is_failed() for _ in range(1 + is_wanted)] == [True] * (1 + is_wanted)
    blamed = [f"net, host: commit {guilty[:8]} is the first that fails tensors.y.", "net: 1 failed"] * is_wanted
    assert [text.splitlines()[0] for text in chat.posts] == ["net: 1 failed", *blamed]
    assert len(chat.saying("Revision 2 (lab, ")) == is_wanted
