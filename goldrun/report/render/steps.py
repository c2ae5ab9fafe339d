"""Gathers what the page shows of a model that runs step by step."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldrun.report.render.rounding import brief_columns
from goldrun.schemas.tables import STEPS

STEP_COLUMNS = STEPS.names[2:]
#: So many samples are drawn, the worst first, each with so many of its steps at most.
_MOST_SAMPLES, _MOST_STEPS = 8, 2000


def _errors(table: pa.Table) -> Any:
    """A NaN counts as the worst, and a step that was not compared as the best."""
    column = table["kl"] if table["kl"].null_count < len(table) else table["distance"]
    return np.nan_to_num(column.fill_null(-1.0).to_numpy(), nan=np.inf)


def _thinned(table: pa.Table) -> pa.Table:
    """Each stretch of a long sample is shown by its worst step."""
    errors, length = _errors(table), -(-len(table) // _MOST_STEPS)
    return table.take([start + errors[start : start + length].argmax() for start in range(0, len(table), length)])


def step_details(table: pa.Table) -> dict[str, Any]:
    worst_first = table["sample"].take(np.argsort(-_errors(table), kind="stable"))
    samples = pc.unique(worst_first).to_pylist()[:_MOST_SAMPLES]
    shown = pa.concat_tables(_thinned(table.filter(pc.equal(table["sample"], each))) for each in samples)
    return {"steps": brief_columns(shown, STEP_COLUMNS), "step_count": len(table)}
