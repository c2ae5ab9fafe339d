"""goldrun deletes and overwrites only what it made.

A new command goes into COMMANDS, and a new name that goldrun uses into FOLDERS or FILES.
"""

import json
import os
import random
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from benchmarks.planted_commits import commit, git
from goldrun.cli import main
from goldrun.schemas.errors import InputError
from goldrun.store.gc import collect_garbage
from goldrun.system import workers
from tests.ascend import TIME, tensor, write_dump
from tests.project import ROOT
from tests.stored import case, write_report

HERE = ("--store", ".")
GC = ("gc", "--keep-days", 0, "--keep-runs", 0)
#: Each with the exit statuses that it may have. An output that is in the way is refused, with 2 or msaccucmp's 3.
COMMANDS = [
    (("check", "net.yaml", *HERE), {0}),
    (("run", "net.yaml", *HERE), {0}),
    (("export", "latest", "--out", "work", *HERE), {2}),
    (("export", "latest", "--out", "release", *HERE), {0}),
    (("approve", "latest", "--yes", *HERE), {0}),
    (("accept", "latest", *HERE), {0}),
    (("validate", "net.yaml", "--baseline", "model.onnx", *HERE), {0, 1}),
    (("diff", "previous", "latest", *HERE), {0}),
    (("run", "net.yaml", "--resume", *HERE), {2}),
    (("run", "net.yaml", "given/twin.yaml", "--out", "zoos", *HERE), {0, 2}),
    (("bisect", "net.yaml", "--good", "HEAD~1", "--check", "tensors", *HERE), {2}),
    (("history", *HERE), {0}),
    (("dashboard", *HERE), {0, 2}),
    (("dashboard", "--out", "work", *HERE), {0, 2}),
    (("report", "--rebuild", *HERE), {0}),
    (("report", "--out", "work", *HERE), {0, 2}),
    (("init", "model.onnx", *HERE), {0, 2}),
    (("import-profile", "given/profile.json", "--out", "cache"), {0, 2}),
    (("file_compare", "-m", "given/x.npy", "-g", "given/x.npy", "-out", "."), {0}),
    (("compare", "-m", "given/dumps", "-g", "given/dumps", "-advisor", "-out", "artifacts"), {0, 3}),
    (("convert", "-d", "given/dumps", "-out", "reports"), {0, 3}),
    (("doctor", *HERE), {0, 1, 3}),
    (("devices", "net.yaml"), {0}),
    (("schema",), {0}),
    (("completion", "bash"), {0}),
    ((*GC, *HERE), {0}),
]
#: `demo` is `run` on another config, `notify` writes nothing, and a worker runs a part of `run`.
NOT_RUN = {"demo", "notify", "worker", "serve"}

TOPS = ["", "work", "cache", "artifacts", "reports", "goldens", "accepted", "models", "shared/work", "shared/reports"]
TOPS += ["zoos", "bisections", "dashboard"]
FOLDERS = ["exp1", "net", "build", "v1", "0a" * 16, "20200101T000000000-abcd-old", "20209999T999999999-abcd", "b-freed"]
FILES = ["ckpt.pt", "notes.parquet", "alive.lock", "plan.json", "cases.parquet", "a.partial", ".report.html.partial"]
OUTPUTS = ["report.html", "junit.xml", "summary.md", "ops.parquet", "op_profile.json", "tensors.parquet"]
OUTPUTS += ["advisor_summary.txt", "convert_failed_file_list.txt", "goldrun.schema.json", "model.yaml"]
X = np.arange(6, dtype=np.float32).reshape(1, 2, 3, 1)


def state_of(path):
    if path.is_symlink():
        return "link", path.readlink()
    return ("folder",) if path.is_dir() else path.exists() and path.read_bytes()


class ForeignFiles:
    """A user's old files, links and empty folders, under names close to goldrun's."""

    def __init__(self, seed, outside):
        self.random, self.outside, self.states = random.Random(seed), outside, {}
        self.add(outside / "kept", "file")

    def add(self, path, kind):
        if os.path.lexists(path) or any(each.is_symlink() or each.is_file() for each in path.parents):
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        if kind == "file":
            path.write_bytes(self.random.randbytes(40))
        elif kind == "folder":
            path.mkdir()
        else:
            path.symlink_to(self.outside / {"to a file": "kept", "to a folder": "", "to nothing": "absent"}[kind])
        for each in (path, path.parent):
            os.utime(each, (0, 0), follow_symlinks=False)
        self.states[path] = state_of(path)

    def scatter(self, tops, count, files=FILES):
        kinds = ["file"] * 4 + ["folder", "to a file", "to a folder", "to nothing"]
        for _ in range(count):
            folders = self.random.choices(FOLDERS, k=self.random.randrange(4))
            path = Path(self.random.choice(tops), *folders, self.random.choice(files + FOLDERS[3:]))
            self.add(path, self.random.choice(kinds))

    def harmed(self):
        strays = [path for path in self.outside.iterdir() if path.name != "kept"]
        return strays + [path for path, state in self.states.items() if state_of(path) != state]


@pytest.fixture
def given(project, monkeypatch):
    """What the commands read, other than a config."""
    monkeypatch.setattr(workers, "usable_cores", lambda: 1)
    project.model()
    project.save("given/x.npy", X)
    write_dump(project.folder / "given" / "dumps", "a", [tensor(X)])
    event = {"cat": "Node", "ph": "X", "name": "a_kernel_time", "ts": 1, "dur": 5, "args": {"op_name": "Relu"}}
    run = {"cat": "Session", "ph": "X", "name": "model_run", "ts": 0, "dur": 9, "args": {}}
    project.write("given/profile.json", json.dumps([event | {"pid": 1, "tid": 1}, run | {"pid": 1, "tid": 1}]))


def test_every_command_is_tried():
    assert {words[0] for words, _ in COMMANDS} == set(main.list_commands(None)) - NOT_RUN


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(1, 6))])
def test_foreign_files_outlive_every_command(served, given, tmp_path, seed):
    root, foreign = served.folder, ForeignFiles(seed, tmp_path / "outside")
    served.config(publish={"path": "shared"}, validation={"budget_s": 0.5})
    served.write("given/twin.yaml", "name: twin\nextends: ../net.yaml")
    git(root, "init"), commit(root, "first"), commit(root, "second")
    for name in ("work/exp1/ckpt.pt", "work/sweep.lock", f"cache/build/{'0a' * 16}/a", f"cache/build/{'0a' * 16}.lock"):
        foreign.add(root / name, "file")
    foreign.add(root / "work" / "20200101T000000000-abcd" / "copied.npy", "file")
    foreign.add(root / "format-2024" / "notes", "file")
    for top in ("work", "artifacts", "reports"):
        foreign.add(root / top / "20200101T000000000-1111", "to a folder")
    for top in TOPS:
        foreign.add(root / top / foreign.random.choice(OUTPUTS), "file")
    foreign.scatter([root / top for top in TOPS], 200)
    for words, statuses in COMMANDS:
        runs = [path for top in ("artifacts", "reports") for path in root.glob(f"{top}/20[2-9][1-9]*T*-????")]
        inner = [Path(top) for run in runs for top, _, _ in os.walk(run)] + list(root.glob("goldens/net/host*"))
        foreign.scatter(inner, 5 * bool(inner), ["notes.txt", "ckpt.pt"])
        done = served.call(*words)
        assert foreign.harmed() == [], words
        assert done.exit_code in statuses, (words, done.output)
    assert [path for path in root.glob("artifacts/**/*.*") if path.name in ("y.npy", "result.json")] == []
    assert list(root.glob("cache/*/*.sha256")) == []
    assert len(list(root.glob("shared/reports/*/junit.xml"))) >= 2


OP = ("compare", "-m", "given/dumps", "-g", "given/dumps", "-op", "a", "-out", "out")
CONVERT = ("convert", "-d", "given/dumps", "-out", "out")


@pytest.mark.parametrize(
    ("words", "refusal", "count"),
    [
        (("report", "--store", "store", "--out", "out"), 2, 3),
        (("import-profile", "given/profile.json", "--out", "out"), 2, 3),
        (("compare", "-m", "given/dumps", "-g", "given/dumps", "-advisor", "-out", "out"), 3, 2),
        (OP, 3, 6),
        (CONVERT, 3, 1),
    ],
    ids=["report", "import-profile", "compare", "compare -op", "convert"],
)
def test_an_output_replaces_only_an_earlier_one_of_goldruns(project, given, words, refusal, count):
    write_report(project.store, 0, [case()])
    assert [project.call(*words).exit_code for _ in range(2)] == [0, 0]
    written = [path for path in (project.folder / "out").iterdir() if not path.name.startswith("result_")]
    assert len(written) == count
    for path in written:
        ours = path.rename(project.folder / "ours")
        for plant in (lambda path: path.write_text("mine"), lambda path: path.symlink_to(project.folder / "ours")):
            plant(path)
            before, done = state_of(path), project.call(*words)
            assert (done.exit_code, f"{path.name} is in the way" in done.stderr) == (refusal, True)
            assert state_of(path) == before
            path.unlink()
        ours.rename(path)


def test_files_of_the_same_kind_from_other_tools_are_not_taken_for_goldruns(project, given):
    report = write_report(project.store, 0, [case()])
    pytests = '<?xml version="1.0" encoding="utf-8"?><testsuites name="pytest tests"><testsuite name="pytest"/>'
    project.write("out/junit.xml", f"{pytests}</testsuites>")
    assert project.call("report", "--store", "store", "--out", "out").exit_code == 2
    project.save("out/a_output_0.npy", X + 1)
    assert project.call(*OP).exit_code == 3
    assert np.array_equal(np.load(project.folder / "out" / "a_output_0.npy"), X + 1)
    pq.write_table(pa.table({"tensor": ["mine"]}), project.folder / "out" / "tensors.parquet")
    for folder in (project.folder / "out", report):
        before = state_of(folder / "tensors.parquet")
        assert project.call("compare", "-m", "given/dumps", "-g", "given/dumps", "-out", folder).exit_code == 3
        assert state_of(folder / "tensors.parquet") == before


def test_convert_leaves_a_foreign_list_and_mapping_alone(project, given):
    paths = [project.write(f"out/{name}", "1,cat\n") for name in ("convert_failed_file_list.txt", "mapping.csv")]
    assert project.call(*CONVERT).exit_code == 0
    write_dump(project.folder / "given" / "dumps", "n" * 300, [tensor(X)])
    assert "mapping.csv is in the way" in project.call(*CONVERT).stderr
    assert [path.read_text() for path in paths] == ["1,cat\n"] * 2
    paths[1].unlink()
    assert [project.call(*CONVERT).exit_code for _ in range(2)] == [0, 0]
    assert f"Op.{'n' * 300}.1.0.{TIME + 1}.output.0.npy" in paths[1].read_text()


def test_init_keeps_a_foreign_schema_renews_its_own_and_writes_through_no_link(project):
    project.model()
    schema = project.write("goldrun.schema.json", '{"mine": 1}')
    (project.folder / "model.yaml").symlink_to("absent")
    assert project.call("init", "model.onnx").exit_code == 2
    assert "left as it is" in project.call("init", "model.onnx", "--force").stdout
    assert (schema.read_text(), (project.folder / "absent").exists()) == ('{"mine": 1}', False)
    current = project.call("schema").stdout
    schema.write_text(current.replace("keep_days", "an_older_key"))
    project.call("init", "model.onnx", "--force")
    assert schema.read_text() == current


def test_gc_frees_a_released_stores_artifacts_and_cache(project):
    shutil.copytree(ROOT / "tests" / "stores" / "format-1" / "store", project.store.root)
    for report in project.store.root.glob("reports/*"):
        project.write(f"store/artifacts/{report.name}/host/outputs/0/y.npy", "1234")
    for digit in "01":  # The second entry was never finished.
        project.write(f"store/cache/build/{digit * 32}/model.onnx", "12")
        project.write(f"store/cache/build/{digit * 32}.lock", "process 7 on lab".ljust(200))
    project.write(f"store/cache/build/{'0' * 32}.sha256", "0" * 64)
    freed = collect_garbage(project.store, -1e5, 0, dry_run=False)
    assert (freed.runs, freed.cache_entries, freed.bytes) == (2, 2, 12)
    assert [*project.store.root.glob("artifacts/*"), *project.store.root.glob("cache/*/*/")] == []


def test_what_is_added_to_an_interrupted_run_is_not_the_resumed_runs(project):
    store, run_id = project.store, "20200101T000000000-abcd"
    with store.working_on(run_id):
        project.write(f"store/artifacts/{run_id}/a/first", "1")
    notes = project.write(f"store/artifacts/{run_id}/a/notes", "mine")
    with store.working_on(run_id):
        project.write(f"store/artifacts/{run_id}/b/second", "22")
    assert [collect_garbage(store, 0, 0, dry_run=False).bytes for _ in range(2)] == [3, 0]
    assert (notes.read_text(), (store.artifacts(run_id) / "b").exists()) == ("mine", False)
    copied = project.write(f"store/work/{run_id}/notes", "mine")
    with pytest.raises(InputError, match="is in the way"), store.working_on(run_id):
        pass
    assert copied.exists()
