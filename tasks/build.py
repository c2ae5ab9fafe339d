"""The build stage as a Prefect task."""

from goldrun.runtimes.context import CaseContext
from goldrun.schemas.records import Build, InputSet
from goldrun.tasks.stage import stage


@stage("build")
def build_app(context: CaseContext, inputs: InputSet) -> Build:
    return context.app.build(inputs)
