"""The publish stage as a Prefect task."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from prefect.artifacts import create_markdown_artifact, create_table_artifact

from goldrun.report.remote import copy_report
from goldrun.report.render import SUMMARY
from goldrun.report.summary import summary_table
from goldrun.report.writing import publish_report
from goldrun.schemas.config.cases import Case
from goldrun.schemas.config.unattended import Publish
from goldrun.schemas.errors import GoldrunError
from goldrun.schemas.records import CaseResult, RunResult
from goldrun.store.layout import Store
from goldrun.store.results import UNSENT
from goldrun.tasks.stage import stage


@stage("publish")
def publish(
    store: Store, run_id: str, cases: Sequence[Case], results: Sequence[CaseResult], config_folder: Path
) -> RunResult:
    return publish_report(store, run_id, cases, results, config_folder)


@stage("publish-copy")
def publish_copy(run: RunResult, target: Publish) -> RunResult:
    """The run stays whole in the store, whatever becomes of its copy."""
    try:
        copy_report(run.report, target)
    except GoldrunError as error:
        (run.artifacts / UNSENT).write_text(str(error), "utf-8")
        return replace(run, problem=str(error))
    return run


def attach_artifacts(run: RunResult) -> None:
    """Shows the run in Prefect's UI, under keys that gather each config's history."""
    name = run.cases[0].name
    key = re.sub("[^a-z0-9]+", "-", f"goldrun-{name}".lower()).strip("-")[:200]
    if (summary := run.report / SUMMARY).exists():
        create_markdown_artifact(summary.read_text("utf-8"), key=f"{key}-summary")
    create_table_artifact(summary_table(run), key=f"{key}-cases")
