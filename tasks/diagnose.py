"""The diagnose stage as a Prefect task."""

from goldrun.diagnosis.batched import work_in_batches
from goldrun.diagnosis.inquiry import diagnose_case
from goldrun.tasks.stage import stage

# These go back to the device, so they mark their host work themselves.
diagnose = stage("diagnose", on_device=True)(diagnose_case)
in_batches = stage("batches", on_device=True)(work_in_batches)
