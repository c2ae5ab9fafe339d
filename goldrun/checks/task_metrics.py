"""Computes a case's task metrics from its folders of tensors."""

from collections.abc import Mapping, Sequence
from typing import Any, overload

from numpy.typing import NDArray

from goldrun.checks import user_metrics
from goldrun.checks.accuracy import AccuracyCounter
from goldrun.checks.tensors import Pairing, operand
from goldrun.schemas.config.root import Config
from goldrun.schemas.dtypes import is_float
from goldrun.schemas.errors import ConfigError, suggest
from goldrun.schemas.records import Score
from goldrun.tensors.manifest import TensorFolder

_Sample = Mapping[str, NDArray[Any]]


class _Samples(Sequence[_Sample]):
    """Reads a sample when it is asked for, so that a metric can stream over more than fits in memory."""

    def __init__(self, folder: TensorFolder, names: Sequence[str], count: int) -> None:
        self._folder, self._names, self._indices = folder, names, range(count)

    def __len__(self) -> int:
        return len(self._indices)

    @overload
    def __getitem__(self, index: int) -> _Sample: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[_Sample]: ...
    def __getitem__(self, index: int | slice) -> _Sample | Sequence[_Sample]:
        if isinstance(index, slice):
            return [self[each] for each in self._indices[index]]
        return {name: operand(self._folder, name, self._indices[index]).whole() for name in self._names}


def scores_output(config: Config, outputs: Sequence[str]) -> str | None:
    """The output that holds class scores, if the config asks for anything that needs one."""
    task, gates = config.task, config.gates
    if task.output is not None and task.output not in outputs:
        raise ConfigError(f"the model has no such output. {suggest(task.output, outputs)}", key=("task", "output"))
    if task.output is not None or (task.labels is None and gates.top1_drop is None and gates.top1_agreement is None):
        return task.output
    if len(outputs) > 1:
        raise ConfigError(
            f"is needed, to say which output holds the class scores. Use one of: {', '.join(outputs)}.",
            key=("task", "output"),
        )
    return outputs[0]


def _looks_like_scores(pairing: Pairing) -> bool:
    first = pairing.goldens.tensors[pairing.output_names[0], 0]
    shape = first.shape
    return len(pairing.output_names) == 1 and is_float(first.dtype) and len(shape) == 2 and shape[1] > 1


def task_scores(
    config: Config, pairing: Pairing, inputs: TensorFolder, labels: NDArray[Any] | None
) -> tuple[dict[str, Score], dict[str, Score]]:
    """The built-in accuracies and the user's own metrics. Every output must exist in the golden's shape."""
    output = scores_output(config, pairing.output_names)
    accuracy = {}
    if output is not None or _looks_like_scores(pairing):
        name = output or pairing.output_names[0]
        counter = AccuracyCounter(name)
        for sample in range(pairing.samples):
            actual, golden = (operand(side, name, sample).whole() for side in (pairing.outputs, pairing.goldens))
            if golden.size > 1 or output is not None:
                counter.add(actual, golden, None if labels is None else labels[sample])
        accuracy = counter.scores()
    metrics = user_metrics.evaluate(
        config.task,
        outputs=_Samples(pairing.outputs, pairing.output_names, pairing.samples),
        goldens=_Samples(pairing.goldens, pairing.output_names, pairing.samples),
        inputs=_Samples(inputs, inputs.names, pairing.samples),
        labels=labels if labels is None or labels.shape[1] > 1 else labels[:, 0],
    )
    return accuracy, metrics
