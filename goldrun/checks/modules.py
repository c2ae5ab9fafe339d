"""Ties a case's tensors to the PyTorch modules that make and return them, for its gates and its table."""

from goldrun.checks.gates import ModuleGates
from goldrun.models.modules import lineage, module_types_of, modules_of, returning_modules
from goldrun.runtimes.context import CaseContext
from goldrun.schemas.config.gates import Gates
from goldrun.schemas.errors import GoldrunError
from goldrun.schemas.records import ModelFacts
from goldrun.store.parquet import Row
from goldrun.tensors.names import matches


def _source_of(context: CaseContext) -> ModelFacts | None:
    source = context.reference or context.model
    return source.unfolded() if source else None


def _returning_modules(context: CaseContext) -> dict[str, list[str]]:
    try:
        return returning_modules(context.network)
    except GoldrunError:  # The goldens come from elsewhere, and the app's model has operators of a vendor's.
        return {}


def gates_of(context: CaseContext) -> Gates:
    """Returns the config's gates, in which a pattern that names modules stands for the tensors that they return.

    A pattern that matches a tensor's name goes by tensors, unless that tensor is named after a module.
    """
    gates = context.config.gates
    if not (gates.tensors and (source := _source_of(context)) and (modules := modules_of(source))):
        return gates
    tensors = {*source.operators, *(spec.name for spec in (context.facts or source).outputs)}
    named = {}
    for pattern in gates.tensors:
        own = {path for path in modules if matches(pattern, path)}
        if own and (own & tensors or not any(matches(pattern, name) for name in tensors)):
            named[pattern] = own
    returning = _returning_modules(context) if named else {}
    returned = {
        pattern: frozenset(name for name, paths in returning.items() if own.intersection(paths))
        for pattern, own in named.items()
    }
    return ModuleGates.model_construct(gates.model_fields_set, **dict(gates), returned=returned)


def names_only_outputs(context: CaseContext, pattern: str) -> bool:
    """Tells whether a gate names modules that return nothing but outputs, which need no dump."""
    gates = gates_of(context)
    returned = gates.returned.get(pattern) if isinstance(gates, ModuleGates) else None
    return bool(returned and returned.issubset(context.network.outputs))


def module_columns(context: CaseContext) -> dict[str, Row]:
    """Returns the columns of tensors.parquet that tell of modules, for each tensor whose module is known."""
    source = _source_of(context)
    modules = {name: x.module for name, x in source.operators.items() if x.module is not None} if source else {}
    if not (source and modules):
        return {}
    types, returning = module_types_of(source), _returning_modules(context)
    return {
        name: {
            "module": module,
            "module_types": [types.get(path) for path in lineage(module)],
            "returned_by": returning.get(name, []) if returning else None,
        }
        for name, module in modules.items()
    }
