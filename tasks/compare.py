"""The compare stage as a Prefect task."""

from goldrun.checks.comparison import compare_case
from goldrun.tasks.stage import stage

compare = stage("compare")(compare_case)
