"""Dumps, compares and diagnoses a batch at a time, for dumps that do not fit their budget together."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from goldrun.checks.tensors import BatchedComparison
from goldrun.diagnosis.inquiry import Inquiry
from goldrun.flows.diagnosis import can_diagnose, problem_of
from goldrun.flows.trial import dumping_trial, lease_for
from goldrun.schemas.plans import Evidence, Saved
from goldrun.schemas.records import Batch
from goldrun.store.results import scratch_of
from goldrun.system.progress import log
from goldrun.tasks.compare import compare_batch
from goldrun.tasks.diagnose import diagnose_batch, widen_batch
from goldrun.tasks.golden import make_batch_goldens


def work_in_batches(
    evidence: Evidence, batches: Sequence[Batch]
) -> tuple[BatchedComparison, Saved[Inquiry] | None, str | None]:
    """Returns the comparison, the diagnosis so far, and why that broke off if it did."""
    plan, scratch, problem = evidence.plan, scratch_of(evidence.plan), None
    results = BatchedComparison(Path(tempfile.mkdtemp(dir=scratch)))
    inquiry = Saved.of(Inquiry(), scratch) if can_diagnose(plan) else None
    with lease_for(plan, "batch") as lease:
        for number, batch in enumerate(batches, 1):
            log.info("batch %d of %d", number, len(batches), extra={"stage": "batches"})
            saved = wider = Saved.of(batch, scratch)
            try:
                if inquiry and batch.tensors and not problem:
                    wider = widen_batch(evidence, inquiry, saved)
            except Exception as error:
                problem = problem_of(plan, error)
            with dumping_trial("batch", evidence, wider.read(), lease) as trial:
                goldens = make_batch_goldens(evidence, wider)
                results = compare_batch(evidence, saved, trial, goldens, results)
                try:
                    if inquiry and goldens and not problem:
                        earlier, inquiry = inquiry, diagnose_batch(evidence, inquiry, saved, trial, goldens)
                        earlier.path.unlink()
                except Exception as error:
                    problem = problem_of(plan, error)
            if goldens:
                shutil.rmtree(goldens)
    return results, inquiry, problem
