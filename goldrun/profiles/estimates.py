"""Estimates the work of a case's model, and of each operator that a runtime made of it."""

from dataclasses import replace

from goldrun.models.recipe import recipe_of
from goldrun.models.workload import Workload, cached_workload
from goldrun.profiles.attribution import UNDECLARED, with_work, without_work
from goldrun.runtimes.context import CaseContext
from goldrun.schemas.graphs import UnknownWork
from goldrun.schemas.profiles import OperatorProfile
from goldrun.schemas.records import Build, InputSet


def workload_of(context: CaseContext, inputs: InputSet) -> Workload:
    """Returns the workload of the app's own model, or else of the reference. Raises UnknownWork."""
    if not (model := context.model or context.reference):
        raise UnknownWork(UNDECLARED)
    return cached_workload(model, inputs, context.store.cache)


def _with_packed_weights(workload: Workload, build: Build) -> Workload:
    """A matrix product that takes floats and has integer weights reads only those, and a scale for each block."""
    operators = recipe_of(build).quantised if build.scheme and build.recipe else ()
    packed = {
        each.result: each.weight_bits / 8 + (4 / each.block_size if each.block_size else 0)
        for each in operators
        if each.weight_bits and (each.block_size or each.is_dynamic)
    }
    products = (node for node in workload.nodes if node.op_type in ("MatMul", "Gemm") and node.writes[0] in packed)
    return replace(workload, packed={node.reads[1]: packed[node.writes[0]] for node in products})


def estimate_work(context: CaseContext, build: Build, inputs: InputSet, profile: OperatorProfile) -> OperatorProfile:
    try:
        return with_work(profile, _with_packed_weights(workload_of(context, inputs), build))
    except UnknownWork as reason:
        return without_work(profile, str(reason))
