"""The goldens of one case, from wherever its config says."""

from pathlib import Path

from goldrun.checks.batches import plan_batches
from goldrun.checks.goldens.approved import approved_goldens
from goldrun.checks.goldens.command import command_goldens
from goldrun.checks.goldens.directory import directory_goldens
from goldrun.checks.goldens.reference import reference_goldens
from goldrun.runtimes.context import CaseContext
from goldrun.schemas.config.root import ApprovedGolden, CommandGolden, DirectoryGolden
from goldrun.schemas.records import Build, Goldens, InputSet


def case_goldens(
    context: CaseContext, inputs: InputSet, build: Build, run_id: str, scratch: Path, logs: Path
) -> Goldens:
    config, store = context.config, context.store
    if isinstance(config.golden, DirectoryGolden):
        return directory_goldens(config.golden.path)
    if isinstance(config.golden, CommandGolden):
        return command_goldens(config.golden, config, inputs, context.model, store.cache, scratch)
    if isinstance(config.golden, ApprovedGolden):
        key, model_hash = (config.name, context.case.id), build.model_digest or build.digest
        return approved_goldens(config.golden, store, key, run_id, model_hash, inputs.digest)
    assert context.reference
    dumped = 0 if plan_batches(context, inputs) else len(inputs.first(config.profile.dump_samples))
    return reference_goldens(context.reference, config, inputs, store.cache, dumped=dumped, scratch=scratch, logs=logs)
