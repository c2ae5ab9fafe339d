"""Gives a run's first stages a start while its Prefect server is still loading."""

from collections.abc import Callable

from goldrun.checks.goldens.choice import goldens_need_build
from goldrun.schemas.config.document import Document
from goldrun.schemas.plans import Saved
from goldrun.store.layout import Store
from goldrun.store.results import saved_plan, scratch_of
from goldrun.tasks._stage import EarlyStages
from goldrun.tasks.golden import make_goldens
from goldrun.tasks.inputs import make_inputs
from goldrun.tasks.resolve import resolve


def start_first_stages(
    early: EarlyStages, store: Store, run_id: str, document: Saved[Document], resume: bool, is_up: Callable[[], bool]
) -> None:
    """Returns at the first error, which the flow will meet in its own time, or once the server `is_up`."""
    resolved = early.start(resolve, store.root, run_id, document, resume)
    if resolved.exception() or not resolved.result().case_ids or is_up():
        return
    plan = saved_plan(store, run_id, resolved.result().case_ids[0]).read()
    if plan.config.executor.kind != "threads" or goldens_need_build(plan.config):
        return
    scratch_of(plan).mkdir(exist_ok=True)
    if not (inputs := early.start(make_inputs, plan)).exception():
        early.start(make_goldens, plan, inputs.result())
