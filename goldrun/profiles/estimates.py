"""The estimates for one case."""

from goldrun.models.operations import UnknownWork
from goldrun.models.workload import Workload, cached_workload
from goldrun.profiles.attribution import UNDECLARED, with_work, without_work
from goldrun.runtimes.context import CaseContext
from goldrun.runtimes.engines import OnnxApp
from goldrun.schemas.profiles import OperatorProfile
from goldrun.schemas.records import InputSet


def workload_of(context: CaseContext, inputs: InputSet, app: OnnxApp | None = None) -> Workload:
    """By default of the app's own model, or else of the reference. Raises UnknownWork."""
    app = app or (context.app if isinstance(context.app, OnnxApp) else context.reference)
    if app is None:
        raise UnknownWork(UNDECLARED)
    return cached_workload(lambda: app.float_model(inputs), app.model.digest, inputs, context.store.cache)


def estimate_work(context: CaseContext, inputs: InputSet, profile: OperatorProfile) -> OperatorProfile:
    try:
        return with_work(profile, workload_of(context, inputs))
    except UnknownWork as reason:
        return without_work(profile, str(reason))
