"""One odd file does not stop a store."""

import json
import logging
import shutil

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import goldrun
from goldrun.checks.goldens.approved import approved_goldens
from goldrun.schemas.config.root import ApprovedGolden
from goldrun.schemas.errors import InputError
from goldrun.system.progress import log
from tests.project import ROOT
from tests.stored import case, write_report

FUTURE = "20990101T000000000-0000"


@pytest.fixture
def released(project):
    """The ids of two real runs."""
    shutil.copytree(ROOT / "tests" / "stores" / "format-1", project.folder, dirs_exist_ok=True)
    return sorted(path.name for path in project.store.root.glob("reports/*"))


@pytest.fixture
def said(monkeypatch):
    """goldrun's warnings. caplog would miss a run's, as a run silences its handler with Prefect's."""
    messages, handler = [], logging.Handler(logging.WARNING)
    handler.emit = lambda record: messages.append(record.getMessage())
    monkeypatch.setattr(log, "handlers", [handler])
    return messages


def answer(project, *words):
    done = project.call(*words, "--store", "store", "--json")
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout)


def save_with_pandas(path, change=lambda frame: frame):
    change(pd.read_parquet(path)).to_parquet(path)


def with_other_types(frame):
    frame = frame.astype({"case_id": "category"}).assign(mine=1).set_axis(range(9, 9 + len(frame)))
    return frame[frame.columns[::-1]].convert_dtypes()


@pytest.mark.parametrize("change", [lambda frame: frame, with_other_types], ids=["as it is", "other types"])
def test_tables_that_pandas_saved_again_are_simply_read(project, released, said, change):
    def shown():
        answers = [answer(project, *words) for words in (["history"], ["diff", *released], ["report", "--rebuild"])]
        folder = project.store.report(released[1])
        return answers, [(folder / name).read_text() for name in ("report.html", "junit.xml", "summary.md")]

    before = shown()
    for run_id in reversed(released):
        for path in project.store.report(run_id).glob("*.parquet"):
            save_with_pandas(path, change)
        assert shown() == before
    assert said == []


def edit(**columns):
    return lambda path: save_with_pandas(path, lambda frame: frame.assign(**columns))


ODD = {
    "unrelated": lambda path: pq.write_table(pa.table({"name": [1], "price": [2.5]}), path),
    "another of the run's": lambda path: shutil.copy(path.with_name("timings.parquet"), path),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:300]),
    "empty folder": lambda path: [each.unlink() for each in path.parent.iterdir()],
    "no rows": lambda path: save_with_pandas(path, lambda frame: frame[:0]),
    "words for numbers": edit(latency_p50_ms="fast"),
    "no date": edit(started_at=None),
    "broken JSON": edit(metrics="{"),
}


@pytest.mark.parametrize("spoil", ODD.values(), ids=ODD)
def test_an_odd_run_is_named_once_and_skipped(project, said, spoil):
    first, middle, last, future = (write_report(project.store, night, [case()]) for night in (0, 1, 2, 30_000))
    for folder in (middle, future):
        spoil(folder / "cases.parquet")
    project.store.report("20269999T999999999-0000").mkdir()

    def named():
        found = [sum(folder.name in message for message in said) for folder in (middle, future)]
        said.clear()
        return found

    assert ([trend["runs"] for trend in answer(project, "history")], named()) == ([2], [1, 1])
    sides = answer(project, "diff", "previous", "latest")
    assert (sides["a"], sides["b"], named()) == (first.name, last.name, [1, 1])
    assert (answer(project, "report")["run_id"], named()) == (last.name, [1, 1])
    assert answer(project, "accept", "latest")["run_id"] == last.name
    done = project.call("report", future.name, "--store", "store")
    assert (done.exit_code, "cases.parquet" in done.stderr) == (2, True)


@pytest.mark.parametrize("name", ["tensors", "ops", "timings", "counters"])
def test_a_page_and_a_diff_do_without_a_table_that_is_unrelated(project, released, said, name):
    ODD["unrelated"](path := project.store.report(released[1]) / f"{name}.parquet")
    answer(project, "diff", *released)
    assert "dense1" in answer(project, "report")["problems"][0]["sentence"]
    assert (str(path) in "".join(said), path.with_name("report.html").exists()) == (True, True)


def test_a_gated_run_and_its_approval_pass_over_odd_files(served, released, said):
    root, (approval,) = served.store.root, served.store.root.glob("goldens/*/*/*")
    save_with_pandas(served.store.report(released[0]) / "cases.parquet")
    odd = [served.write("store/accepted/cut.parquet", next(root.glob("accepted/*")).read_bytes()[:100])]
    ODD["unrelated"](root / "accepted" / "prices.parquet")
    odd += [root / "accepted" / "prices.parquet", served.store.report(FUTURE), approval.with_name(FUTURE)]
    for folder in odd[2:]:
        folder.mkdir()
    settings = {"golden": {"kind": "approved"}, "history": {"gate": True}}
    run = goldrun.run(served.folder / "net.yaml", root, settings=settings)
    assert (run.passed, (run.report / "report.html").exists()) == (True, True)
    assert answer(served, "approve", "latest", "--yes")["run_id"] == run.run_id
    assert [path for path in odd if str(path) not in "".join(said)] == []


def test_a_damaged_approval_stops_only_the_runs_that_it_might_judge(project, released, said):
    (folder,) = project.store.root.glob("goldens/*/*/*")
    record = json.loads((folder / "approval.json").read_bytes())

    def goldens():
        key, hashes = ("net", record["case_id"]), (record["model_hash"], record["inputs_hash"])
        return approved_goldens(ApprovedGolden(kind="approved"), project.store, key, FUTURE, *hashes)

    older = project.write(folder.with_name("20200101T000000000-0000") / "approval.json", "{")
    assert (goldens().digest, str(older) in "".join(said)) == (record["tensors_hash"], True)
    older.parent.rename(folder.with_name("20980101T000000000-0000"))
    with pytest.raises(InputError, match="is damaged"):
        goldens()
