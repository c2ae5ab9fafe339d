import shutil

import pytest

from goldrun.store.cache import Cache
from goldrun.store.layout import Store, new_run_id


def make(folder):
    (folder / "deep").mkdir()
    (folder / "deep" / "data").write_text("right")


@pytest.mark.parametrize(
    "damage",
    [
        lambda folder: (folder / "deep" / "data").write_text("wrong"),
        lambda folder: (folder / "deep" / "data").unlink(),
        lambda folder: (folder / "extra").touch(),
        lambda folder: folder.with_suffix(".sha256").unlink(),
        shutil.rmtree,
    ],
)
def test_a_damaged_entry_is_made_again(tmp_path, damage):
    cache = Cache(tmp_path)
    first = cache.get("build", "key", make)
    assert (first.cached, cache.get("build", "key", make).cached) == (False, True)
    damage(first.folder)
    again = cache.get("build", "key", make)
    assert (again.cached, again.digest) == (False, first.digest)


def test_a_failed_attempt_is_not_cached(tmp_path):
    def fail(folder):
        make(folder)
        raise RuntimeError

    with pytest.raises(RuntimeError):
        Cache(tmp_path).get("build", "key", fail)
    assert not Cache(tmp_path).get("build", "key", make).cached


def test_a_run_clears_a_killed_runs_scratch_but_not_a_live_ones(tmp_path):
    store = Store(tmp_path)
    live, killed, unmarked = (f"20260101T00000000{n}-0000" for n in range(3))
    with store.working_on(live):
        (store.work(killed) / "dumps").mkdir(parents=True)
        (store.work(killed) / "alive.lock").touch()
        store.work(unmarked).mkdir()
        (store.work(f"{killed}-freed") / "dumps").mkdir(parents=True)
        with store.working_on(new := new_run_id()):
            assert {path.name for path in store.root.glob("work/*")} == {live, new, "sweep.lock"}
    assert not store.work(live).exists()
