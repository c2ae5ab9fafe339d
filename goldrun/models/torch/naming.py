"""Names what a recorder saw after the model's modules, and leaves out what no output needs."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from goldrun.models.torch.places import Scope
from goldrun.models.torch.recording import TENSOR, Call, renamed

Scoped = tuple[Call, tuple[Scope, ...]]


def _needed(calls: Sequence[Scoped], outputs: Collection[str]) -> list[Scoped]:
    wanted, found = set(outputs), []
    for call, scopes in reversed(calls):
        if not wanted.isdisjoint(call.results):
            found.append((call, scopes))
            wanted.update(call.reads)
    return found[::-1]


def named_by_modules(
    calls: Sequence[Scoped], outputs: Mapping[str, str], given: Collection[str], root: Scope
) -> tuple[list[Call], dict[str, str]]:
    """Returns the calls, and each value's new name. `outputs` maps the model's outputs to their values.

    What a module returns is named by its path, and then `path#2`. Other values are `path/add`, `path/add_1` and so on.
    """
    calls, names = _needed(calls, outputs.values()), dict[str, str]()
    made = {value for call, _ in calls for value in call.results}
    for output, value in outputs.items():
        if value in names or value not in made:  # It is an input or a weight, or is returned twice.
            copy = Call("", "aten.clone.default", {"self": {TENSOR: value}}, [f"%{output}"], "", root.module_type, None)
            calls.append((copy, (root,)))
            value = copy.results[0]
        names[value] = output
    readers: dict[str, list[tuple[Scope, ...]]] = {value: [(root,)] for value in names}
    for call, scopes in calls:
        for value in call.reads:
            readers.setdefault(value, []).append(scopes)

    uses, taken, found = Counter[str](), {*given, *outputs}, []

    def unused(stem: str, mark: str, first_number: int) -> str:
        while True:
            name = f"{stem}{mark}{uses[stem] + first_number - 1}" if uses[stem] else stem
            uses[stem] += 1
            if name not in taken:
                taken.add(name)
                return name

    for call, scopes in calls:
        leaves = any(scopes[-1] not in others for value in call.results for others in readers.get(value, ()))
        name = unused(call.module, "#", 2) if leaves else unused(f"{call.module}/{call.function}".lstrip("/"), "_", 1)
        for slot, value in enumerate(call.results):
            names.setdefault(value, f"{name}:{slot}" if slot else name)
        arguments = {key: renamed(each, names) for key, each in call.arguments.items()}
        found.append(replace(call, name=name, arguments=arguments, results=[names[each] for each in call.results]))
    return found, names
