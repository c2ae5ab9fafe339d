"""A whole run: its files are fixed, every case is run, and one report is published."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from prefect import State, flow
from prefect.states import Completed, Failed

from goldrun.flows.interruptions import unmasking_interruptions
from goldrun.flows.jobs import Job
from goldrun.flows.lanes import run_in_lanes, task_runner
from goldrun.flows.server.notices import post_run
from goldrun.report.summary import headline
from goldrun.schemas.config.document import Document
from goldrun.schemas.plans import Saved
from goldrun.store.layout import Store
from goldrun.store.results import read_plan, read_run
from goldrun.tasks.publish import attach_artifacts, publish, publish_copy
from goldrun.tasks.resolve import resolve


def _run_and_publish(
    store: Store, run_id: str, document: Saved[Document], *, resume: bool, shared_server: bool, in_zoo: bool
) -> State[Any]:
    cases, resolved = read_plan(store, run_id), resolve(store.root, run_id, document, resume)
    config, pending = cases[0].config, set(resolved.case_ids)
    prefix = f"{config.name} " if in_zoo else ""
    jobs = [
        Job(case, f"{prefix}[{n}/{len(cases)}] {case.label}", store, run_id, shared_server)
        for n, case in enumerate(cases, 1)
        if case.id in pending
    ]
    finished: Sequence[object] = ()
    if config.executor.kind == "workers":
        from goldrun.flows.server.workers import run_on_workers

        run_on_workers(jobs, config.executor.pool)
    else:
        finished = run_in_lanes(jobs, resolved, here=config.executor.kind == "threads")
    report = publish(store.root, run_id, document.read().folder, wait_for=finished or [resolved])
    if config.publish:
        publish_copy(report, config.publish, store.artifacts(run_id))
    run = read_run(store, run_id, cases)
    if config.notify and not in_zoo:
        post_run(config.notify, run)
    attach_artifacts(run)
    return (Completed if run.passed else Failed)(message=headline(run))


@flow(name="goldrun-run", flow_run_name="{run_id}", persist_result=False, validate_parameters=False)
def run_cases(
    store: str, run_id: str, document: Saved[Document], resume: bool, shared_server: bool, in_zoo: bool
) -> State[Any]:
    """Runs the planned cases that have no result yet. The plan is a file: it can outgrow a flow's parameters.

    A run `in_zoo` posts nothing, since the zoo posts one summary.
    """
    with unmasking_interruptions():
        return _run_and_publish(
            Store(Path(store)), run_id, document, resume=resume, shared_server=shared_server, in_zoo=in_zoo
        )


def start_run(
    store: Store, run_id: str, document: Saved[Document], *, resume: bool, shared_server: bool, in_zoo: bool
) -> State[Any]:
    cases = read_plan(store, run_id)
    runner = task_runner(cases[0].config.executor, len({case.device for case in cases}))
    own = run_cases.with_options(task_runner=runner)
    with unmasking_interruptions():
        return own(str(store.root), run_id, document, resume, shared_server, in_zoo, return_state=True)
