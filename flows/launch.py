"""Takes a config from its file to a published run. Prefect is imported only once the config is known to be good."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from goldrun.checks.preflight import check_cases, check_executor, needs_fetching
from goldrun.checks.resume import interrupted_run
from goldrun.flows.server.boot import Boot, Meanwhile, head_start
from goldrun.schemas.bisections import Bisection, Question
from goldrun.schemas.config.cases import Case, load_document, pointing_into
from goldrun.schemas.config.document import Document
from goldrun.schemas.config.fields import HUB_PREFIX
from goldrun.schemas.config.members import load_members, load_run
from goldrun.schemas.config.root import Config
from goldrun.schemas.errors import GoldrunError, InputError, ServerError, explain
from goldrun.schemas.plans import Saved
from goldrun.schemas.records import RunResult
from goldrun.store.layout import Store, new_run_id
from goldrun.store.results import forget_plan, read_run, write_plan
from goldrun.system.hashing import digest_of
from goldrun.system.progress import log

if TYPE_CHECKING:
    from goldrun.bisection.asking import Subject
    from goldrun.report.zoo import ZooSummary


#: It takes the file for a server's log, and work to do while one starts. It provides a server, and yields whether
#: other processes share that.
ServerOpener = Callable[[Path, Meanwhile | None], AbstractContextManager[bool]]


def server_opener(boot: Boot | None, *, show_logs: bool) -> ServerOpener:
    def open_server(log_file: Path, meanwhile: Meanwhile | None) -> AbstractContextManager[bool]:
        from goldrun.flows.server.connection import prefect_server

        return prefect_server(log_file, boot, show_logs=show_logs, meanwhile=meanwhile)

    return open_server


def _run_flow(
    store: Store, run_id: str, config: Config, document: Document, server: ServerOpener, *, resume: bool, in_zoo: bool
) -> None:
    from goldrun.flows.early import start_first_stages
    from goldrun.flows.server.connection import NO_SHARED_SERVER
    from goldrun.tasks._stage import early_stages

    saved, log_file = Saved.of(document, store.work(run_id)), store.artifacts(run_id) / "prefect-server.log"
    with (
        early_stages() as early,
        server(log_file, partial(start_first_stages, early, store, run_id, saved, resume)) as shared,
    ):
        if (config.executor.kind == "workers" or config.executor.address) and not shared:
            raise ServerError(NO_SHARED_SERVER)
        from goldrun.flows.run import start_run

        state = start_run(store, run_id, saved, resume=resume, shared_server=shared, in_zoo=in_zoo)
    # Where an event loop runs, as in a notebook, Prefect would otherwise return a coroutine.
    mistake = state.is_failed() and state.result(raise_on_failure=False, _sync=True)  # type: ignore[call-overload]
    if isinstance(mistake, InputError):
        if not resume:
            forget_plan(store, run_id)
        raise mistake
    if not store.report(run_id).exists():
        raise GoldrunError(f"The run broke off, and left no report. {state.message}")


def _with_baseline(
    settings: Sequence[str] | Mapping[str, Any], baseline: str | Path
) -> Sequence[str] | Mapping[str, Any]:
    """On the command line, a path is relative to the current folder and not to the config."""
    source = str(baseline) if str(baseline).startswith(HUB_PREFIX) else str(Path(baseline).expanduser().absolute())
    if isinstance(settings, Mapping):
        return {**settings, "validation.baseline": source}
    return [*settings, f"validation.baseline={json.dumps(source, ensure_ascii=False)}"]


def run_loaded(
    store: Store, document: Document, cases: Sequence[Case], server: ServerOpener, *, resume: bool, in_zoo: bool
) -> RunResult:
    with pointing_into(document):
        check_executor(cases[0].config)
    # The resolve stage checks every case. Those that need no download or export are refused sooner here.
    check_cases(document, [case for case in cases if not needs_fetching(case.config)], store)
    run_id = interrupted_run(store, cases) if resume else new_run_id()
    with store.working_on(run_id):
        if not resume:
            write_plan(store, run_id, cases)
        try:
            _run_flow(store, run_id, cases[0].config, document, server, resume=resume, in_zoo=in_zoo)
        except (GoldrunError, OSError):
            raise
        except Exception as error:  # The stages' errors end in their cases, so this one is Prefect's.
            if not store.report(run_id).exists():
                raise ServerError(f"The Prefect server failed. {explain(error)}") from error
    return read_run(store, run_id, cases)


def launch(
    config: str | Path | Mapping[str, Any],
    store: str | Path | None,
    *,
    devices: Sequence[str] = (),
    settings: Sequence[str] | Mapping[str, Any] = (),
    baseline: str | Path | None = None,
    resume: bool = False,
    prefect_logs: bool = False,
    in_zoo: bool = False,
) -> RunResult:
    document = load_document(config, settings if baseline is None else _with_baseline(settings, baseline))
    loaded, opened = load_run(document, devices, is_changed=bool(settings) and baseline is None), Store.at(store)
    log.info("checking the config")
    with head_start() as boot:
        return run_loaded(opened, *loaded, server_opener(boot, show_logs=prefect_logs), resume=resume, in_zoo=in_zoo)


def launch_zoo(
    paths: Sequence[Path],
    store: str | Path | None,
    devices: Sequence[str] = (),
    settings: Sequence[str] = (),
    *,
    resume: bool = False,
    prefect_logs: bool = False,
) -> "ZooSummary":
    configs = {path.absolute(): loaded for path, loaded in load_members(paths, devices, settings).items()}
    opened, request = Store.at(store), digest_of(sorted(configs), devices, settings)
    with head_start() as boot:
        from goldrun.flows.zoo import run_zoo

        return run_zoo(opened, configs, request, server_opener(boot, show_logs=prefect_logs), resume=resume)


def launch_bisection(
    store: Store,
    subject: "Subject",
    case: Case,
    question: Question,
    *,
    resume: bool = False,
    prefect_logs: bool = False,
) -> Bisection:
    from goldrun.bisection.asking import begin

    versions = subject.versions(case, question)
    record = begin(store, case, question, versions, resume=resume)
    with head_start() as boot:
        from goldrun.flows.bisect import run_bisection

        return run_bisection(store, case, versions, record, server_opener(boot, show_logs=prefect_logs))
