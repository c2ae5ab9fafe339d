"""The inputs stage lays the inputs out by sample."""

from dataclasses import replace

from goldrun.data.prepare import prepare_inputs
from goldrun.runtimes.context import context_of
from goldrun.schemas.plans import CasePlan
from goldrun.schemas.records import InputSet
from goldrun.tasks._stage import stage


@stage("inputs")
def make_inputs(plan: CasePlan) -> InputSet:
    """Inputs from files were laid out when the run fixed them, so only seeded ones are left to make."""
    if plan.inputs:
        return replace(plan.inputs)  # Prefect knows a result by its identity, and the plan is not this task's.
    context = context_of(plan)
    return prepare_inputs(context.input_plan, plan.config.seed, context.store.cache)
