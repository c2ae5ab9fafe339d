"""Fixes the code of the user's own task metrics, and has it checked and run in a process of its own."""

import functools
import json
import pickle
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from goldrun.checks.metric_process import MetricRequest, Samples
from goldrun.checks.tensors import Pairing
from goldrun.schemas.config.root import Config, TaskConfig
from goldrun.schemas.errors import ConfigError, InputError
from goldrun.schemas.interfaces import last_lines
from goldrun.schemas.plans import SourceFile
from goldrun.schemas.records import Score
from goldrun.system.process import run_process
from goldrun.system.progress import log
from goldrun.system.user_code import read_modules
from goldrun.tensors.manifest import TensorFolder

_PROGRAM = "from goldrun.checks.metric_process import main; main()"


def read_metric_code(task: TaskConfig) -> tuple[SourceFile, ...]:
    return read_modules(task.folder, (target.partition(":")[0] for target in task.metrics.values()))


def _request(config: Config, code: Sequence[SourceFile]) -> tuple[MetricRequest, float]:
    """Returns the request for the metrics' process, and its time limit in seconds."""
    task, search_path = config.task, (str(config.task.folder), *map(str, sys.path))
    has_classes = task.labels is not None and task.kind in (None, "classification", "embedding")
    request = MetricRequest(tuple(task.metrics.values()), tuple(code), search_path, has_classes)
    return request, task.timeout_s or config.profile.timeout_s


def _run_metrics(request: MetricRequest, timeout_s: float) -> dict[str, list[float]]:
    with tempfile.TemporaryDirectory(prefix="goldrun-metrics-") as folder:
        Path(folder, "request").write_bytes(pickle.dumps(request))
        result = run_process([sys.executable, "-BPc", _PROGRAM, folder], timeout_s=timeout_s)
        if not (path := Path(folder, "answer")).exists():
            advice = "\nIf it needs longer, raise task.timeout_s." if result.timed_out else ""
            raise InputError(f"The process of {', '.join(request.targets)} {result.complaint()}{advice}")
        answer = json.loads(path.read_bytes())
    if result.output.strip():
        log.info("the metrics printed:\n%s", last_lines(result.output), extra={"lasting": True})
    if "problem" in answer:
        raise InputError(answer["problem"])
    scores: dict[str, list[float]] = answer["scores"]
    return scores


_check_once = functools.lru_cache(maxsize=32)(_run_metrics)


def check_metrics(config: Config, code: Sequence[SourceFile]) -> None:
    """Raises ConfigError unless each metric can be imported and takes what goldrun offers."""
    try:
        if config.task.metrics:
            _check_once(*_request(config, code))
    except InputError as error:
        raise ConfigError(str(error), key=("task", "metrics")) from error


def metric_scores(
    config: Config, code: Sequence[SourceFile], pairing: Pairing, inputs: TensorFolder, labels: NDArray[Any] | None
) -> dict[str, Score]:
    """Computes the user's metrics. Every output must exist in its golden's shape."""
    if not config.task.metrics:
        return {}
    request, timeout_s = _request(config, code)
    arguments = {
        "outputs": Samples(pairing.outputs, pairing.output_names, pairing.samples),
        "goldens": Samples(pairing.goldens, pairing.output_names, pairing.samples),
        "inputs": Samples(inputs, inputs.names, pairing.samples),
        "labels": labels if labels is None or labels.shape[1] > 1 else labels[:, 0],
    }
    scores = _run_metrics(replace(request, arguments=arguments), timeout_s)
    return {name: Score(*scores[target]) for name, target in config.task.metrics.items()}
