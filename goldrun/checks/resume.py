"""Takes up a run that was interrupted."""

import shutil
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from goldrun.checks.goldens.choice import case_goldens
from goldrun.data.prepare import prepare_inputs
from goldrun.runtimes.context import CaseContext
from goldrun.schemas.config.cases import Case
from goldrun.schemas.errors import GoldrunError, InputError
from goldrun.schemas.records import CaseResult
from goldrun.store.layout import Store
from goldrun.store.results import CaseFolder, read_plan
from goldrun.system.locks import host_work
from goldrun.system.progress import log


def interrupted_run(store: Store, cases: Sequence[Case]) -> str:
    """The latest that has exactly these cases."""
    wanted, others = [case.to_json() for case in cases], 0
    for run_id in sorted((path.parent.name for path in store.root.glob("artifacts/*/plan.json")), reverse=True):
        if not (store.report(run_id).exists() or store.is_running(run_id)):
            with suppress(ValueError):
                planned = read_plan(store, run_id)
                if [case.to_json() for case in planned] == wanted:
                    return run_id
                others += planned[0].config.name == cases[0].config.name
    why = (
        "The config, --set or --device differs from the interrupted run's" if others else "No run of it was interrupted"
    )
    raise InputError(f"{why}, so there is nothing to resume in {store.root}. Run it without --resume.")


def _still_holds(context: CaseContext, run_id: str, result: CaseResult) -> bool:
    """It reached a verdict, on what the case would use today."""
    if result.status == "error" or not (result.inputs and result.build and result.goldens):
        return False
    with suppress(GoldrunError), tempfile.TemporaryDirectory(dir=context.store.work(run_id)) as scratch:
        inputs = prepare_inputs(context.input_plan, context.config.seed, context.store.cache)
        build, baseline = context.app.build(inputs), context.baseline and context.baseline.model
        goldens = case_goldens(context, inputs, build, run_id, Path(scratch), Path(scratch))
        before = result.inputs.digest, result.build.digest, result.goldens.digest, result.baseline_digest
        return before == (inputs.digest, build.digest, goldens.digest, baseline and baseline.digest)
    return False


def drop_outdated_results(store: Store, run_id: str, cases: Sequence[Case]) -> None:
    kept = 0
    for case in cases:
        folder = CaseFolder.of(store, run_id, case.id)
        with host_work():
            if (result := folder.read_result()) and _still_holds(CaseContext(case, store), run_id, result):
                kept += 1
            else:
                shutil.rmtree(folder.path, ignore_errors=True)
    log.info("resuming %s, with %d of %d cases finished", run_id, kept, len(cases), extra={"lasting": True})
