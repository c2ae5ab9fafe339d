"""The gates that decide a task at reduced precision, unless the config gates one of its figures."""

from goldrun.schemas.answers import TaskKind
from goldrun.schemas.config.gates import Gates, MetricGate
from goldrun.schemas.config.root import Config
from goldrun.schemas.dtypes import Precision

#: Each has a value for fp16, for bf16 and for integers. docs/benchmarks.md has the measurements behind them.
_TIE_MARGINS = 0.02, 0.1, 0.2
_CHANGED = {"changed_answers": (0.01, 0.03, 0.05)}
_MOST: dict[TaskKind, dict[str, tuple[float, float, float]]] = {
    "classification": {**_CHANGED, "mean_kl": (1e-3, 0.05, 0.1)},
    "detection": _CHANGED,
    "segmentation": _CHANGED,
    "transcription": _CHANGED,
}
_LEAST: dict[TaskKind, dict[str, tuple[float, float, float]]] = {
    "detection": {"box_iou": (0.98, 0.95, 0.9)},
    "embedding": {"worst_cosine": (0.9999, 0.998, 0.97)},
}


def _column(precision: Precision) -> int:
    return {"fp32": 0, "fp16": 0, "bf16": 1}.get(precision, 2)


def tie_margin(gates: Gates, precision: Precision) -> float:
    return _TIE_MARGINS[_column(precision)] if gates.tie_margin is None else gates.tie_margin


def gates_a_figure(config: Config) -> bool:
    gates = config.gates
    of_classes = gates.top1, gates.top5, gates.top1_drop, gates.top5_drop, gates.top1_agreement
    own = (gate for name, gate in gates.metrics.items() if name in config.task.figures)
    return any(limit is not None for limit in of_classes) or any(gate != MetricGate() for gate in own)


def default_gates(kind: TaskKind, precision: Precision) -> dict[str, MetricGate]:
    if precision == "fp32":
        return {}
    most = {name: MetricGate(max=limits[_column(precision)]) for name, limits in _MOST.get(kind, {}).items()}
    return most | {name: MetricGate(min=limits[_column(precision)]) for name, limits in _LEAST.get(kind, {}).items()}
