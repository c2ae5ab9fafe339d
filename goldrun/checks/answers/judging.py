"""Reads and compares the answers of all samples, and writes a row for each."""

import heapq
import importlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from goldrun.checks.answers.defaults import tie_margin
from goldrun.checks.answers.pictures import shown_input
from goldrun.checks.answers.reader import Item, Reader, TaskSamples
from goldrun.checks.tensors import Pairing
from goldrun.data.task_data import read_task_data
from goldrun.schemas.answers import Answer, TaskKind, TaskSummary
from goldrun.schemas.config.gates import Gates
from goldrun.schemas.dtypes import FINEST_FIRST, Precision
from goldrun.schemas.errors import InputError
from goldrun.schemas.plans import CasePlan
from goldrun.schemas.records import InputSet, Score
from goldrun.schemas.tables import SAMPLES
from goldrun.schemas.tensors import TensorKey
from goldrun.store.parquet import table_writer
from goldrun.tensors.manifest import TensorFolder

#: The gallery draws so many samples, and summaries quote so many.
_DRAWN, _QUOTED = 8, 3
_READERS = {
    "classification": "ClassReader",
    "detection": "BoxReader",
    "segmentation": "MaskReader",
    "transcription": "TextReader",
    "embedding": "EmbeddingReader",
}


def reader_class(kind: TaskKind) -> type[Reader[Any]]:
    """Each kind has a module of its name, which is imported only now because it may need an extra."""
    found: type[Reader[Any]] = getattr(importlib.import_module(f"goldrun.checks.answers.{kind}"), _READERS[kind])
    return found


@dataclass(frozen=True)
class Answers:
    """What a task's kind made of a case's outputs."""

    summary: TaskSummary
    scores: dict[str, Score]
    #: The answers come from these outputs, which have this precision.
    outputs: tuple[str, ...]
    precision: Precision
    lengths_vary: bool
    #: Neither side has any answer, such as a box, so the two agree about nothing.
    is_empty: bool
    #: These are the samples in the order of their answers' difference, the worst first.
    ranking: Sequence[int]


def _task_samples(plan: CasePlan, inputs: InputSet, pairing: Pairing) -> TaskSamples:
    assert plan.task_folder
    return TaskSamples(
        plan.config.task,
        read_task_data(plan.task_folder),
        plan.task_folder,
        inputs.sample_names,
        TensorFolder.read(inputs.folder),
        pairing.outputs,
        pairing.goldens,
        pairing.output_names,
        np.load(plan.labels) if plan.labels else None,
    )


def _badness(answer: Answer) -> tuple[bool, float, int]:
    return not answer.changed, answer.score, answer.sample


def _decoded(reader: Reader[Any], sample: int) -> list[tuple[Any, Any]]:
    ours, right = (reader.decode(side, sample) for side in (reader.samples.outputs, reader.samples.goldens))
    if len(ours) != len(right) or not right:
        raise InputError(f"On sample {sample} the device has {len(ours)} answers, and the golden has {len(right)}.")
    return list(zip(ours, right, strict=True))


def _compare_all(reader: Reader[Any]) -> list[tuple[Answer, Item]]:
    """Returns each sample's worst item. Items of a photo, a recording or a text are not independent of each other."""
    samples, found, seen = reader.samples, [], 0
    for sample, name in enumerate(samples.names):
        own = []
        for index, sides in enumerate(_decoded(reader, sample)):
            item, seen = Item(sample, index, sample if samples.data.origins else seen), seen + 1
            answer = Answer(sample, name, **vars(reader.compare(*sides, item)))
            if samples.task.private:
                answer = replace(answer, name=str(sample), golden=None, actual=None, label=None)
            own.append((replace(answer, score=float(answer.score)), item))
        found.append(min(own, key=lambda pair: _badness(pair[0])))
    return found


def _write_rows(reader: Reader[Any], found: list[tuple[Answer, Item]], path: Path) -> None:
    drawn = [] if reader.samples.task.private else heapq.nsmallest(_DRAWN, found, key=lambda pair: _badness(pair[0]))
    cards = {}
    for _, item in drawn:
        sides = _decoded(reader, item.sample)[item.index]
        cards[item.sample] = json.dumps(shown_input(reader.samples, item) | reader.draw(*sides, item))
    with table_writer(path, SAMPLES) as add:
        for each, _ in found:
            answers = {"golden_answer": each.golden, "actual_answer": each.actual, "card": cards.get(each.sample)}
            add(vars(each) | answers)


def _can_be_read(samples: TaskSamples, names: Sequence[str], is_alike: Callable[[Any, Any], bool]) -> bool:
    keys = (TensorKey(name, sample) for name in names for sample in range(len(samples.names)))
    ours, right = samples.outputs.tensors, samples.goldens.tensors
    return all(key in ours and key in right and is_alike(ours[key].shape, right[key].shape) for key in keys)


def judge_answers(
    samples: TaskSamples, gates: Gates, precision_of: Callable[[str], Precision], rows: Path
) -> Answers | None:
    """Writes the rows to a Parquet file. Returns None if an output is missing or misshapen, which fails by itself."""
    assert samples.task.kind
    kind = reader_class(samples.task.kind)
    named = kind.choose_outputs(samples.task, samples.output_names)
    if not _can_be_read(samples, named, lambda ours, right: len(ours) == len(right)):
        return None
    with np.errstate(all="ignore"):
        precision = max(map(precision_of, named), key=FINEST_FIRST.index)
        reader = kind(samples, tie_margin(gates, precision))
        if not (reader.lengths_vary or _can_be_read(samples, reader.outputs, lambda ours, right: ours == right)):
            return None
        found = _compare_all(reader)
        _write_rows(reader, found, rows)
        scores = reader.scores()
    ranked = sorted((answer for answer, _ in found), key=_badness)
    summary = TaskSummary(samples.task.kind, reader.reading, tuple(ranked[:_QUOTED]))
    ranking = [each.sample for each in ranked]
    return Answers(summary, scores, reader.outputs, precision, reader.lengths_vary, not reader.has_answers, ranking)


def answers_of(plan: CasePlan, inputs: InputSet, pairing: Pairing, rows: Path) -> Answers | InputError | None:
    """Returns None for a task without a kind, and the error if the outputs do not hold its answers."""
    if not (plan.config.task.kind and pairing.output_names):
        return None
    try:
        return judge_answers(_task_samples(plan, inputs, pairing), pairing.gates, pairing.judge.precisions.of, rows)
    except InputError as error:
        return error
