"""The build stage exports the model, and has the runtime build it."""

from dataclasses import replace

from goldrun.runtimes.context import context_of
from goldrun.schemas.plans import CasePlan, Saved
from goldrun.schemas.records import Batch, Build, InputSet
from goldrun.tasks._stage import stage


@stage("build")
def build_app(plan: CasePlan, inputs: InputSet) -> Build:
    build = context_of(plan).app.build(inputs)
    # A model that runs as it is has the run's own copy for its build.
    return replace(build, cached=plan.copies.get(build.folder, build.cached))


@stage("build-tapped")
def build_tapped(plan: CasePlan, inputs: InputSet, batch: Saved[Batch]) -> Build:
    """Builds the model with the batch's tensors as further outputs."""
    return context_of(plan).app.build_tapped(inputs, batch.read())
