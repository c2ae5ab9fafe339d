"""Dumps, compares and diagnoses a batch at a time, for dumps that do not fit the budget together."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from goldrun.checks.comparison import pairing_of
from goldrun.checks.tensors import Sifted
from goldrun.diagnosis.inquiry import CaseDiagnosis
from goldrun.diagnosis.rerun import Rerun
from goldrun.models.onnx.graph import Network
from goldrun.runtimes.context import CaseContext
from goldrun.schemas.records import Batch, CaseResult
from goldrun.store.results import CaseFolder
from goldrun.system.locks import host_work
from goldrun.system.progress import log
from goldrun.tensors.manifest import TensorFolder


def _with_inputs(batch: Batch, network: Network, dumped: set[str]) -> Batch:
    """A replay needs a piece's inputs from the same execution, so those of earlier batches are dumped again."""
    own = [name for name in batch.tensors or () if name in network.producers]
    cut = dumped.union(own)
    earlier = {name: None for tensor in own for name in network.piece(tensor, cut).inputs if name in dumped}
    return batch if batch.tensors is None else replace(batch, tensors=(*earlier, *batch.tensors))


def _keep_outputs(dumps: TensorFolder, names: Sequence[str], kept: TensorFolder) -> None:
    for (name, sample), tensor in dumps.tensors.items():
        if name in names and (name, sample) not in kept.tensors:
            file = kept.place(name, sample)
            (kept.folder / file).hardlink_to(dumps.folder / tensor.file)
            kept.add(replace(tensor, file=file))


def work_in_batches(
    context: CaseContext, folder: CaseFolder, result: CaseResult, batches: Sequence[Batch], scratch: Path
) -> tuple[Sifted, CaseDiagnosis | None]:
    """Each batch's dumps, and its goldens from a reference model, replace those of the one before."""
    inputs, build, goldens = result.inputs, result.build, result.goldens
    assert inputs and build and goldens  # noqa: PT018
    sifted, kept = Sifted(Path(tempfile.mkdtemp(dir=scratch))), TensorFolder(folder.dumps)
    rerun, dumped = Rerun(context, inputs, goldens, scratch, folder.logs), set[str]()
    with host_work():
        diagnosis = CaseDiagnosis.begin(context, folder, result, scratch)
        outputs = TensorFolder.read(folder.outputs)
        output_names = outputs.names
    with rerun.dumping(build) as dump, rerun.referring() as refer:
        for number, batch in enumerate(batches):
            log.info("batch %d of %d", number + 1, len(batches), extra={"stage": "batches"})
            dumped = dumped if number and batches[number - 1].samples == batch.samples else set()
            wider = batch
            if diagnosis:
                with diagnosis.guarded():
                    wider = _with_inputs(batch, diagnosis.doctor.network, dumped)
            dumps, right = dump(wider), refer(wider)
            dumped.update(name for name in dumps.names if batch.tensors and name in batch.tensors)
            with host_work():
                pairing = pairing_of(context, outputs, dumps, inputs, build, goldens)
                pairing = replace(pairing, goldens=right) if right else pairing
                names = [name for name in batch.tensors or pairing.names if name not in output_names]
                for sample in batch.samples:
                    sifted.add(sample, (pairing.result(name, sample) for name in names))
                _keep_outputs(dumps, output_names, kept)
            for sample in batch.samples if diagnosis else ():
                assert diagnosis
                with diagnosis.guarded():
                    diagnosis.examine(
                        [outputs, dumps], sample, fails=not batch.tensors, goldens=right, only=batch.tensors
                    )
    kept.write()
    return sifted, diagnosis
