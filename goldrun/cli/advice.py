"""Chooses the one thing to do after a run."""

import shlex
from pathlib import Path

from goldrun.cli.text import nearby
from goldrun.schemas.errors import EXIT_PASSED
from goldrun.schemas.records import CaseResult, RunResult
from goldrun.store.layout import DEFAULT_STORE


def command_for(run: RunResult, *words: str) -> str:
    """Returns a goldrun command that works on the run's store."""
    store = run.report.parents[1]
    elsewhere = () if store == Path(DEFAULT_STORE).absolute() else ("--store", nearby(store))
    return shlex.join(("goldrun", *words, *elsewhere))


def _after_culprit(run: RunResult, case: CaseResult) -> str:
    culprit = case.culprits[0]
    name = culprit.module or culprit.operator
    if culprit.step == "export":
        return f"Mend the export of {name}, which no longer computes what its source does."
    if culprit.kind in ("overflow", "rounding"):
        return f"Keep {name} in float32 with app.keep_float, or add --set diagnose.search=true to find what to keep."
    if culprit.reproducer:
        return f"Look at {name}. Its reproducer, below, shows the fault on that piece alone."
    return f"Look at {name} in the report: {command_for(run, 'report')}"


def _after_failure(run: RunResult, case: CaseResult) -> str:
    kinds, diagnosis = {check.partition(".")[0] for check in case.failed_checks}, case.diagnosis
    if diagnosis and diagnosis.remedy:
        return "Copy the lines below into the config. A build with them passed the gates on accuracy."
    if case.culprits:
        return _after_culprit(run, case)
    if diagnosis and diagnosis.ranking and diagnosis.ranking.next_step:
        return diagnosis.ranking.next_step
    if "history" in kinds:
        return f"See what has changed since the run before: {command_for(run, 'diff', 'previous', 'latest')}"
    if kinds == {"speed"}:
        return f"See which operators take the time: {command_for(run, 'report')}"
    return f"Read the reasons below, and then the report: {command_for(run, 'report')}"


def next_step(run: RunResult) -> str:
    unsound = [case for case in run.cases if case.exit_code != EXIT_PASSED]
    if failed := [case for case in unsound if case.status == "failed"]:
        return _after_failure(run, next((case for case in failed if case.culprits), failed[0]))
    if unsound or run.problem:
        return "Mend the error below, and run the same command again."
    if suspects := [case for case in run.cases if case.culprits and not case.is_waived]:
        return _after_culprit(run, suspects[0])
    if any(case.inputs and case.inputs.synthetic for case in run.cases):
        return "Name real data under `inputs` in the config, since this run's inputs were made up."
    if any(text.startswith("whether ") for case in run.cases for text in case.not_checked):
        return "Add more samples. These pass, but are too few to show that other data would."
    return f"Nothing needs mending. The report has the tensors and the operators' times: {command_for(run, 'report')}"
