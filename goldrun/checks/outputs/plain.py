"""Judges a tensor against its golden, element by element."""

from collections.abc import Mapping
from dataclasses import dataclass

from goldrun.checks.gates import tensor_breaches
from goldrun.schemas.dtypes import is_float
from goldrun.schemas.tensors import TensorMetrics
from goldrun.tensors.distribution import kl_divergence
from goldrun.tensors.metrics import measure
from goldrun.tensors.operand import Operand


@dataclass(frozen=True)
class Judgement:
    #: They are None if the shapes differ.
    metrics: TensorMetrics | None
    #: It is computed only if a limit asks for it.
    divergence: float | None
    #: There is a sentence for each limit that is broken.
    breaches: list[str]
    #: This says why the tensor passes although the plain comparison would fail it.
    remark: str | None = None


def is_integral(golden: Operand) -> bool:
    return not is_float(golden.dtype.name) and not golden.quantisation


def judge_plainly(actual: Operand, golden: Operand, limits: Mapping[str, float]) -> Judgement:
    if actual.shape != golden.shape:
        return Judgement(None, None, [f"the shape is {list(actual.shape)}, but the golden's is {list(golden.shape)}"])
    metrics = measure(actual, golden)
    wanted = "kullback_leibler_divergence" in limits and golden.dtype.kind != "U"
    divergence = kl_divergence(actual, golden, metrics.element_count) if wanted else None
    breaches = tensor_breaches(metrics, divergence, limits)
    if breaches and golden.dtype.kind == "U" and (index := metrics.worst_index) is not None:
        count, (ours, right) = metrics.element_count, (str(side.whole()[index])[:200] for side in (actual, golden))
        wrong = round(metrics.mean_absolute_error * count)
        breaches = [f"{wrong} of {count} texts differ: {list(index)} is {ours!r}, where the golden has {right!r}"]
    return Judgement(metrics, divergence, breaches)
