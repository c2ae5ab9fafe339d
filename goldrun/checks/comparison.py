"""Compares a trial's converted tensors with the case's goldens: all at once, or a batch at a time."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from goldrun.checks.answers.judging import answers_of
from goldrun.checks.gates import is_ignored
from goldrun.checks.goldens.directory import open_goldens
from goldrun.checks.goldens.disputes import disputed_outputs
from goldrun.checks.modules import module_columns
from goldrun.checks.not_checked import what_is_not_checked
from goldrun.checks.outputs.opening import judge_of
from goldrun.checks.tensors import BatchedComparison, Pairing, TensorResult
from goldrun.checks.verdict import reach_verdict
from goldrun.runner.values import STRUCTURE
from goldrun.runtimes.context import context_of
from goldrun.schemas.plans import Evidence
from goldrun.schemas.records import Batch, Speed, Verdict
from goldrun.schemas.tables import TENSORS
from goldrun.schemas.tensors import TensorKey
from goldrun.store.parquet import Row, table_writer
from goldrun.store.results import CaseFolder
from goldrun.tensors.manifest import TensorFolder, operand
from goldrun.tensors.operand import Operand

_BATCHED = "The dumps are larger than profile.dump_budget_mb, so they were taken in batches and are not kept."


def tensor_row(result: TensorResult, modules: Mapping[str, Row]) -> Row:
    return {
        **modules.get(result.tensor, {}),
        **{key: getattr(result, key) for key in ("tensor", "sample", "position", "status")},
        "reason": result.reason or result.remark,
        "is_output": result.is_output,
        "gated": result.gated,
        "kullback_leibler_divergence": result.divergence,
        **({"op": result.operator.name, "op_type": result.operator.op_type} if result.operator else {}),
        **({"dtype": result.stored.dtype, "shape": result.stored.shape} if result.stored else {}),
        **(vars(result.metrics) if result.metrics else {}),
    }


def _pairing(
    evidence: Evidence, outputs: TensorFolder, dumps: TensorFolder, batched: BatchedComparison | None = None
) -> Pairing:
    context, inputs, goldens = context_of(evidence.plan), evidence.inputs, evidence.goldens
    config, model = context.config, context.facts
    source = context.reference or context.model
    reference = source.unfolded() if source else model
    # The reference's outputs too: a model that has lost one must fail.
    declared = [spec.name for each in (model, reference) if each for spec in each.outputs]
    expected = open_goldens(goldens.folder, inputs.sample_names, config, model, context.store.cache, dumps, outputs)
    if config.app.required_outputs():
        declared = config.app.required_outputs()
    elif goldens.outputs is not None:
        declared += goldens.outputs
    elif model is None:
        # Nothing says which goldens are outputs, and a lost output must not pass for an intermediate tensor.
        inner = {*dumps.names, *(batched.dumped_names() if batched else ())}
        declared = [name for name in expected.names if name not in inner]
    nested = reference.nested if reference else {}
    dumps.skipped |= dict.fromkeys(nested, "it lies inside an If, Loop or Scan that could not be opened")
    # Goldens that a user saved have a sequence's values, and nothing on its structure.
    produced = (name for name in outputs.names if not name.endswith(STRUCTURE) or name in expected.names)
    return Pairing(
        outputs=outputs,
        dumps=dumps,
        goldens=expected,
        output_names=tuple(
            name for name in dict.fromkeys((*declared, *produced)) if not is_ignored(config.gates, name)
        ),
        operators=reference.operators if reference else {},
        samples=inputs.samples,
        dumped_samples=len(inputs.first(config.profile.dump_samples)),
        judge=judge_of(evidence, expected),
        batched=batched,
        sample_names=() if config.task.private else inputs.sample_names,
    )


def compare_trial(evidence: Evidence, folder: CaseFolder, speed: Speed, batched: BatchedComparison | None) -> Verdict:
    """Writes a row for each tensor and sample into the trial's folder."""
    plan = evidence.plan
    outputs, dumps, fed = map(TensorFolder.read_or_empty, (folder.outputs, folder.dumps, evidence.inputs.folder))
    pairing, labels = _pairing(evidence, outputs, dumps, batched), np.load(plan.labels) if plan.labels else None
    disputed, modules = disputed_outputs(evidence.goldens, pairing), module_columns(context_of(plan))
    answers = answers_of(plan, evidence.inputs, pairing, folder.sample_rows)
    with table_writer(folder.tensor_rows, TENSORS) as add:

        def record(result: TensorResult) -> None:
            add(tensor_row(result, modules))

        verdict = reach_verdict(plan.config, pairing, fed, labels, speed, record, plan.metric_code, disputed, answers)
    verdict = replace(verdict, not_checked=(*verdict.not_checked, *what_is_not_checked(evidence, verdict.coverage)))
    return replace(verdict, notes=(*verdict.notes, _BATCHED)) if batched else verdict


def compare_batch(
    evidence: Evidence, case: CaseFolder, batch: Batch, dumped: Path, goldens: Path | None, results: BatchedComparison
) -> None:
    """Adds the batch to `results`. Only its output tensors are kept as files, among the case's dumps."""
    outputs, dumps = TensorFolder.read(case.outputs), TensorFolder.read(dumped)
    pairing, kept = _pairing(evidence, outputs, dumps), TensorFolder.read_or_empty(case.dumps)
    pairing = replace(pairing, goldens=TensorFolder.read(goldens)) if goldens else pairing
    output_names = set(outputs.names)
    names = [name for name in batch.tensors or pairing.names if name not in output_names]
    for sample in batch.samples:
        results.add(sample, (pairing.result(name, sample) for name in names))
    for key, tensor in dumps.tensors.items():
        if tensor.name in output_names and key not in kept.tensors:
            file = kept.place(*key)
            (kept.folder / file).hardlink_to(dumps.folder / tensor.file)
            kept.add(replace(tensor, file=file))
    kept.write()


def outputs_fail(evidence: Evidence, dumped: Path, sample: int) -> bool:
    """Tells whether the outputs among some dumps break their limits."""
    dumps = TensorFolder.read(dumped)
    outputs = {name: operand(dumps, name, sample) for name in dumps.names if TensorKey(name, sample) in dumps.tensors}
    return bool(output_test(evidence)(sample, outputs))


def output_test(evidence: Evidence) -> Callable[[int, Mapping[str, Operand]], list[str]]:
    """Returns a function that lists the deciding outputs, among one sample's tensors, that break their limits."""
    reference, gates = context_of(evidence.plan).reference, evidence.plan.config.gates
    assert reference
    names = [spec.name for spec in reference.describe().outputs if not is_ignored(gates, spec.name)]
    judge = judge_of(evidence, TensorFolder.read(evidence.goldens.folder))

    def failing(sample: int, tensors: Mapping[str, Operand]) -> list[str]:
        found = replace(judge).judge(sample, {name: tensors[name] for name in names if name in tensors})
        return [name for name, each in found.items() if each.breaches]

    return failing
