"""An app whose model was exported from the source that the goldens come from, and has tensor names of its own."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from goldrun.models.export_check import ExportCheck
from goldrun.runtimes.app import CaseApp
from goldrun.schemas.config.apps import AppConfig
from goldrun.schemas.interfaces import Model, Runtime, Site
from goldrun.schemas.records import Batch, Build, InputSet, RawDumps

_FUSED = "the export has no such tensor"


class PairedApp(CaseApp):
    """It is asked for the source's tensors, and dumps their counterparts under those names."""

    def __init__(
        self, config: AppConfig, runtime: Runtime, model: Model, source: Model, check: Callable[[int], ExportCheck]
    ) -> None:
        super().__init__(config, runtime, model, model)
        self._source, self._check = source, check

    def _names(self, batch: Batch, sample: int) -> dict[str, str]:
        """Maps the source's outputs, and the batch's tensors, to the export's."""
        names = {each.name: each.name for each in self._source.describe().outputs}
        if batch.tensors != ():
            found, wanted = self._check(sample).counterparts, set(batch.tensors or ())
            names |= {name: each.tensor for name, each in found.items() if name in wanted or not wanted}
        return names

    def _in_own_names(self, batch: Batch) -> Batch:
        assert self._model
        wanted = {name for sample in batch.samples for name in self._names(batch, sample).values()}
        return replace(
            batch,
            tensors=() if batch.tensors == () else tuple(filter(wanted.__contains__, self._model.unfolded().tensors)),
        )

    def build_tapped(self, inputs: InputSet, batch: Batch, left_out: Mapping[str, str] | None = None) -> Build:
        return super().build_tapped(inputs, self._in_own_names(batch), left_out)

    def dump(self, site: Site, build: Build, inputs: InputSet, batch: Batch) -> RawDumps:
        dumps = super().dump(site, build, inputs, self._in_own_names(batch))
        shown = {(raw.name, raw.sample): raw for raw in dumps.tensors}
        asked = self._source.describe().tensors if batch.tensors is None else batch.tensors
        tensors, skipped = [], dict.fromkeys(asked, _FUSED)
        for sample in batch.samples:
            for name, own in self._names(batch, sample).items():
                if (own, sample) in shown:
                    tensors.append(replace(shown[own, sample], name=name))
                else:
                    skipped[name] = dumps.skipped.get(own, "the device did not dump it")
        dumped = {raw.name for raw in tensors}
        return RawDumps(tuple(tensors), {name: why for name, why in skipped.items() if name not in dumped})
