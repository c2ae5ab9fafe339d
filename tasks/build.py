"""The build stage exports the model, and has the runtime build it."""

import shutil
from dataclasses import replace

from goldrun.runtimes.context import context_of
from goldrun.schemas.diagnoses import Remedy
from goldrun.schemas.plans import CasePlan, Saved
from goldrun.schemas.records import Batch, Build, InputSet
from goldrun.store.remedies import save_remedy
from goldrun.store.results import folder_of
from goldrun.tasks._stage import stage


def _keeping_log(plan: CasePlan, build: Build, name: str) -> Build:
    """Copies what the converter printed to the case's logs, unless those have the case's own build's already."""
    if build.log and not (kept := folder_of(plan).logs / f"{name}.log").exists():
        kept.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(build.log, kept)
    return build


@stage("build")
def build_app(plan: CasePlan, inputs: InputSet) -> Build:
    build = _keeping_log(plan, context_of(plan).app.build(inputs), "convert")
    # A model that runs as it is has the run's own copy for its build.
    return replace(build, cached=plan.copies.get(build.folder, build.cached))


@stage("keep-remedy")
def keep_remedy(plan: CasePlan, build: Build, remedy: Remedy) -> Remedy:
    """Puts a build of the precision search among the case's artifacts, in place of an earlier one."""
    return save_remedy(folder_of(plan), build.folder, remedy)


@stage("build-tapped")
def build_tapped(plan: CasePlan, inputs: InputSet, batch: Saved[Batch], left_out: Saved[dict[str, str]]) -> Build:
    """Builds the model with the batch's tensors as further outputs, but for those that are `left_out`."""
    build = context_of(plan).app.build_tapped(inputs, batch.read(), left_out.read())
    return _keeping_log(plan, build, "convert-tapped")
