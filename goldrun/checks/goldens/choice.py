"""Takes a case's goldens from wherever its config says."""

from pathlib import Path

from goldrun.checks.batches import plan_batches
from goldrun.checks.goldens.approved import approved_goldens
from goldrun.checks.goldens.command import command_goldens
from goldrun.checks.goldens.reference import reference_goldens, stepped_goldens
from goldrun.runtimes.context import CaseContext
from goldrun.runtimes.loop_context import LoopContext
from goldrun.schemas.config.root import ApprovedGolden, CommandGolden, Config, DirectoryGolden
from goldrun.schemas.records import Build, Goldens, InputSet
from goldrun.system.hashing import path_digest


def goldens_need_build(config: Config) -> bool:
    """Tells whether the goldens wait for the build, whose hash identifies an approved app that has no model."""
    return isinstance(config.golden, ApprovedGolden) and config.app.chosen_model() is None


def case_goldens(context: CaseContext, inputs: InputSet, build: Build | None, run_id: str, scratch: Path) -> Goldens:
    config, store = context.config, context.store
    if isinstance(config.golden, DirectoryGolden):
        return Goldens(config.golden.path, path_digest(config.golden.path))
    if isinstance(config.golden, CommandGolden):
        return command_goldens(
            config.golden, config, inputs, None if config.runs_in_steps else context.facts, store.cache, scratch
        )
    if isinstance(config.golden, ApprovedGolden):
        made_from = (build.model_digest or build.digest) if build else context.facts and context.facts.digest
        key = config.name, context.case.id
        return approved_goldens(config.golden, store, key, run_id, made_from or "", inputs.digest)
    assert context.reference
    if isinstance(context, LoopContext):
        return stepped_goldens(context)
    dumped = 0 if plan_batches(context, inputs) else len(inputs.first(config.profile.dump_samples))
    return reference_goldens(context, inputs, dumped=dumped, scratch=scratch)
