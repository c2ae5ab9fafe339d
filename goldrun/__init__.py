"""Build, deploy, profile and check models on devices against their goldens."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from goldrun.schemas.errors import (
    BuildError,
    ConfigError,
    DeviceError,
    GoldrunError,
    InputError,
    ServerError,
    TransientError,
)
from goldrun.schemas.telemetry import ALL_SILENT

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence
    from pathlib import Path
    from typing import Any

    from numpy.typing import ArrayLike

    from goldrun.schemas.baselines import Change
    from goldrun.schemas.records import RunResult
    from goldrun.schemas.tensors import TensorMetrics

__version__ = "0.1.0"
__all__ = [
    "BuildError",
    "ConfigError",
    "DeviceError",
    "GoldrunError",
    "InputError",
    "ServerError",
    "TransientError",
    "compare_arrays",
    "detect_changes",
    "run",
    "validate",
]

# Every goldrun module is imported after this line, and child processes inherit it.
os.environ.update(ALL_SILENT)


def run(
    config: str | Path | Mapping[str, Any],
    store: str | Path | None = None,
    *,
    devices: Sequence[str] = (),
    settings: Sequence[str] | Mapping[str, Any] = (),
    resume: bool = False,
    prefect_logs: bool = False,
) -> RunResult:
    """Runs every case of a config and publishes one report, as `goldrun run` does.

    `config` is a YAML file, or its content as a mapping with paths relative to the current folder.
    `devices`, `settings` and `resume` are `--device`, `--set` and `--resume`. A mistake in the config
    raises ConfigError before anything runs; a case that fails or errors is part of the result.
    """
    from goldrun.flows.launch import launch

    return launch(config, store, devices=devices, settings=settings, resume=resume, prefect_logs=prefect_logs)


def validate(
    config: str | Path | Mapping[str, Any],
    baseline: str | Path,
    store: str | Path | None = None,
    *,
    devices: Sequence[str] = (),
    settings: Sequence[str] | Mapping[str, Any] = (),
    prefect_logs: bool = False,
) -> RunResult:
    """Runs a config and holds its model against the `baseline` model, as `goldrun validate` does."""
    from goldrun.flows.launch import launch

    return launch(config, store, devices=devices, settings=settings, baseline=baseline, prefect_logs=prefect_logs)


def detect_changes(values: Iterable[float | None], *, min_effect: float = 0.02) -> list[Change]:
    """The lasting steps of at least `min_effect`, as a share, in a series. None and NaN are gaps in it.

    Each has the `index` of the first point at the new level, and the levels `before` and `after`.
    """
    from goldrun.history import changes

    return changes.detect_changes(values, min_effect)


def compare_arrays(actual: ArrayLike, golden: ArrayLike, *, threads: int | None = None) -> TensorMetrics:
    """Every metric of two arrays of one shape, in one pass. Different shapes raise InputError."""
    from goldrun.tensors import metrics

    return metrics.compare_arrays(actual, golden, threads=threads)
