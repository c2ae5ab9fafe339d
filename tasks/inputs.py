"""The inputs stage lays the inputs out by sample."""

from dataclasses import replace

from goldrun.runtimes.context import context_of
from goldrun.schemas.plans import CasePlan
from goldrun.schemas.records import InputSet
from goldrun.tasks._stage import stage


@stage("inputs")
def make_inputs(plan: CasePlan) -> InputSet:
    """Inputs from files were laid out when the run fixed them, so only seeded ones are left to make."""
    return replace(context_of(plan).inputs)  # Prefect knows a result by its identity, so it gets a copy.
