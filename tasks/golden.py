"""The golden stage as a Prefect task."""

from goldrun.checks.goldens.choice import case_goldens
from goldrun.tasks.stage import stage

make_goldens = stage("golden")(case_goldens)
