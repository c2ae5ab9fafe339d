"""Looks after one served config: follows its file and its model, and posts whatever keeps it from running."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from prefect.client.orchestration import SyncPrefectClient

from goldrun.checks.preflight import check_cases
from goldrun.flows import nightly as served_flows
from goldrun.flows.server import lost_runs
from goldrun.flows.server.deployments import emit_model_changed, read_deployments
from goldrun.flows.server.notices import POST_AGAIN_S, open_block, post, secret_address, send_heartbeat
from goldrun.flows.server.outbox import Notice, Outbox
from goldrun.flows.server.serve_memory import ServeMemory, ServeSettings, config_version
from goldrun.history.last_good import LastGoodModels, Watcher, single_model
from goldrun.schemas.config.cases import Case, expand_cases, load_document, pointing_into
from goldrun.schemas.config.document import Document
from goldrun.schemas.config.fields import HUB_PREFIX, Export
from goldrun.schemas.errors import ConfigError, GoldrunError, explain
from goldrun.store.layout import Store, slug
from goldrun.system.locks import locked
from goldrun.system.progress import log

#: A file counts as written once it has been still for this long.
_SETTLE_S = 3
_UNREADABLE_MODEL_S = 600
_READ_AGAIN_S = 30
_UNUSABLE = "its config cannot be used"


def _model_of(cases: list[Case]) -> str | Export | None:
    with suppress(ConfigError):
        return single_model(cases)
    return None


def _settings_of(path: Path, cases: list[Case]) -> ServeSettings:
    config, model = cases[0].config, _model_of(cases)
    return ServeSettings(
        config=path,
        name=config.name,
        schedule=config.schedule,
        notify=config.notify,
        heartbeat=config.heartbeat,
        gc=config.gc,
        has_one_model=model is not None,
        model_file=Path(model) if isinstance(model, str) and not model.startswith(HUB_PREFIX) else None,
    )


class ServedConfig:
    """Tracks one config. If it is unusable at the start, that is an error only if this store has never served it."""

    def __init__(self, path: Path, store: Store, *, watch: bool, outbox: Outbox | None = None) -> None:
        """With an `outbox`, its notices are posted together with those of other configs."""
        self.path, self._store, self._watch, self._outbox = path, store, watch, outbox
        self._memory = ServeMemory(store, path)
        self._version = config_version(path)
        self._document: Document | None = None
        self._read_at = time.monotonic()
        #: This says why the config cannot be used, and is None while it can.
        self._problem: str | None = None
        self._block: Any = None
        self._watcher: Watcher | None = None
        self._has_new_model = False
        #: These are the subjects of the lasting problems that have been posted.
        self._posted: set[str] = set()
        self._next_post = self._next_heartbeat = 0.0
        try:
            self.settings = self._check()
        except (GoldrunError, OSError) as error:
            self._fall_back(error)
        #: The deployments keep this name until `serve` is restarted.
        self.name = self.settings.name

    def _check(self) -> ServeSettings:
        self._document = load_document(self.path)
        cases = expand_cases(self._document)
        check_cases(self._document, cases, self._store)
        models = LastGoodModels(self._store, cases[0].config.name)
        if (model := _model_of(cases)) and models.good is None:
            with models.lock():
                models.settle_on(models.good or models.keep(models.facts_of(model)))
        return _settings_of(self.path, cases)

    def _fall_back(self, error: Exception) -> None:
        if not (remembered := self._memory.recall()):
            raise error
        self.settings, self._problem = remembered, explain(error)

    def _adopt(self, settings: ServeSettings) -> None:
        """Takes new settings only if their addresses exist, so that a slip in them is posted to the earlier ones."""
        with pointing_into(self._document or Document(str(self.path), self.path.parent, {})):
            block = open_block(settings.notify) if settings.notify else None
            if settings.heartbeat:
                secret_address(settings.heartbeat.url_env, "heartbeat")
        self._memory.remember(settings)
        self.settings, self._block = settings, block
        if not (self._watch and settings.has_one_model and settings.model_file):
            self._watcher = None
        elif not self._watcher or self._watcher.path != settings.model_file:
            self._watcher = Watcher(LastGoodModels(self._store, settings.name), settings.model_file, _SETTLE_S)

    def lock(self) -> AbstractContextManager[None]:
        """Keeps a second `serve` from taking this one's runs for abandoned."""
        self._memory.folder.mkdir(parents=True, exist_ok=True)
        return locked(self._memory.folder / "serve.lock", str(self.path), wait_s=0)

    def connect(self) -> None:
        """Opens the config's addresses, which may need the server."""
        try:
            self._adopt(self.settings)
        except ConfigError as error:
            self._fall_back(error)
            self._adopt(self.settings)
            self.name = self.settings.name
        self.post_once(_UNUSABLE, self._problem)
        # Whatever stopped them may have been mended since, without a change to the config.
        for request in self._memory.postponed().values():
            self._memory.postpone(request.model, request.baseline, None)

    def post(self, subject: str, lines: list[str], then: Callable[[], None] = lambda: None) -> bool:
        """Logs a problem and posts it, and `then` goes on. Returns False if the post must be tried again."""
        notify, words = self.settings.notify, "\n  ".join((f"{self.name}: {subject}", *lines[:15]))
        is_closed = bool(notify and notify.block and not self._block)
        if self._outbox and notify and "error" in notify.when and not is_closed:
            if self._outbox.add(Notice(self.name, subject, tuple(lines), notify, self._block, then)):
                log.warning("%s", words)
            return True
        log.warning("%s", words)
        if is_closed:
            return False
        if notify and not post(notify, "error", f"{self.name}: {subject}", lines, self._block):
            self._next_post = time.monotonic() + POST_AGAIN_S
            return False
        then()
        return True

    def post_once(self, subject: str, problem: str | None) -> None:
        """Posts a lasting problem, and does so again only after a call without one."""
        if problem is None:
            self._posted.discard(subject)
        elif subject not in self._posted and time.monotonic() >= self._next_post and self.post(subject, [problem]):
            self._posted.add(subject)

    def follow_config(self) -> None:
        """Reads the config when it has changed. An unusable one is tried again, as the fault may lie outside it."""
        version, now = config_version(self.path), time.monotonic()
        if version != self._version or (self._problem and now - self._read_at >= _READ_AGAIN_S):
            try:
                self._document = load_document(self.path)
                self._adopt(_settings_of(self.path, expand_cases(self._document)))
                self._problem = None
            except GoldrunError as error:
                self._problem = explain(error)
            self._version, self._read_at = version, now
        if not self._problem or now - self._read_at >= _SETTLE_S:
            self.post_once(_UNUSABLE, self._problem)

    def follow_model(self, client: SyncPrefectClient) -> None:
        if self._watcher:
            self._has_new_model |= self._watcher.has_changed()
            self.post_once("its model cannot be read", self._watcher.problem_lasting(_UNREADABLE_MODEL_S))
        if self._has_new_model:
            emit_model_changed(client, slug(self.name))
            self._has_new_model = False
            log.info("%s: the model has changed", self.name, extra={"lasting": True})
        for path, request in self._memory.postponed().items():
            is_mended = not self._problem and self._version == config_version(self.path) != request.config_version
            if is_mended and (validation := read_deployments(client, self.name).get(served_flows.validate.name)):
                parameters = {"model": request.model, "baseline": request.baseline}
                client.create_flow_run_from_deployment(validation.id, parameters=parameters)
                path.unlink(missing_ok=True)

    def send_heartbeat(self) -> None:
        if (heartbeat := self.settings.heartbeat) and time.monotonic() >= self._next_heartbeat:
            self._next_heartbeat = time.monotonic() + heartbeat.every_s
            send_heartbeat(heartbeat)

    def close_open_runs(self, client: SyncPrefectClient) -> None:
        """Accounts for the time in which no runner served the config. None may be serving it now."""
        now, deployments = datetime.now(UTC), read_deployments(client, self.name)
        lost_runs.close_abandoned(client, [each.id for each in deployments.values()])
        if nightly := deployments.get(served_flows.nightly.name):
            first_overdue = lost_runs.skip_overdue(client, nightly.id, now)
            since = self._memory.checked_until() or first_overdue
            lost_runs.record_unscheduled(client, nightly, since, now, lost_runs.NOT_SERVED)
        self._memory.set_checked_until(now)

    def check_schedule(self, client: SyncPrefectClient) -> None:
        """Notices a time for which the server planned no run. A deployment that the user has paused misses nothing."""
        # The margin is for a server whose clock is behind.
        until = datetime.now(UTC) - timedelta(minutes=1)
        since = self._memory.checked_until() or until
        nightly = read_deployments(client, self.name).get(served_flows.nightly.name)
        if nightly and not nightly.paused:
            lost_runs.record_unscheduled(client, nightly, since, until, "the Prefect server did not schedule it")
        self._memory.set_checked_until(max(since, until))

    def post_lost_runs(self, client: SyncPrefectClient) -> None:
        flows = {each.id: flow for flow, each in read_deployments(client, self.name).items()}
        if time.monotonic() < self._next_post or not (runs := lost_runs.unposted(client, list(flows))):
            return
        lost_runs.close_subflows(client, runs)
        counts = Counter(str(run.state_name).lower() for run in runs)
        lines = [
            f"{flows[run.deployment_id]} {run.name}: {run.state.message or run.state.name}"
            for run in runs
            if run.deployment_id and run.state
        ]
        subject = ", ".join(f"{count} {state}" for state, count in sorted(counts.items()))
        self.post(subject, lines, lambda: lost_runs.mark_posted(client, runs))

    def pause(self, client: SyncPrefectClient) -> None:
        for deployment in read_deployments(client, self.name).values():
            client.pause_deployment(deployment.id)
