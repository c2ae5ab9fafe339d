"""A series is one case of one config, run after run. No change of driver, clock or model splits it."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from goldrun.history.changes import detect_changes
from goldrun.schemas.baselines import Change
from goldrun.store.layout import Store
from goldrun.store.runs import Row, read_rows

LATENCY, DISTANCE = "latency_p50_ms", "output_distance"
FIRST_TOKEN, TOKEN_RATE, MEAN_KL = "first_token_ms", "tokens_per_s", "mean_kl"
#: These figures measure speed, and these are better the lower they are.
SPEEDS, FALLING = (LATENCY, FIRST_TOKEN, TOKEN_RATE), (LATENCY, FIRST_TOKEN, DISTANCE, MEAN_KL)
_BUILT_IN = (LATENCY, DISTANCE, "top1", "top5", FIRST_TOKEN, TOKEN_RATE, MEAN_KL, "token_agreement")
_COLUMNS = (
    *("run_id", "case_id", "name", "device", "label", "status", "waived", "started_at", "history"),
    *("baseline_model_hash", "experiment", "inputs_hash", "metrics", *_BUILT_IN),
)
#: These are the smallest steps that are reported, as shares. Any other figure is a task metric.
SMALLEST_STEP = dict.fromkeys(SPEEDS, 0.02) | {DISTANCE: 0.5, MEAN_KL: 0.75}
SMALLEST_METRIC_STEP = 0.002


def figures_of(row: Mapping[str, Any]) -> dict[str, float]:
    """Returns the figures that are followed over time, from a row of cases.parquet."""
    found = json.loads(row.get("metrics") or "{}") | {name: row.get(name) for name in _BUILT_IN}
    return {name: found[name] for name in (*_BUILT_IN, *found) if found[name] is not None}


@dataclass(frozen=True)
class Series:
    #: The oldest run comes first.
    rows: list[Row]

    def changes(self) -> list[tuple[str, Change]]:
        """Returns the lasting changes in the order of time, each with its figure's name."""
        figures = list(map(figures_of, self.rows))
        found = [
            (name, change)
            for name in dict.fromkeys(name for each in figures for name in each)
            for change in detect_changes(
                [each.get(name) for each in figures], SMALLEST_STEP.get(name, SMALLEST_METRIC_STEP)
            )
        ]
        return sorted(found, key=lambda pair: pair[1].index)


def read_series(store: Store, ids: Iterable[str]) -> dict[tuple[str, str], Series]:
    """Reads the series by config name and case id. Validations and experiments may never ship, and are left out."""
    found: dict[tuple[str, str], Series] = {}
    for row in read_rows(store, ids, "cases", _COLUMNS):
        if not (row["baseline_model_hash"] or row["experiment"]):
            found.setdefault((row["name"], row["case_id"]), Series([])).rows.append(row)
    return found
