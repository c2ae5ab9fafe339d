"""What a run prints while it works, and when it has ended."""

import time

import pytest
from rich.console import Console

from goldrun.cli import progress
from goldrun.cli.text import fitted_table
from goldrun.system.progress import log
from tests.project import MLP, WEIGHTS


def test_a_pass_leads_with_its_verdict_and_keeps_the_profile_for_verbose(served):
    config = served.config(profile={"operator_runs": 1}, devices={"host": {"kind": "local"}})
    brief, verbose = (served.call("run", config, *flag).stdout for flag in ((), ["--verbose"]))
    assert brief.splitlines()[:2] == [
        "net: 1 passed",
        "Next: Name real data under `inputs` in the config, since this run's inputs were made up.",
    ]
    assert (brief.count("\n──"), verbose.count("\n──")) == (1, 2)
    for words in ("A peak is unknown", "Metrics kernel"):
        assert (words in brief, words in verbose) == (False, True)


@pytest.mark.slow
def test_a_failure_names_its_operator_first_and_a_command_names_another_store(served):
    served.model(MLP, WEIGHTS | {"w2": 2 * WEIGHTS["w2"]}, name="wrong.onnx")
    served.model()
    config = served.config(app={"model": "wrong.onnx"}, golden={"kind": "reference", "model": "model.onnx"})
    assert served.call("run", config).stdout.splitlines()[1].startswith("Next: Look at dense2. Its reproducer")
    slow = served.call("run", served.config(gates={"latency_p50_ms": 1e-9}), "--store", "my store").stdout
    assert slow.splitlines()[1] == "Next: See which operators take the time: goldrun report --store 'my store'"


@pytest.mark.parametrize(("figures", "lost"), [(2, 0), (6, 0), (12, 6)])
def test_a_table_fits_100_columns_and_no_figure_is_broken(figures, lost):
    label = "board " + " ".join(f"axis{number}=value" for number in range(7))
    row = {"case": label, "status": "passed"} | {f"metric {n} (golden)": f"0.{n:02}1234" for n in range(figures)}
    table, left_out = fitted_table([row], 1000)
    with (console := Console(width=1000)).capture() as printed:
        console.print(table)
    assert max(map(len, printed.get().splitlines())) <= 100
    assert left_out == list(row)[len(row) - lost :]
    assert all(word in printed.get() for column in row.keys() - left_out for word in row[column].split())


def test_without_a_terminal_a_long_stage_says_what_it_does_and_what_remains(monkeypatch, capsys):
    monkeypatch.setattr(progress, "SILENCE_S", 0.2)
    printed = ""
    with progress.live_progress():
        log.info("starting", extra={"case": "[1/3] board"})
        for stage in ("golden", "build"):
            log.info(stage, extra={"stage": stage})
        log.debug("build has ended", extra={"ended": "build"})
        while printed.count("\n") < 2:
            time.sleep(0.05)
            printed += capsys.readouterr().err
        log.info("passed", extra={"case": "[1/3] board", "finished": True})
    first, second = printed.splitlines()[:2]
    assert first == "[1/3] board: starting"
    assert second.startswith("[1/3] board: still computing the goldens, after ")
    assert second.endswith("to come: the copy to the device, the timing, the comparison, the diagnosis, 2 later cases")
