"""Hands a run's cases to the workers of a Prefect work pool, through a queue for each device."""

import os
import signal
import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NoReturn
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.deployments import run_deployment
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectAlreadyExists, PrefectHTTPStatusError
from prefect.settings import get_current_settings
from prefect.states import Cancelled, Cancelling
from prefect.types.entrypoint import EntrypointType

from goldrun.flows.case import run_case
from goldrun.flows.jobs import Job
from goldrun.store.layout import slug
from goldrun.system.progress import log

_POLL_S = 1


def _make_pool(client: SyncPrefectClient, pool: str, devices: Iterable[str]) -> None:
    """Makes the pool and its queues through the client: Prefect's command would have the server fetch a catalogue."""
    from prefect.workers.process import ProcessWorker

    template = ProcessWorker.get_default_base_job_template()
    with suppress(ObjectAlreadyExists):
        client.create_work_pool(WorkPoolCreate(name=pool, type="process", base_job_template=template))
    for device in devices:
        try:
            client.request("POST", "/work_pools/{pool}/queues", path_params={"pool": pool}, json={"name": slug(device)})  # type: ignore[arg-type]
        except PrefectHTTPStatusError as error:
            if error.response.status_code != 409:
                raise


def become_worker(pool: str, devices: Sequence[str]) -> NoReturn:
    """Replaces this process with Prefect's worker, which inherits the variables that switch telemetry off."""
    with get_client(sync_client=True) as client:
        _make_pool(client, pool, devices)
    command = [sys.executable, "-P", "-m", "prefect", "worker", "start", "--pool", pool, "--type", "process"]
    command += ["--install-policy", "never", *(f"--work-queue={slug(device)}" for device in devices)]
    settings = {
        "PREFECT_WORKER_QUERY_SECONDS": "2",
        **os.environ,
        "PREFECT_API_URL": str(get_current_settings().api.url),
    }
    # Prefect turns SIGTERM into SIGINT, which a job that a script put in the background ignores.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.execve(sys.executable, command, settings)


class _Queue:
    """Sends one device's cases, each when the one before has ended, so that two runs take turns."""

    def __init__(self, client: SyncPrefectClient, deployment: UUID, jobs: Sequence[Job]) -> None:
        self._client, self._deployment, self.jobs = client, deployment, list(jobs)
        self._sent: UUID | None = None
        self._deadline = 0.0

    def _send(self, job: Job) -> None:
        log.info("waiting for a worker", extra={"case": job.title})
        queue, wait_s = slug(job.case.device), job.case.config.devices[job.case.device].wait_s
        run = run_deployment(
            self._deployment, parameters=job.parameters, flow_run_name=job.case.label, work_queue_name=queue, timeout=0
        )
        self._sent, self._deadline = run.id, time.monotonic() + wait_s  # type: ignore[union-attr]

    def _give_up(self, why: str) -> None:
        self.withdraw()
        while self.jobs:
            self.jobs.pop(0).finish(why)

    def advance(self) -> None:
        job = self.jobs[0]
        if self._sent is None:
            self._send(job)
            return
        state, config = self._client.read_flow_run(self._sent).state, job.case.config
        assert state
        if state.is_final():
            self._sent = None
            self.jobs.pop(0).finish(f"Its worker left no result. {state.message or ''}")
        elif not state.is_running() and time.monotonic() > self._deadline:
            command = f"goldrun worker --pool {config.executor.pool} --device {job.case.device}"
            self._give_up(f"No worker took it within the device's wait_s. Start one with `{command}`.")
        elif state.is_running() and job.is_abandoned():
            self._give_up("Its worker died while running it.")

    def withdraw(self) -> None:
        if self._sent and (state := self._client.read_flow_run(self._sent).state) and not state.is_final():
            self._client.set_flow_run_state(self._sent, Cancelled() if state.is_scheduled() else Cancelling())
        self._sent = None


def run_on_workers(jobs: Sequence[Job], pool: str) -> None:
    devices = dict.fromkeys(job.case.device for job in jobs)
    with get_client(sync_client=True) as client:
        _make_pool(client, pool, devices)
        deployment = RunnerDeployment.from_flow(
            run_case, pool, work_pool_name=pool, entrypoint_type=EntrypointType.MODULE_PATH
        )
        own: UUID = deployment.apply()  # type: ignore[assignment]
        queues = [_Queue(client, own, [job for job in jobs if job.case.device == device]) for device in devices]
        try:
            while queues := [queue for queue in queues if queue.jobs]:
                for queue in queues:
                    queue.advance()
                time.sleep(_POLL_S)
        finally:
            for queue in queues:
                queue.withdraw()
