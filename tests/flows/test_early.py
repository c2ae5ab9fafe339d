"""Stages that start before Prefect can run them."""

import sys
import threading

import pytest

from goldrun.system.process import run_process
from goldrun.tasks._stage import early_stages, stage


def test_a_task_takes_over_the_result_or_the_error_only_for_the_same_arguments():
    calls = []

    @stage("halve")
    def halve(number):
        calls.append(number)
        return 1 / number

    with early_stages() as early:
        early.start(halve, 4).result()
        assert (halve.fn(2), halve.fn(4), calls) == (0.5, 0.25, [4, 2])
        assert (halve.fn(4), calls) == (0.25, [4, 2, 4])
        early.start(halve, 0)
        with pytest.raises(ZeroDivisionError):
            halve.fn(0)
        assert calls.count(0) == 1


def test_leaving_ends_a_program_that_an_early_stage_waits_for():
    has_begun = threading.Event()

    @stage("sleep")
    def sleep():
        has_begun.set()
        return run_process([sys.executable, "-c", "import time; time.sleep(600)"], timeout_s=600)

    with early_stages() as early:
        started = early.start(sleep)
        has_begun.wait()
    assert isinstance(started.exception(), KeyboardInterrupt)
