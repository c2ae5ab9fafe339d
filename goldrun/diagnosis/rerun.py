"""Further executions on the device, for what one run cannot show."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from goldrun.checks.comparison import compare_case
from goldrun.checks.goldens.reference import reference_dumper
from goldrun.devices.kinds import open_site
from goldrun.profiles.dumps import dump_batch
from goldrun.profiles.speed import summarise
from goldrun.runtimes.context import CaseContext
from goldrun.schemas.config.root import Config
from goldrun.schemas.records import Batch, Build, Goldens, InputSet, RawDumps, Speed, Verdict
from goldrun.store.layout import Store
from goldrun.store.results import CaseFolder
from goldrun.system.locks import host_work
from goldrun.tensors.convert import convert_dumps
from goldrun.tensors.manifest import TensorFolder


@dataclass(frozen=True)
class Rerun:
    context: CaseContext
    inputs: InputSet
    goldens: Goldens
    scratch: Path
    logs: Path

    @contextmanager
    def dumping(self, build: Build) -> Iterator[Callable[[Batch], TensorFolder]]:
        """Yields a function that dumps a batch. Each call replaces the one before's files."""
        with open_site(self.context.case, self.scratch, self.logs) as site:
            site.deploy(build.folder, build.inputs_folder or self.inputs.folder)
            yield self._replacing(lambda batch: dump_batch(self.context, site, build, self.inputs, batch))

    @contextmanager
    def referring(self) -> Iterator[Callable[[Batch], TensorFolder | None]]:
        """The same for a batch's goldens, which are None without a reference model."""
        reference = self.context.reference
        if reference is None:
            yield lambda _: None
            return
        with reference_dumper(reference, self.context.config, self.inputs, self.scratch, self.logs) as dump:
            yield self._replacing(lambda batch: dump(batch, ()))

    def _replacing(self, dump: Callable[[Batch], RawDumps]) -> Callable[[Batch], TensorFolder]:
        folder = Path(tempfile.mkdtemp(dir=self.scratch))

        def converted(batch: Batch) -> TensorFolder:
            with host_work():
                shutil.rmtree(folder)
            raw = dump(batch)
            with host_work():
                stored = convert_dumps(raw, folder)
                for tensor in raw.tensors:
                    tensor.path.unlink(missing_ok=True)
            return stored

        return converted

    def judge(self, config: Config, build: Build | None = None) -> tuple[Verdict, Speed]:
        """Runs and compares a variant of the case, which it builds unless given. It leaves nothing in the cache."""
        with tempfile.TemporaryDirectory(dir=self.scratch) as name:
            scratch, inputs = Path(name), self.inputs
            context = self.context.variant(replace(self.context.case, config=config), Store(scratch / "store"))
            folder = CaseFolder(scratch / "case")
            with host_work():
                build = build or context.app.build(inputs)
            with open_site(context.case, scratch, self.logs) as site:
                site.deploy(build.folder, build.inputs_folder or inputs.folder)
                timing, outputs = context.app.time(site, build, inputs, config.profile)
                batch = Batch(inputs.first(config.profile.dump_samples))
                dumps = dump_batch(context, site, build, inputs, batch) if batch.samples else None
            with host_work():
                convert_dumps(outputs, folder.outputs)
                if dumps:
                    convert_dumps(dumps, folder.dumps)
                speed = summarise(timing)
                return compare_case(
                    context, folder, inputs, build.computed_in(timing.precision), self.goldens, speed
                ), speed
