"""A whole run: every case, then one report."""

from pathlib import Path
from typing import Any

from prefect import State, flow
from prefect.states import Completed, Failed
from prefect.utilities.annotations import quote

from goldrun.flows.interruptions import unmasking_interruptions
from goldrun.flows.jobs import Job
from goldrun.flows.lanes import run_in_lanes, task_runner
from goldrun.flows.server.notices import post_run
from goldrun.report.summary import headline
from goldrun.schemas.errors import GoldrunError
from goldrun.store.layout import Store
from goldrun.store.results import read_plan, read_run
from goldrun.tasks.publish import attach_artifacts, publish, publish_copy


def _run_and_publish(store: Store, run_id: str, config_folder: Path, *, shared_server: bool) -> State[Any]:
    cases = read_plan(store, run_id)
    config = cases[0].config
    jobs = [
        Job(case, f"[{n}/{len(cases)}] {case.label}", store, run_id, shared_server) for n, case in enumerate(cases, 1)
    ]
    jobs = [job for job in jobs if job.folder.read_result() is None]
    if config.executor.kind == "workers":
        from goldrun.flows.server.workers import run_on_workers

        run_on_workers(jobs, config.executor.pool)
    else:
        run_in_lanes(jobs, here=config.executor.kind == "threads")
    results = read_run(store, run_id, cases).cases
    if len(results) < len(cases):
        raise GoldrunError("Some cases left no result.")
    run = publish(store, run_id, quote(cases), quote(results), config_folder)
    if config.publish:
        run = publish_copy(quote(run), config.publish)  # type: ignore[call-overload]
    if config.notify:
        post_run(config.notify, run)
    attach_artifacts(run)
    return (Completed if run.passed else Failed)(message=headline(run))


@flow(name="goldrun-run", flow_run_name="{run_id}", persist_result=False)
def run_cases(store: str, run_id: str, config_folder: str, shared_server: bool = False) -> State[Any]:
    """Runs the planned cases that have no result yet. The plan is a file: it can outgrow a flow's parameters."""
    with unmasking_interruptions():
        return _run_and_publish(Store(Path(store)), run_id, Path(config_folder), shared_server=shared_server)


def start_run(store: Store, run_id: str, config_folder: Path, *, shared_server: bool) -> State[Any]:
    cases = read_plan(store, run_id)
    runner = task_runner(cases[0].config.executor, len({case.device for case in cases}))
    own = run_cases.with_options(task_runner=runner)
    with unmasking_interruptions():
        return own(str(store.root), run_id, str(config_folder), shared_server, return_state=True)
