from types import SimpleNamespace

from goldrun.flows import lanes
from goldrun.system.process import run_process


def test_a_lane_on_a_cluster_stops_with_its_run_and_spares_the_worker(project, monkeypatch):
    finished = []
    monkeypatch.setattr(lanes, "_POLL_S", 0.05)
    monkeypatch.setattr(lanes, "_run_lane", lambda _: finished.append(run_process(["sleep", "30"], timeout_s=20)))
    lanes._run_lane_afar([SimpleNamespace(store=project.store, run_id="ended")])
    assert not finished
