"""The inputs stage as a Prefect task."""

from goldrun.data.prepare import prepare_inputs
from goldrun.runtimes.context import CaseContext
from goldrun.schemas.records import InputSet
from goldrun.tasks.stage import stage


@stage("inputs")
def make_inputs(context: CaseContext) -> InputSet:
    return prepare_inputs(context.input_plan, context.config.seed, context.store.cache)
