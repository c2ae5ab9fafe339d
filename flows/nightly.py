"""goldrun's three uses as flows that can be deployed. Paths are absolute, and each run reads its config anew."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from prefect import State, flow
from prefect.states import Completed, Failed

from goldrun.flows.launch import launch
from goldrun.flows.nightly_bisection import bisect_new_failure
from goldrun.flows.server.lost_runs import missed_if_overtaken, time_due
from goldrun.flows.server.notices import post
from goldrun.flows.server.serve_memory import ServeMemory, config_version
from goldrun.history.last_good import LastGoodModels, single_model
from goldrun.report.summary import headline
from goldrun.schemas.config.cases import expand_cases, load_document
from goldrun.schemas.config.folders import name_in
from goldrun.schemas.config.members import notify_in
from goldrun.schemas.config.unattended import Notify
from goldrun.schemas.errors import EXIT_FAILED, GoldrunError, explain
from goldrun.schemas.records import RunResult
from goldrun.schemas.zoos import Member
from goldrun.store.layout import Store


def _notify_of(config: str, store: str) -> Notify | None:
    """Prefers what `serve` last read from the config, whose file may now be broken or gone."""
    if remembered := ServeMemory(Store(Path(store)), Path(config)).recall():
        return remembered.notify
    return notify_in(config)


def _unattended(config: str, store: str, action: Callable[[], RunResult | str], *, posts: bool = True) -> State[Any]:
    """Nobody reads its terminal, so a run that cannot even start is posted too."""
    try:
        run = action()
    except Exception as error:
        if posts and (notify := _notify_of(config, store)):
            post(notify, "error", f"{config} did not run", [explain(error)])
        if not isinstance(error, GoldrunError | OSError):
            raise  # It is a fault in goldrun, whose traceback Prefect keeps.
        return Failed(message=explain(error))
    if isinstance(run, str):
        return Completed(name="Unchanged", message=run)
    return (Completed if run.passed else Failed)(message=f"{run.run_id}: {headline(run)}")


def _run_in_zoo(config: str, store: str, due: datetime) -> RunResult:
    """Leaves the outcome for `serve`, which posts one summary for all the nightlies that were due at that time."""
    memory = ServeMemory(Store(Path(store)), path := Path(config))
    try:
        run = launch(config, store, prefect_logs=True, in_zoo=True)
    except Exception as error:
        name = remembered.name if (remembered := memory.recall()) else name_in(path)
        memory.leave_for_the_night(due, Member.of_error(path, name, error, _notify_of(config, store)))
        raise
    memory.leave_for_the_night(due, Member.of_run(path, run, _notify_of(config, store)))
    return run


@flow(name="goldrun-nightly", persist_result=False)
def nightly(config: str, store: str, in_zoo: bool = False) -> State[Any]:
    """Runs every case, and holds each against its history."""
    due = time_due() if in_zoo else None

    def action() -> RunResult:
        run = _run_in_zoo(config, store, due) if due else launch(config, store, prefect_logs=True)
        if run.exit_code == EXIT_FAILED:
            bisect_new_failure(config, Store(Path(store)), run)
        return run

    return missed_if_overtaken() or _unattended(config, store, action, posts=not due)


@flow(name="goldrun-sweep", persist_result=False)
def sweep(
    config: str,
    store: str,
    devices: list[str] | None = None,
    settings: dict[str, Any] | None = None,
    resume: bool = False,
) -> State[Any]:
    """Runs the cases on demand, as `goldrun run` does with --device, --set and --resume."""
    options: dict[str, Any] = {"devices": devices or (), "settings": settings or {}, "resume": resume}
    return _unattended(config, store, lambda: launch(config, store, prefect_logs=True, **options))


def _validate(config: str, store: str, model: str, baseline: str) -> RunResult | str:
    cases = expand_cases(load_document(config))
    models = LastGoodModels(Store.at(store), cases[0].config.name)
    with models.lock():
        kept, good = models.keep(models.facts_of(model or single_model(cases))), models.good
        if kept == good and not baseline:
            return "The model is the same one that last passed, so it was not validated again."
        run = launch(config, store, settings={"app.model": kept}, baseline=baseline or good, prefect_logs=True)
        is_good = run.passed and not any(case.is_waived for case in run.cases)
        models.settle_on(kept if is_good else good)
        return run


@flow(name="goldrun-validate", persist_result=False)
def validate(config: str, store: str, model: str = "", baseline: str = "") -> State[Any]:
    """Holds `model` against `baseline`. They default to the config's model and the last one that passed."""

    def action() -> RunResult | str:
        memory = ServeMemory(Store.at(store), Path(config))
        version, earlier = config_version(memory.config), memory.postponed()
        try:
            run = _validate(config, store, model, baseline)
        except (GoldrunError, OSError):
            with suppress(OSError):
                memory.postpone(model, baseline, version if version == config_version(memory.config) else None)
            raise
        if isinstance(run, RunResult):  # An older model must not replace this one as the last good one.
            for path in earlier:
                path.unlink(missing_ok=True)
        return run

    return _unattended(config, store, action)
