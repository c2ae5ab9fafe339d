"""Compares one case's converted tensors with its goldens."""

from dataclasses import replace

from goldrun.checks.goldens.directory import open_goldens
from goldrun.checks.tensors import Pairing, Sifted
from goldrun.checks.verdict import reach_verdict
from goldrun.runtimes.context import CaseContext
from goldrun.schemas.config.apps import ProgramAppConfig
from goldrun.schemas.records import Build, Goldens, InputSet, Speed, Verdict
from goldrun.schemas.tables import TENSORS
from goldrun.store.parquet import table_writer
from goldrun.store.results import CaseFolder
from goldrun.store.rows import tensor_row
from goldrun.tensors.manifest import TensorFolder

_BATCHED = "The dumps are larger than profile.dump_budget_mb, so they were taken in batches and are not kept."


def pairing_of(
    context: CaseContext,
    outputs: TensorFolder,
    dumps: TensorFolder,
    inputs: InputSet,
    build: Build,
    goldens: Goldens,
    sifted: Sifted | None = None,
) -> Pairing:
    config, model = context.config, context.model
    reference = context.reference.model if context.reference else model
    # The reference's outputs too: a model that has lost one must fail.
    declared = [spec.name for each in (model, reference) if each for spec in each.outputs]
    expected = open_goldens(goldens.folder, inputs.sample_names, config, model, context.store.cache, dumps, outputs)
    if isinstance(config.app, ProgramAppConfig) and config.app.outputs:
        declared = config.app.outputs
    elif goldens.outputs is not None:
        declared += goldens.outputs
    elif model is None:
        # Nothing says which goldens are outputs, and a lost output must not pass for an intermediate tensor.
        inner = {*dumps.names, *(sifted.names if sifted else ())}
        declared = [name for name in expected.names if name not in inner]
    nested = reference.nested if reference else {}
    dumps.skipped |= dict.fromkeys(nested, "it lies inside an If, Loop or Scan")
    return Pairing(
        outputs=outputs,
        dumps=dumps,
        goldens=expected,
        output_names=tuple(dict.fromkeys((*declared, *outputs.names))),
        operators=reference.tensors | nested if reference else {},
        samples=inputs.samples,
        dumped_samples=len(inputs.first(config.profile.dump_samples)),
        gates=config.gates,
        precision=build.gate_precision,
        sifted=sifted,
    )


def compare_case(
    context: CaseContext,
    folder: CaseFolder,
    inputs: InputSet,
    build: Build,
    goldens: Goldens,
    speed: Speed,
    sifted: Sifted | None = None,
) -> Verdict:
    """Writes a row for each tensor and sample into the case's folder."""
    outputs, dumps, fed = map(TensorFolder.read_or_empty, (folder.outputs, folder.dumps, inputs.folder))
    pairing = pairing_of(context, outputs, dumps, inputs, build, goldens, sifted)
    with table_writer(folder.tensor_rows, TENSORS) as add:
        verdict = reach_verdict(context.config, pairing, fed, context.labels, speed, lambda each: add(tensor_row(each)))
    return replace(verdict, notes=(*verdict.notes, *[_BATCHED] * bool(sifted)))
