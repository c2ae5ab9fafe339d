"""Holds the configs of one `goldrun serve`. In a zoo, one that cannot be served is left out and the others go on."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from prefect.client.orchestration import SyncPrefectClient

from goldrun.flows.server.nights import sum_up_nights
from goldrun.flows.server.outbox import Notice, Outbox
from goldrun.flows.server.serve_memory import ServeMemory
from goldrun.flows.server.served_config import ServedConfig
from goldrun.schemas.config.folders import clashing_names, name_in
from goldrun.schemas.errors import ConfigError, DeviceError, GoldrunError, InputError, exit_code_of, explain
from goldrun.schemas.zoos import Member
from goldrun.store.layout import Store
from goldrun.system.progress import log

_RESTART = "Once that is mended, restart `goldrun serve`."


class ServedZoo:
    def __init__(self, paths: Sequence[Path], store: Store, *, watch: bool, is_zoo: bool) -> None:
        self._store, self.is_zoo, self.outbox = store, is_zoo, Outbox()
        self.configs: list[ServedConfig] = []
        self._left_out: dict[Path, Exception] = {**self._clashes(paths)}
        for path in (path for path in paths if path not in self._left_out):
            try:
                self.configs.append(ServedConfig(path, store, watch=watch, outbox=self.outbox if is_zoo else None))
            except (GoldrunError, OSError) as error:
                self._left_out[path] = error
        self._require_one()

    def _clashes(self, paths: Sequence[Path]) -> dict[Path, ConfigError]:
        """Of several configs of one name, it stays with the only one that the store has served under it."""
        remembered = {path: each.name for path in paths if (each := ServeMemory(self._store, path).recall())}
        names = {path: name_in(path, remembered.get(path)) for path in paths}
        owners = {path: name for path, name in names.items() if remembered.get(path) == name}
        kept = owners.keys() - clashing_names(owners).keys()
        return {path: error for path, error in clashing_names(names).items() if path not in kept}

    def _require_one(self) -> None:
        if self._left_out and not self.configs:
            first, *others = self._left_out.values()
            raise InputError("\n".join(map(explain, (first, *others)))) if others else first

    def lock(self, stack: ExitStack) -> None:
        for each in self.configs:
            try:
                stack.enter_context(each.lock())
            except DeviceError:
                raise InputError(f"Another `goldrun serve` is serving {each.path}. Stop that one first.") from None

    def connect(self, client: SyncPrefectClient) -> None:
        for each in list(self.configs):
            try:
                each.connect()
            except ConfigError as error:
                self.configs.remove(each)
                self._left_out[each.path] = error
            else:
                each.close_open_runs(client)
        self._require_one()
        targets = [notify for each in self.configs if (notify := each.settings.notify) and "error" in notify.when]
        for path, mistake in self._left_out.items():
            log.warning("%s is not served.\n  %s\n  %s", path, explain(mistake), _RESTART)
            for target in targets:
                self.outbox.add(Notice(name_in(path), "not served", (explain(mistake), _RESTART), target))

    def sum_up_nights(self, client: SyncPrefectClient) -> None:
        left_out = [
            Member(path, name_in(path), exit_code_of(error), problem=f"{explain(error)}\n{_RESTART}")
            for path, error in self._left_out.items()
        ]
        sum_up_nights(client, self._store, {each.name: each.settings for each in self.configs}, left_out)
