"""The golden stage supplies the values that the device should produce."""

import tempfile
from pathlib import Path

from goldrun.checks.batches import plan_batches
from goldrun.checks.goldens.choice import case_goldens
from goldrun.checks.goldens.reference import GoldenMaker
from goldrun.runtimes.context import context_of
from goldrun.schemas.plans import CasePlan, Evidence, Saved
from goldrun.schemas.records import Batch, Build, Goldens, InputSet
from goldrun.store.results import scratch_of
from goldrun.tasks._stage import stage


@stage("golden")
def make_goldens(plan: CasePlan, inputs: InputSet, build: Build | None = None) -> tuple[Goldens, Saved[list[Batch]]]:
    """Also returns the batches in which dumps of that size must be taken. There are none if they fit at once."""
    context = context_of(plan)
    goldens = case_goldens(context, inputs, build, plan.run_id, scratch_of(plan))
    return goldens, Saved.of(plan_batches(context, inputs, goldens), scratch_of(plan))


@stage("golden-batch")
def make_batch_goldens(evidence: Evidence, batch: Saved[Batch]) -> Path | None:
    """Returns a folder in the scratch space, or None if the goldens do not come from a model."""
    plan, context = evidence.plan, context_of(evidence.plan)
    if context.reference is None:
        return None
    folder, singly = Path(tempfile.mkdtemp(dir=scratch_of(plan))), evidence.goldens.review.needs_single_nodes
    maker = GoldenMaker(context.network, plan.config, evidence.inputs, scratch_of(plan), singly=singly)
    maker.write(batch.read(), (), folder)
    return folder
