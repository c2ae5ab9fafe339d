"""Takes a config from its file to a published run. Prefect is imported only once the config is known to be good."""

import json
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from goldrun.checks.preflight import check_cases, check_executor, needs_fetching
from goldrun.checks.resume import interrupted_run
from goldrun.flows.server.boot import Boot, head_start
from goldrun.schemas.config.cases import expand_cases, load_document, pointing_into
from goldrun.schemas.config.document import Document
from goldrun.schemas.config.fields import HUB_PREFIX
from goldrun.schemas.config.root import Config
from goldrun.schemas.errors import GoldrunError, InputError, ServerError, explain
from goldrun.schemas.records import RunResult
from goldrun.store.layout import Store, new_run_id
from goldrun.store.results import forget_plan, read_run, write_plan
from goldrun.system.progress import log


def _run_flow(
    store: Store,
    run_id: str,
    config: Config,
    document: Document,
    boot: Boot | None,
    *,
    resume: bool,
    prefect_logs: bool,
) -> None:
    from goldrun.flows.server.connection import prefect_server, shared_server

    with ExitStack() as stack:
        if config.executor.kind == "workers" or config.executor.address:
            stack.enter_context(shared_server())
        shared = stack.enter_context(
            prefect_server(store.artifacts(run_id) / "prefect-server.log", boot, show_logs=prefect_logs)
        )
        from goldrun.flows.run import start_run

        state = start_run(store, run_id, document, resume=resume, shared_server=shared)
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


def launch(
    config: str | Path | Mapping[str, Any],
    store: str | Path | None,
    *,
    devices: Sequence[str] = (),
    settings: Sequence[str] | Mapping[str, Any] = (),
    baseline: str | Path | None = None,
    resume: bool = False,
    prefect_logs: bool = False,
) -> RunResult:
    document = load_document(config, settings if baseline is None else _with_baseline(settings, baseline))
    history = document.data.get("history") or {}
    if settings and baseline is None and document.data.get("schedule") and isinstance(history, dict):
        document.data["history"] = {"experiment": True, **history}  # The nightly itself never changes its config.
    cases = expand_cases(document, devices)
    with pointing_into(document):
        check_executor(cases[0].config)
    opened = Store.at(store)
    log.info("checking the config")
    with ExitStack() as stack:
        boot = stack.enter_context(head_start())
        # The resolve stage checks every case. Those that need no download or export are refused sooner here.
        check_cases(document, [case for case in cases if not needs_fetching(case.config)], opened)
        run_id = interrupted_run(opened, cases) if resume else new_run_id()
        stack.enter_context(opened.working_on(run_id))
        if not resume:
            write_plan(opened, run_id, cases)
        try:
            _run_flow(opened, run_id, cases[0].config, document, boot, resume=resume, prefect_logs=prefect_logs)
        except (GoldrunError, OSError):
            raise
        except Exception as error:  # The stages' errors end in their cases, so this one is Prefect's.
            if not opened.report(run_id).exists():
                raise ServerError(f"The Prefect server failed. {explain(error)}") from error
    return read_run(opened, run_id, cases)
