"""What is run at each commit or release, and which ends are taken. Nothing here starts a flow."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from packaging.version import Version

from benchmarks.planted_commits import commit, git
from goldrun.bisection import releases
from goldrun.bisection.asking import Subject
from goldrun.bisection.versions import case_at, held_against
from goldrun.schemas.bisections import Question
from goldrun.schemas.errors import InputError
from tests.runtimes.test_packages import write_wheel
from tests.stored import case, write_report


@pytest.fixture
def repository(project):
    git(project.folder, "init", "--initial-branch=main")
    return project


def versions_of(project, question, *settings, **choice):
    subject = Subject.read(project.folder / "net.yaml", settings, **choice)
    return subject.versions(subject.cases[0], question), subject.cases[0]


def test_a_commit_has_its_own_app_with_the_good_ends_goldens_and_todays_gates(repository, tmp_path):
    sweep = {"app.optimization": ["all", "none"]}
    repository.config(app={"precision": "fp32"}, sweep=sweep, gates={"max_absolute_error": 1})
    good = commit(repository.folder, "first")
    repository.model(name="renamed.onnx")
    repository.config(app={"precision": "fp16", "model": "renamed.onnx"}, sweep=sweep)
    commit(repository.folder, "second")
    repository.config(app={"precision": "int8"}, sweep=sweep, gates={"max_absolute_error": 3})
    commit(repository.folder, "third")
    versions, asked = versions_of(repository, Question(good), "app.provider=dnnl", case="host optimization=none")
    first, second, _ = versions.candidates
    with versions.opened(first, tmp_path) as old, versions.opened(second, tmp_path) as new:
        config = case_at(asked, second, held_against(old, new, asked)).config
        assert (config.app.precision, config.app.optimization, config.app.provider) == ("fp16", "none", "dnnl")
        assert (config.app.model, config.gates.max_absolute_error) == (f"{tmp_path / second.id[:12]}/renamed.onnx", 3)
        assert config.golden.model == f"{tmp_path / good[:12]}/model.onnx"
    assert (second.description.startswith("second (lab, "), versions.notes) == (True, [])

    repository.config(app={"precision": "bf16"})
    versions, _ = versions_of(repository, Question(good))
    with versions.opened(first, tmp_path) as old:
        assert (old["app"]["precision"], "not committed" in versions.notes[0]) == ("bf16", True)


def test_files_that_git_lacks_are_read_in_place_or_copied_for_commands(repository, tmp_path):
    repository.write(".gitignore", "*.npy\n*.pt\nvocabulary/\n")
    data = repository.folder / repository.save("x.npy", [1])
    for name in ("export.py", "named.pt", "listed.pt", "unnamed.pt", "vocabulary/words"):
        repository.write(name, name)
    export = {"export": ["python", "export.py", "named.pt", "{output}"], "depends_on": "listed.pt"}
    inputs = {"x": {"file": "x.npy"}, "z": {"file": "../outside.npy"}}
    repository.config(app={"model": export}, inputs=inputs, bisect={"carry": "vocabulary"})
    good, _ = commit(repository.folder, "first"), commit(repository.folder, "second")
    versions, _ = versions_of(repository, Question(good))
    with versions.opened(versions.candidates[0], tmp_path) as sections:
        tree = Path(sections["app"]["model"]["cwd"])
        copies = [path for path in (*tree.glob("*.pt"), *tree.glob("vocabulary/*")) if not path.is_symlink()]
        assert (tree.parent, sorted(path.name for path in copies)) == (tmp_path, ["listed.pt", "named.pt", "words"])
        files = [Path(each["file"]).resolve() for each in sections["inputs"].values()]
        assert files == [data, repository.folder.parent / "outside.npy"]


def test_a_submodule_is_at_its_own_commit_and_no_hook_runs_and_git_forgets_the_worktrees(
    repository, tmp_path, monkeypatch
):
    (inner := repository.folder / "kernels").mkdir()
    git(inner, "init")
    repository.config()
    hashes = []
    for text in ("old", "new"):
        (inner / "kernel.c").write_text(text)
        commit(inner, text)
        hashes.append(commit(repository.folder, text))
    repository.write(".git/hooks/post-checkout", f"#!/bin/sh\ntouch {tmp_path}/hooked", 0o755)
    index = (repository.folder / ".git" / "index").read_bytes()
    with monkeypatch.context() as patch:
        patch.setenv("GIT_INDEX_FILE", str(repository.folder / ".git" / "index"))  # As inside a hook.
        versions, _ = versions_of(repository, Question(hashes[0]))
        with versions.opened(versions.candidates[0], tmp_path / "trees"):
            assert (tmp_path / "trees" / hashes[0][:12] / "kernels" / "kernel.c").read_text() == "old"
    assert [len(git(each, "worktree", "list").splitlines()) for each in (repository.folder, inner)] == [1, 1]
    assert (list((tmp_path / "trees").iterdir()), (tmp_path / "hooked").exists()) == ([], False)
    assert ((inner / "kernel.c").read_text(), (repository.folder / ".git" / "index").read_bytes()) == ("new", index)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--good", "nowhere"], "has no commit 'nowhere'"),
        (["--good=--all"], "has no commit '--all'"),
        (["--good", "HEAD"], "are the same commit"),
        (["--good", "HEAD", "--bad", "HEAD~1"], "is no ancestor"),
        (["--good", "HEAD~1", "--resume"], "Run it without --resume"),
        (["--good", "HEAD~1", "--case", "hots"], "has no case 'hots'"),
        (["--good", "HEAD~1", "--set", "sweep.dims.N=[1, 2]"], "Choose one with --case"),
        (["--good", "HEAD~1", "--set", "bisect.carry=absent"], "bisect.carry: "),
        (["--good", "HEAD~1", "--package", "onnxruntime"], "is not a version"),
        (["--good", "999", "--package", "onnxruntime"], "is not older than"),
        (["--good", "1", "--package", "absent"], "Give --bad"),
        (["--good", "1", "--package=-r x"], "is not a package's name"),
        ([], "Give --good"),
    ],
)
def test_a_question_that_cannot_be_answered_is_refused(repository, arguments, words):
    repository.config()
    commit(repository.folder, "first"), commit(repository.folder, "second")
    done = repository.call("bisect", "net.yaml", *arguments)
    assert (done.exit_code, words in done.stderr) == (2, True), done.stderr


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_releases_come_from_the_users_own_index_in_the_order_of_versions(tmp_path, monkeypatch, installer):
    if installer == "uv" and not shutil.which("uv", path=f"{sys.prefix}/bin"):
        pytest.skip("needs uv")
    for version in ("1.8", "1.9", "1.10", "1.10.1", "1.11rc1", "1.11", "2.0"):
        write_wheel(tmp_path / "index", "engine", version)
    monkeypatch.setenv({"pip": "PIP_NO_INDEX", "uv": "UV_OFFLINE"}[installer], "1")
    monkeypatch.setenv(f"{installer.upper()}_FIND_LINKS", str(tmp_path / "index"))
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    found = releases.releases_between("engine", Version("1.9.0"), Version("1.11"))
    assert list(map(str, found)) == ["1.9", "1.10", "1.10.1", "1.11"]
    with pytest.raises(InputError, match=r"has no engine 1\.12 .* 1\.11, 1\.10\.1"):
        releases.releases_between("engine", Version("1.9"), Version("1.12"))


def test_a_release_takes_the_place_of_the_configs_own_pin(project, monkeypatch, tmp_path):
    monkeypatch.setattr(releases, "releases_between", lambda _, good, bad: [good, bad])
    project.config(app={"packages": ["numpy<2", "My_Engine[gpu]==1.4"]})
    versions, _ = versions_of(project, Question("1.2", package="my-engine"))
    assert list(map(str, versions.candidates)) == ["my-engine 1.2", "my-engine 1.4"]
    with versions.opened(versions.candidates[0], tmp_path) as sections:
        assert sections["app"]["packages"] == ["numpy<2", "my-engine[gpu]==1.2"]


def test_without_ends_they_are_those_of_the_runs_between_which_a_case_broke(project):
    subject = Subject.read(project.config(app={"runtime": "openvino"}, sweep={"dims.N": [1, 2]}))
    sound, broken = (each.id for each in subject.cases)
    nights = [("passed", "a", 1), ("passed", "b", 1), ("error", "c", 2), ("failed", "d", 3), ("failed", "e", 4)]
    for night, (status, at, version) in enumerate(nights):
        facts = {"git_commit": at, "runtime": json.dumps({"version": f"2025.{version}.0-1-ab"}), "status": status}
        write_report(project.store, night, [case(sound), case(broken, failed_checks=["tensors.y"], **facts)])
    write_report(project.store, 9, [case(broken, name="another")])
    assert subject.only_case(project.store).id == broken
    assert subject.from_history(project.store, Question("")) == (
        subject.cases[1],
        Question("b", "d", None, ("tensors.y",)),
    )
    _, question = subject.from_history(project.store, Question("", package="OpenVINO"))
    assert question == Question("2025.1.0", "2025.3.0", "openvino", ("tensors.y",))
    with pytest.raises(InputError, match="No change of numpy is recorded"):
        subject.from_history(project.store, Question("", package="numpy"))
