"""The resolve stage fetches, fixes and checks the files of every case, before any of them runs."""

from dataclasses import dataclass
from pathlib import Path

from goldrun.checks.fixing import FileFixer
from goldrun.checks.resume import keeps_result
from goldrun.schemas.config.cases import Case, pointing_into
from goldrun.schemas.config.document import Document, dotted
from goldrun.schemas.errors import BuildError, ConfigError
from goldrun.schemas.plans import CasePlan, Saved
from goldrun.schemas.records import CaseResult
from goldrun.store.layout import Store
from goldrun.store.results import CaseFolder, read_plan, saved_plan
from goldrun.system.progress import log
from goldrun.tasks._stage import stage


@dataclass(frozen=True)
class Resolved:
    #: These cases have a plan in the run's scratch space, and no result yet.
    case_ids: tuple[str, ...]


@stage("resolve")
def resolve(store_root: Path, run_id: str, document: Saved[Document], resume: bool) -> Resolved:
    """A mistake in the config ends the run. A download or an export that fails is only its own case's error."""
    store, source, pending, kept = Store(store_root), document.read(), [], 0
    cases, fixer = read_plan(store, run_id), FileFixer(store, run_id)
    for case in cases:
        try:
            with pointing_into(source, case):
                plan = fixer.plan(case)
        except BuildError as error:
            CaseFolder.of(store, run_id, case.id).write_result(CaseResult.begin(case, str(error)))
            continue
        if resume and keeps_result(plan):
            kept += 1
        else:
            saved_plan(store, run_id, case.id).write(plan)
            pending.append(case.id)
    if resume:
        log.info("resuming %s, with %d of %d cases finished", run_id, kept, len(cases), extra={"lasting": True})
    return Resolved(tuple(pending))


@stage("resolve")
def resolve_case(store_root: Path, run_id: str, case: Saved[Case]) -> Saved[CasePlan]:
    """Fixes the files of a case that is planned by itself, as a bisection's are."""
    store = Store(store_root)
    try:
        return Saved.of(FileFixer(store, run_id).plan(case.read()), store.work(run_id))
    except ConfigError as error:
        raise ConfigError(f"{dotted(error.key)}: {error}" if error.key else str(error)) from error
