"""Records the runs that somebody has accepted. A case's baseline starts again from such a run."""

from collections.abc import Sequence
from datetime import UTC, datetime

from goldrun.history.series import LATENCY
from goldrun.schemas.errors import InputError
from goldrun.schemas.tables import ACCEPTED
from goldrun.store.layout import Store, new_run_id
from goldrun.store.parquet import table_writer
from goldrun.store.runs import Row, cases_of, read_file
from goldrun.system.outputs import replacing


def accept_run(store: Store, run_id: str, wanted: Sequence[str], by: str, reason: str | None) -> list[Row]:
    """Records the run as the new baseline of its timed cases, and returns those cases."""
    cases = [row for row in cases_of(store, run_id, wanted) if row[LATENCY] and not row["baseline_model_hash"]]
    if not cases:
        raise InputError(f"{run_id} cannot be a baseline: it is a validation, or it timed nothing. Choose another run.")
    store.accepted.mkdir(exist_ok=True)
    with replacing(store.accepted / f"{new_run_id()}.parquet") as partial, table_writer(partial, ACCEPTED) as add:
        for row in cases:
            add(row | {"accepted_at": datetime.now(UTC), "accepted_by": by, "reason": reason})
    return cases


def accepted_runs(store: Store, case_id: str) -> set[str]:
    rows: list[Row] = []
    for path in sorted(store.accepted.glob("*.parquet")):
        try:
            rows += read_file(path, "accepted").to_pylist()
        except InputError as error:
            store.skip(error)
    return {row["run_id"] for row in rows if row["case_id"] == case_id}
