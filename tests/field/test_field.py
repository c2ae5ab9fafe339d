"""Faults that nobody planted, and sound models that look faulty."""

import pytest

import goldrun
from tests.field.verdicts import CASES, RIGHT, build


def test_every_case_has_a_verdict():
    assert {path.stem for path in CASES.glob("*.py")} - {"__init__", "making"} == set(RIGHT)


@pytest.mark.slow
@pytest.mark.parametrize("name", RIGHT)
def test_a_public_bug_report_gets_its_right_verdict(served, name):
    run = goldrun.run(build(name, served.folder), served.store.root)
    assert RIGHT[name](run), [(case.status, case.reason, case.culprits, case.notes) for case in run.cases]
