"""Runs a run's cases here or on Dask: those of one device in turn, and different devices side by side."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.task_runners import TaskRunner, ThreadPoolTaskRunner
from prefect.transactions import Transaction

from goldrun.devices.kinds import open_device
from goldrun.flows.case import run_case
from goldrun.flows.interruptions import unmasking_interruptions
from goldrun.flows.jobs import Job
from goldrun.schemas.config.cases import Case
from goldrun.schemas.config.unattended import Executor
from goldrun.schemas.errors import explain
from goldrun.schemas.plans import Saved
from goldrun.system.progress import log
from goldrun.system.stopping import Stop, current_stop, passing_on_interruptions
from goldrun.tasks.resolve import Resolved

_POLL_S = 1
_UNEXPLAINED = "See the logs of the scheduler and its workers, which all need this version of goldrun."


def hardware_of(cases: Sequence[Case], scratch: Path) -> Iterator[str]:
    """Yields each case's device as a text that is the same for two names of one piece of hardware."""
    identities: dict[str, str] = {}
    for case in cases:
        config = case.config.devices[case.device]
        if (key := config.model_dump_json()) not in identities:
            try:
                identities[key] = config.lock or open_device(config, scratch).identity
            except Exception:  # Its cases will say what is wrong with it.
                identities[key] = case.device
        yield identities[key]


def lanes_of(jobs: Sequence[Job]) -> list[list[Job]]:
    """Two names for one piece of hardware share a lane."""
    lanes: dict[str, list[Job]] = {}
    identities = hardware_of([job.case for job in jobs], jobs[0].store.work(jobs[0].run_id)) if jobs else ()
    for job, identity in zip(jobs, identities, strict=True):
        lanes.setdefault(identity, []).append(job)
    return list(lanes.values())


def _run_lane(jobs: Sequence[Job]) -> None:
    failures: list[str] = []
    for job in jobs:
        current_stop.get().check()
        # Each try at a dead server takes Prefect's client a minute, so two in a row are the last.
        if len(failures) > 1:
            job.finish(failures[-1])
            continue
        log.info("starting", extra={"case": job.title})
        try:
            with unmasking_interruptions():
                subflow = run_case.with_options(flow_run_name=job.case.label.replace("{", "{{").replace("}", "}}"))
                message, failures = subflow(**job.parameters, return_state=True).message, []
        except Exception as error:  # Prefect could not record the subflow.
            failures.append(message := f"The Prefect server failed. {explain(error)}")
        job.finish(message)


def _run_lane_afar(jobs: Sequence[Job]) -> None:
    """No signal reaches a cluster's worker, so it watches for the end of the run."""
    store, run_id, done = jobs[0].store, jobs[0].run_id, threading.Event()
    token = current_stop.set(stop := Stop())

    def watch() -> None:
        while not done.wait(_POLL_S):
            if not store.is_running(run_id):
                stop.set()
                return

    threading.Thread(target=watch, daemon=True).start()
    try:
        # Dask would take it for its own, and end the worker.
        with suppress(KeyboardInterrupt):
            _run_lane(jobs)
    finally:
        done.set()
        current_stop.reset(token)


def _run_saved_lane(lane: Saved[list[Job]]) -> Saved[list[Job]]:
    # Prefect joins a task and all tasks inside it in one transaction. One stage that fails, or is only tried again,
    # would then have every stage of the device's cases recorded as rolled back.
    jobs, token = lane.read(), Transaction.__var__.set(cast(Transaction, None))
    try:
        (_run_lane_afar if jobs[0].case.config.executor.address else _run_lane)(jobs)
    finally:
        Transaction.__var__.reset(token)
    return lane


# Dask pickles a task's function with all that it names, so it names only another function.
@task(name="device", cache_policy=NO_CACHE, persist_result=False)
def _lane_task(lane: Saved[list[Job]], resolved: Resolved) -> Saved[list[Job]]:
    return _run_saved_lane(lane)


def task_runner(executor: Executor, devices: int) -> TaskRunner[Any]:
    if executor.kind != "dask":
        return ThreadPoolTaskRunner(max_workers=executor.parallel)
    from prefect_dask.task_runners import DaskTaskRunner

    if executor.address:
        return DaskTaskRunner(address=executor.address, client_kwargs={"timeout": 20})
    cluster = {"n_workers": min(executor.parallel, devices), "threads_per_worker": 1, "memory_limit": 0}
    quiet = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    env = {"PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL"}
    return DaskTaskRunner(cluster_kwargs={**cluster, **quiet, "env": env})


def run_in_lanes(jobs: Sequence[Job], resolved: Resolved, *, here: bool) -> Sequence[object]:
    """Runs one task for each device with the flow's task runner. Returns what publishing must wait for."""
    lanes = lanes_of(jobs)
    saved = [Saved.of(lane, lane[0].store.work(lane[0].run_id)) for lane in lanes]
    if here and len(lanes) == 1:
        return [_lane_task(saved[0], resolved)]
    with passing_on_interruptions():
        futures = [_lane_task.submit(lane, resolved) for lane in saved]
        for lane, future in zip(lanes, futures, strict=True):
            future.wait()
            for job in (job for job in lane if not (here and job.folder.read_result())):
                job.finish(f"The worker that had this case failed. {future.state.message or _UNEXPLAINED}")
    # Prefect lets nothing follow a task that crashed, whose cases have their rows all the same.
    return [future for future in futures if future.state.is_completed()]
