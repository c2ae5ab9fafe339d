"""Judges `compare`'s rows by the gates, and keeps them at full precision in tensors.parquet."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from goldrun.checks.gates import is_named
from goldrun.msaccucmp.check import Judge
from goldrun.msaccucmp.conventions import Code, Refusal
from goldrun.msaccucmp.rows import Row
from goldrun.schemas.dtypes import Precision
from goldrun.schemas.tables import TENSORS
from goldrun.store.layout import new_run_id
from goldrun.store.parquet import table_writer
from goldrun.system.outputs import TABLE_SIGNATURE, refuse_foreign, replacing


@dataclass(frozen=True)
class Judged:
    row: Row
    status: str
    reason: str | None
    gated: bool


def judge_rows(rows: Sequence[Row], judge: Judge, precision: Precision | None) -> Iterator[Judged]:
    """Applies the gates to each row. Without a `precision`, a row is judged by its own types."""
    for row in rows:
        pair, reason = row.pair, " ".join(row.notes)
        if row.figures and row.dtypes:
            own = precision or judge.precision(row.dtypes, quantised=bool(pair.mine and pair.mine.quantisation))
            reason = "; ".join(judge.breaches(pair.tensor, row.figures, row.dtypes[1], own))
            status = "failed" if reason else "passed"
        elif row.error == Code.SHAPES_DIFFER:
            status = "failed"
        else:
            status = "no_golden" if pair.mine and not pair.golden else "not_dumped"
        yield Judged(row, status, reason or None, pair.decides or is_named(judge.gates, pair.tensor))


def check_failures(judged: Sequence[Judged], absent: Sequence[str], judge: Judge) -> list[str]:
    """Returns the reasons why `--check` fails. A gated tensor that was not compared is one of them."""
    found = [f"{each.row.pair.tensor}: {each.reason}" for each in judged if each.gated and each.status != "passed"]
    found += [f"{name}: it is an output of the model, and was not dumped" for name in absent]
    found += judge.unmatched([each.row.pair.tensor for each in judged])
    counts = (each.row.figures.metrics.element_count for each in judged if each.gated and each.row.figures)
    return found or ([] if any(counts) else ["no deciding tensor holds a value"])


def table_path(folder: Path) -> Path:
    """Returns where the table goes, unless that would replace anything but an earlier comparison's."""
    if (folder / "cases.parquet").exists():
        raise Refusal(f"-out {folder}: is a run's report, which never changes. Choose another.", Code.BAD_PATH)
    refuse_foreign(path := folder / "tensors.parquet", TABLE_SIGNATURE)
    return path


def write_parquet(folder: Path, cases: Mapping[str, Sequence[Judged]]) -> Path:
    """Replaces the folder's earlier table in one step."""
    run_id, path = new_run_id(), table_path(folder)
    with replacing(path) as partial, table_writer(partial, TENSORS) as add:
        for case_id, judged in cases.items():
            for each in judged:
                row, pair, figures = each.row, each.row.pair, each.row.figures
                spreads = zip(("actual", "golden"), figures.spreads, strict=True) if figures and figures.spreads else ()
                add(
                    {
                        "run_id": run_id,
                        "case_id": case_id,
                        "tensor": pair.tensor,
                        "sample": pair.mine.sample if pair.mine else 0,
                        "position": pair.index,
                        "op": pair.operator,
                        "op_type": pair.op_type,
                        "is_output": None if pair.sequence is None else pair.decides,
                        "gated": each.gated,
                        "status": each.status,
                        "reason": each.reason,
                        "dtype": row.dtypes and row.dtypes[0],
                        "shape": row.shape,
                        "kullback_leibler_divergence": figures and figures.divergence,
                        **(vars(figures.metrics) if figures else {}),
                        **{
                            f"{side}_{name}": value
                            for side, spread in spreads
                            for name, value in (("mean", spread.mean), ("std", spread.standard_deviation))
                        },
                    }
                )
    return path
