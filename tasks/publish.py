"""The publish stage writes the run's report from its cases' results."""

import re
from pathlib import Path

from prefect.artifacts import create_markdown_artifact, create_table_artifact

from goldrun.report.provenance import provenance
from goldrun.report.remote import copy_report
from goldrun.report.render import SUMMARY
from goldrun.report.summary import summary_table
from goldrun.report.writing import publish_report
from goldrun.schemas.config.unattended import Publish
from goldrun.schemas.errors import GoldrunError
from goldrun.schemas.records import RunResult
from goldrun.store.layout import Store
from goldrun.store.results import UNSENT, read_plan, read_run, saved_plan
from goldrun.tasks._stage import stage


@stage("publish")
def publish(store_root: Path, run_id: str, config_folder: Path) -> Path:
    """Returns the report's folder."""
    cases = read_plan(store := Store(store_root), run_id)
    results = read_run(store, run_id, cases).cases
    if len(results) < len(cases):
        raise GoldrunError("Some cases left no result.")
    return publish_report(store, run_id, cases, results, provenance(config_folder), store.report(run_id))


@stage("publish")
def publish_apart(store_root: Path, run_id: str, case_id: str, commit: str | None, target: Path) -> Path:
    """Writes one case's report outside the store's reports, where it is neither the latest run nor part of a trend."""
    plan = saved_plan(store := Store(store_root), run_id, case_id).read()
    origin = {**provenance(store_root), "git_commit": commit, "git_dirty": False if commit else None}
    return publish_report(store, run_id, [plan.case], read_run(store, run_id, [plan.case]).cases, origin, target)


@stage("publish-copy")
def publish_copy(report: Path, target: Publish, artifacts: Path) -> None:
    """The run stays whole in the store, whatever becomes of its copy."""
    try:
        copy_report(report, target)
    except GoldrunError as error:
        (artifacts / UNSENT).write_text(str(error), "utf-8")


def attach_artifacts(run: RunResult) -> None:
    """Shows the run in Prefect's UI, under keys that gather each config's history."""
    name = run.cases[0].name
    key = re.sub("[^a-z0-9]+", "-", f"goldrun-{name}".lower()).strip("-")[:200]
    if (summary := run.report / SUMMARY).exists():
        create_markdown_artifact(summary.read_text("utf-8"), key=f"{key}-summary")
    create_table_artifact(summary_table(run), key=f"{key}-cases")
