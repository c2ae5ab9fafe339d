"""Estimates the work of a case's model, and of each operator that a runtime made of it."""

from goldrun.models.workload import Workload, cached_workload
from goldrun.profiles.attribution import UNDECLARED, with_work, without_work
from goldrun.runtimes.context import CaseContext
from goldrun.schemas.graphs import UnknownWork
from goldrun.schemas.profiles import OperatorProfile
from goldrun.schemas.records import InputSet


def workload_of(context: CaseContext, inputs: InputSet) -> Workload:
    """Returns the workload of the app's own model, or else of the reference. Raises UnknownWork."""
    if not (model := context.model or context.reference):
        raise UnknownWork(UNDECLARED)
    return cached_workload(model, inputs, context.store.cache)


def estimate_work(context: CaseContext, inputs: InputSet, profile: OperatorProfile) -> OperatorProfile:
    try:
        return with_work(profile, workload_of(context, inputs))
    except UnknownWork as reason:
        return without_work(profile, str(reason))
