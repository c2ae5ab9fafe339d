"""The tree of PyTorch modules that a model's operators lie in: what each module holds, and what it returns."""

from collections.abc import Iterable

from goldrun.models.network import Network
from goldrun.schemas.errors import suggest
from goldrun.schemas.records import ModelFacts
from goldrun.tensors.names import matches, names_operator

#: A quantiser puts these between the source's operators, so they say nothing about where a module ends.
_QUANTISERS = {"QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"}


def lineage(module: str) -> list[str]:
    """Lists the paths from the model's own, which is empty, down to the module's."""
    parts = module.split(".") if module else []
    return [".".join(parts[:end]) for end in range(len(parts) + 1)]


def modules_of(facts: ModelFacts) -> list[str]:
    """Lists the modules that a config can name, in the order in which they begin to run."""
    own = dict.fromkeys(operator.module for operator in facts.operators.values())
    return list(dict.fromkeys(path for module in own if module for path in lineage(module)[1:]))


def module_types_of(facts: ModelFacts) -> dict[str, str]:
    own = {x.module: x.module_type for x in facts.operators.values() if x.module is not None and x.module_type}
    return facts.module_types | own


def results_of(facts: ModelFacts, patterns: Iterable[str]) -> list[str]:
    """Lists the tensors that the named operators make. A pattern that matches no operator's name goes by modules."""
    operators, found = facts.operators, set[str]()
    for pattern in patterns:
        if named := {tensor for tensor, each in operators.items() if names_operator(pattern, each.name)}:
            found |= named
            continue
        modules = {path for path in modules_of(facts) if matches(pattern, path)}
        found.update(tensor for tensor, each in operators.items() if modules.intersection(lineage(each.module or "")))
    return [tensor for tensor in operators if tensor in found]


def matches_nothing(pattern: str, noun: str, names: Iterable[str], modules: list[str]) -> str:
    """Words that a pattern fits none of the names, with suggestions that list the modules first."""
    known = dict.fromkeys((*modules, *names))
    return f"matches no {noun}{' or module' if modules else ''}. {suggest(pattern, known, most=5)}"


def returning_modules(network: Network) -> dict[str, list[str]]:
    """Maps each tensor that modules return to their paths, outermost first.

    A module returns what is made in it, and is then read outside it or is an output. Constants and sizes do not count.
    """
    #: This has the modules that use each tensor, where None stands for the model's caller.
    users: dict[str, set[str | None]] = {name: {None} for name in network.outputs}
    found = {}
    for node in reversed(network.nodes):
        if node.module is None or node.op_type in _QUANTISERS:
            readers = {user for name in node.outputs for user in users.get(name, ())}
        else:
            readers = set() if node.op_type in ("Shape", "Size") else {node.module}
            for name in node.outputs:
                if name in network.outputs or not (name in network.fixed or name in network.shape_tensors):
                    held = [[] if user is None else lineage(user) for user in users.get(name, ())]
                    found[name] = [path for path in lineage(node.module) if any(path not in each for each in held)]
        for name in node.reads:
            users.setdefault(name, set()).update(readers)
    return {name: paths for name, paths in reversed(found.items()) if paths}
