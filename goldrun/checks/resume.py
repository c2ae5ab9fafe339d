"""Takes up a run that was interrupted."""

import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from goldrun.checks.goldens.choice import case_goldens
from goldrun.data.prepare import prepare_inputs
from goldrun.runtimes.context import open_context
from goldrun.schemas.config.cases import Case
from goldrun.schemas.errors import GoldrunError, InputError
from goldrun.schemas.plans import CasePlan
from goldrun.schemas.records import CaseResult
from goldrun.store.layout import Store, is_run_id
from goldrun.store.results import CaseFolder, read_plan


def interrupted_run(store: Store, cases: Sequence[Case]) -> str:
    """Returns the id of the latest interrupted run that has exactly these cases."""
    wanted, others = [case.to_json() for case in cases], 0
    for run_id in sorted((path.parent.name for path in store.root.glob("artifacts/*/plan.json")), reverse=True):
        if is_run_id(run_id) and not (store.report(run_id).exists() or store.is_running(run_id)):
            with suppress(ValueError, LookupError, TypeError):
                planned = read_plan(store, run_id)
                if [case.to_json() for case in planned] == wanted:
                    return run_id
                others += planned[0].config.name == cases[0].config.name
    differs = "The config, --set or --device differs from the interrupted run's"
    why = differs if others else "No run of this config was interrupted"
    raise InputError(f"{why}, so there is nothing to resume in {store.root}. Run it without --resume.")


def _still_holds(plan: CasePlan, result: CaseResult) -> bool:
    """Tells whether the result is a verdict on the same files, build and goldens that the case would get today."""
    if result.status == "error" or result.plan_digest != plan.digest or not (result.build and result.goldens):
        return False
    context = open_context(plan.case, Store(plan.store))
    with suppress(GoldrunError), tempfile.TemporaryDirectory(dir=context.store.work(plan.run_id)) as scratch:
        inputs = plan.inputs or prepare_inputs(context.input_plan, context.config.seed, context.store.cache)
        build = context.app.build(inputs)
        goldens = case_goldens(context, inputs, build, plan.run_id, Path(scratch))
        return (result.inputs, result.build.digest, result.goldens.digest) == (inputs, build.digest, goldens.digest)
    return False


def keeps_result(plan: CasePlan) -> bool:
    """Tells whether the case has a result that still holds. One that does not is dropped."""
    folder = CaseFolder.of(Store(plan.store), plan.run_id, plan.case.id)
    if (result := folder.read_result()) and _still_holds(plan, result):
        return True
    folder.result_file.unlink(missing_ok=True)
    return False
