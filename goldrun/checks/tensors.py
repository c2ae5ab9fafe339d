"""Pairs a device's tensors with their goldens by name, and judges each pair."""

import pickle
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod
from pathlib import Path
from typing import Literal

from goldrun.checks.gates import is_ignored, is_named, settings_for
from goldrun.checks.outputs.judge import OutputJudge
from goldrun.checks.outputs.plain import Judgement, is_integral, judge_plainly
from goldrun.schemas.config.gates import Gates
from goldrun.schemas.records import Operator
from goldrun.schemas.tensors import StoredTensor, TensorKey, TensorMetrics
from goldrun.system.cores import usable_cores
from goldrun.tensors.kernel import SPAN
from goldrun.tensors.manifest import TensorFolder, operand
from goldrun.tensors.operand import Operand

TensorStatus = Literal["passed", "failed", "not_dumped", "no_golden"]


@dataclass(frozen=True)
class TensorResult:
    """The result of comparing one tensor on one sample."""

    tensor: str
    sample: int
    status: TensorStatus
    reason: str | None = None
    is_output: bool = False
    gated: bool = False
    position: int | None = None
    operator: Operator | None = None
    stored: StoredTensor | None = None
    metrics: TensorMetrics | None = None
    divergence: float | None = None
    #: This says why it passes although its values alone would not.
    remark: str | None = None


@dataclass(frozen=True)
class BatchedComparison:
    """The results of intermediate tensors that were compared in batches and then deleted."""

    #: It lies in the case's scratch space, and has a file for each sample.
    folder: Path

    def add(self, sample: int, results: Iterable[TensorResult]) -> None:
        with (self.folder / str(sample)).open("ab") as file:
            pickle.dump({result.tensor: result for result in results}, file)

    def dumped_names(self) -> list[str]:
        samples = sorted(int(path.name) for path in self.folder.iterdir())
        return list({name: None for sample in samples for name, each in self.results(sample).items() if each.stored})

    def results(self, sample: int) -> dict[str, TensorResult]:
        found: dict[str, TensorResult] = {}
        with (self.folder / str(sample)).open("rb") as file:
            while file.peek(1):
                found |= pickle.load(file)
        return found


@dataclass(frozen=True)
class Pairing:
    """Everything that one case compares."""

    #: These come from the timed execution.
    outputs: TensorFolder
    #: These come from the dumping execution.
    dumps: TensorFolder
    goldens: TensorFolder
    output_names: tuple[str, ...]
    operators: Mapping[str, Operator]
    samples: int
    dumped_samples: int
    judge: OutputJudge
    batched: BatchedComparison | None = None
    #: They are empty where reports must not name the samples.
    sample_names: Sequence[str] = ()
    #: Only the latest sample's judgements are kept.
    _judged: dict[int, dict[str, Judgement]] = field(default_factory=dict, init=False)

    @property
    def gates(self) -> Gates:
        return self.judge.gates

    @cached_property
    def names(self) -> list[str]:
        """Lists every tensor, in the order of execution where that is known."""
        dumped = (*(self.batched.dumped_names() if self.batched else ()), *self.dumps.names)
        inner = [name for name in (*dumped, *self.goldens.names) if name not in self.output_names]
        return list(dict.fromkeys((*self.operators, *inner, *self.output_names)))

    def results(self) -> Iterator[TensorResult]:
        positions = {name: position for position, name in enumerate(self.names)}
        with ThreadPoolExecutor(min(usable_cores(), 8)) as pool:
            for sample in range(self.samples):
                if sample >= self.dumped_samples:
                    yield from (self.result(name, sample, positions[name]) for name in self.output_names)
                    continue
                earlier = self.batched.results(sample) if self.batched else {}
                ahead = {
                    name: pool.submit(self.result, name, sample) for name in positions if self._is_large(name, sample)
                }
                for name, position in positions.items():
                    known = ahead[name].result() if name in ahead else earlier.get(name)
                    yield replace(known, position=position) if known else self.result(name, sample, position)

    def sample_in_words(self, sample: int) -> str:
        name = self.sample_names[sample] if self.sample_names else str(sample)
        return f"sample {sample}" if name == str(sample) else f"sample {sample} ({name})"

    def has_limits(self, name: str) -> bool:
        """Tells whether any limit applies to a tensor that has a golden."""
        key = next((key for key in self.goldens.tensors if key.name == name), None)  # A batch's goldens are gone.
        limits = self.judge.limits(name, integral=key is not None and is_integral(operand(self.goldens, *key)))
        return bool(limits) or settings_for(self.gates, name).get("part_distance") is not None

    def _is_large(self, name: str, sample: int) -> bool:
        """Tells whether a tensor is worth a thread, yet too small for the kernel to use several by itself."""
        stored = self.dumps.tensors.get(TensorKey(name, sample))
        is_plain = name not in self.output_names and not is_named(self.gates, name)
        return is_plain and stored is not None and 1 << 15 < prod(stored.shape) <= SPAN

    def outputs_in(self, folder: TensorFolder, sample: int) -> dict[str, Operand]:
        present = (name for name in self.output_names if TensorKey(name, sample) in folder.tensors)
        return {name: operand(folder, name, sample) for name in present}

    def _judgement(self, name: str, sample: int) -> Judgement:
        if name in self.output_names:
            if sample not in self._judged:
                self._judged.clear()
                self._judged[sample] = self.judge.judge(sample, self.outputs_in(self.outputs, sample))
            return self._judged[sample][name]
        actual, golden = operand(self.dumps, name, sample), operand(self.goldens, name, sample)
        if is_named(self.gates, name):
            return self.judge.judge_one(name, sample, actual, golden)
        return judge_plainly(actual, golden, self.judge.limits(name, integral=is_integral(golden)))

    def result(self, name: str, sample: int, position: int | None = None) -> TensorResult:
        is_output = name in self.output_names
        actual = self.outputs if is_output else self.dumps
        stored = actual.tensors.get(TensorKey(name, sample))
        status: TensorStatus
        found = Judgement(None, None, [])
        if stored is None and is_output:
            status, reason = "failed", "the device did not produce it"
        elif stored is None:
            status, reason = "not_dumped", actual.skipped.get(name, "the device did not dump it")
        elif stored.key not in self.goldens.tensors:
            status, reason = "no_golden", self.goldens.skipped.get(name, "it has no golden")
        else:
            found = self._judgement(name, sample)
            status, reason = "failed" if found.breaches else "passed", "; ".join(found.breaches)
        gated = is_output or (is_named(self.gates, name) and not is_ignored(self.gates, name))
        operator = self.operators.get(name)
        return TensorResult(
            name,
            sample,
            status,
            reason or None,
            is_output,
            gated,
            position,
            operator,
            stored,
            found.metrics,
            found.divergence,
            None if found.breaches else found.remark,
        )
