"""One case, from inputs to verdict, as a subflow."""

import shutil
import tempfile
import time
from pathlib import Path
from typing import Any

from prefect import State, flow
from prefect.states import Completed, Failed
from prefect.utilities.annotations import quote

from goldrun.checks.baseline.task import hold_against_baseline
from goldrun.checks.batches import plan_batches
from goldrun.devices.kinds import open_site
from goldrun.flows.interruptions import unmasking_interruptions
from goldrun.flows.server.leases import sharing_devices
from goldrun.history.task import check_history
from goldrun.profiles.speed import summarise
from goldrun.runtimes.context import CaseContext
from goldrun.schemas.config.cases import Case
from goldrun.schemas.errors import InputError, exit_code_of, explain
from goldrun.schemas.records import CaseResult
from goldrun.store.layout import Store
from goldrun.store.results import CaseFolder
from goldrun.system.locks import host_work
from goldrun.system.pulse import pulsing
from goldrun.tasks.build import build_app
from goldrun.tasks.compare import compare
from goldrun.tasks.convert import convert
from goldrun.tasks.deploy import deploy
from goldrun.tasks.diagnose import diagnose, in_batches
from goldrun.tasks.golden import make_goldens
from goldrun.tasks.inputs import make_inputs
from goldrun.tasks.profile import count, dump_tensors, time_app, time_operators


def _run_stages(context: CaseContext, run_id: str, folder: CaseFolder, scratch: Path, result: CaseResult) -> None:
    """Fills in `result` as it goes, so that an error keeps what was learnt before it."""
    profile = context.config.profile
    if context.baseline and context.baseline.model:
        result.baseline_digest = context.baseline.model.digest
    inputs = result.inputs = make_inputs(context)
    build = result.build = build_app(context, inputs)
    goldens = result.goldens = make_goldens(context, inputs, build, run_id, scratch, folder.logs)
    with host_work():
        batches = plan_batches(context, inputs, goldens)
    with open_site(context.case, scratch, folder.logs) as site:
        result.device_notes = site.board.notes
        result.hardware = deploy(site, build, inputs)
        result.timing, outputs = time_app(context, site, build, inputs)
        speed = result.speed = summarise(result.timing)
        build = result.build = build.computed_in(result.timing.precision)
        result.operators = time_operators(context, site, quote(result), folder.profile)  # type: ignore[call-overload]
        if profile.counters:
            result.counts = count(context, site, build, inputs, quote(result.timing))  # type: ignore[call-overload]
        dumps = dump_tensors(context, site, build, inputs) if profile.dump_samples and not batches else None
    # Quoted, or Prefect would search every tensor's record for futures.
    convert(quote(outputs), quote(dumps), folder)  # type: ignore[call-overload]
    if goldens.problem:
        raise InputError(goldens.problem)
    sifted = begun = None
    if batches:
        sifted, begun = in_batches(context, folder, quote(result), quote(batches), scratch)  # type: ignore[call-overload]
    result.conclude(compare(context, folder, inputs, build, goldens, speed, quote(sifted)))  # type: ignore[call-overload]
    diagnosis = diagnose(context, folder, quote(result), scratch, begun)  # type: ignore[call-overload]
    result.add_diagnosis(diagnosis, culprits_fail=context.config.diagnose.fail_on_culprit)
    if context.config.is_held_against_history:
        result.add_standing(check_history(context, quote(result), scratch, folder.logs))  # type: ignore[call-overload]
    if context.baseline:
        found = hold_against_baseline(context, folder, quote(result), scratch)  # type: ignore[call-overload]
        result.add_validation(found, needs_answer=context.config.validation.require_answer)


@flow(name="goldrun-case", persist_result=False)
def run_case(case: dict[str, Any], store: str, run_id: str, shared_server: bool = False) -> State[Any]:
    """Leaves the case's result in its folder among the run's artifacts. A `shared_server` locks the device too."""
    started = time.monotonic()
    context = CaseContext(Case.from_json(case), Store(Path(store)))
    if not context.store.work(run_id).is_dir():
        return Failed(
            message=f"{context.store.work(run_id)} is not here. The run has ended, or its store is not shared."
        )
    folder = CaseFolder.of(context.store, run_id, context.case.id)
    shutil.rmtree(folder.path, ignore_errors=True)  # What an interrupted try left.
    result = CaseResult.begin(context.case)
    try:
        with (
            unmasking_interruptions(),
            tempfile.TemporaryDirectory(dir=context.store.work(run_id)) as scratch,
            pulsing(context.store.work(run_id) / f"{context.case.id}.pulse"),
            sharing_devices(f"{result.name}, run {run_id}", through_server=shared_server),
        ):
            _run_stages(context, run_id, folder, Path(scratch), result)
    except Exception as error:  # Whatever went wrong, the case gets its row and the others go on.
        result.break_off(explain(error), exit_code_of(error))
        folder.write_traceback(error)
    if result.status != "passed" or result.culprits:
        with host_work():
            for damaged in filter(context.store.cache.is_damaged, result.folders_used):
                result.disown(f"{damaged} was altered or deleted while the case ran. Run again, which remakes it.")
    result.waive(context.config.waivers)
    result.duration_s = time.monotonic() - started
    folder.write_result(result)
    if result.is_waived:
        return Completed(name="Waived", message=result.reason)
    if result.status == "passed":
        return Completed(message="Every gate passed.")
    return Failed(name="GateFailed" if result.status == "failed" else "Failed", message=result.reason)
