"""Watches eager PyTorch, and writes down each operator that it calls.

An exported program would share its export's faults, such as a frozen branch, and many models have none. In inference
mode the operators arrive whole (`linear`, `layer_norm`), as they stand in an exported program.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from goldrun.models.torch.calls import OWN_OPERATORS, Geometry, encoded, results_of
from goldrun.models.torch.places import Scope, Whereabouts
from goldrun.models.torch.recording import TENSOR, Call

_aten = torch.ops.aten


def _geometry(tensor: torch.Tensor) -> Geometry:
    return int(tensor.storage_offset()), list(tensor.shape), list(tensor.stride())


@dataclass
class _Storage:
    """The tensors that share one piece of memory."""

    #: Each view has its value's name here, and the number of writes that this value includes.
    views: dict[str, tuple[str, int]] = field(default_factory=dict)
    writes: list[tuple[str, Geometry]] = field(default_factory=list)


class Recorder(TorchDispatchMode):
    """Its values go by numbers, such as `%7`, except for those that it is `given` by name."""

    supports_higher_order_operators = True

    def __init__(
        self, where: Whereabouts, given: Mapping[str, torch.Tensor], watch: Callable[[str, torch.Tensor], None]
    ) -> None:
        """`watch` is shown each value as it is made."""
        super().__init__()
        self.calls: list[tuple[Call, tuple[Scope, ...]]] = []
        self.types: dict[str, tuple[str, list[int]]] = {}
        self.constants: dict[str, torch.Tensor] = {}
        self._where, self._watch = where, watch
        self._storages: dict[StorageWeakRef, _Storage] = {}
        for name, tensor in given.items():
            self._bind(tensor, name)
        where.on_return = self._pass_on

    def _pass_on(self, returned: Any) -> None:
        """Gives a tensor of its own to a module that hands its input on, as a dropout does."""
        has_worked = self.calls and self._where.scopes[-1] in self.calls[-1][1]
        if isinstance(returned, torch.Tensor) and not has_worked:
            with _disable_current_modes():
                self.note("aten.alias.default", self._encoded({"self": returned}), [returned])

    def _place(self, tensor: torch.Tensor) -> tuple[_Storage, str]:
        storage = self._storages.setdefault(StorageWeakRef(tensor.untyped_storage()), _Storage())
        return storage, repr((_geometry(tensor), tensor.dtype, tensor.is_conj()))

    def _bind(self, tensor: torch.Tensor, name: str) -> None:
        storage, view = self._place(tensor)
        storage.views[view] = name, len(storage.writes)
        self.types[name] = str(tensor.dtype).removeprefix("torch."), list(tensor.shape)

    def name_of(self, tensor: torch.Tensor) -> str:
        """Names the value that a tensor holds now, which a write to another view of its memory may have changed."""
        storage, view = self._place(tensor)
        if view not in storage.views:
            self._bind(tensor, name := f"constant/{len(self.constants)}")
            self.constants[name] = tensor.clone()
        name, seen = storage.views[view]
        for written, written_at in storage.writes[seen:]:
            arguments = {"old": {TENSOR: name}, "written": {TENSOR: written}, "old_at": _geometry(tensor)}
            is_last = written == storage.writes[-1][0]
            (name,) = self.note(
                "goldrun.write_through", arguments | {"written_at": written_at}, [tensor], shown=is_last
            )
        return name

    def note(
        self,
        operator: str,
        arguments: dict[str, Any],
        results: Sequence[torch.Tensor],
        *,
        is_random: bool = False,
        shown: bool = True,
    ) -> list[str]:
        """Adds a call whose arguments are encoded, and returns the names of its results."""
        names = [f"%{len(self.calls)}.{slot}" for slot in range(len(results))]
        for name, tensor in zip(names, results, strict=True):
            self._bind(tensor, name)
            if shown:
                self._watch(name, tensor)
        scope = self._where.scopes[-1]
        call = Call("", operator, arguments, names, scope.module, scope.module_type, self._where.line(), is_random)
        self.calls.append((call, tuple(self._where.scopes)))
        return names

    def _encoded(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        return {name: encoded(each, self.name_of) for name, each in arguments.items()}

    def _own(self, operator: str, **arguments: Any) -> torch.Tensor:
        self.note(operator, self._encoded(arguments), [result := OWN_OPERATORS[operator](**arguments)])
        return result

    def _attention(self, given: Mapping[str, Any], result: torch.Tensor) -> None:
        """Writes fused attention as the three steps that toolchains make of it."""
        query, key, value = given["query"], given["key"], given["value"]
        if given.get("enable_gqa"):
            repeating = {"repeats": query.shape[-3] // key.shape[-3], "dim": -3}
            key, value = (self._run(_aten.repeat_interleave.self_int, {"self": x, **repeating}) for x in (key, value))
        scores = self._own("goldrun.attention_scores", query=query, key=key, scale=given.get("scale"))
        masks = {"attn_mask": given.get("attn_mask"), "is_causal": given.get("is_causal", False)}
        shares = self._own("goldrun.attention_softmax", scores=scores, **masks)
        self.note("aten.matmul.default", self._encoded({"self": shares, "other": value}), [result])

    def _run(self, operator: Any, given: dict[str, Any]) -> Any:
        arguments, returned = self._encoded(given), operator(**given)
        results = results_of(returned)
        if operator is _aten.scaled_dot_product_attention.default and not given.get("dropout_p"):
            self._attention(given, returned)
            return returned
        if "empty" in str(operator):
            returned.zero_()  # What was never written would differ from run to run.
        is_written = any(each.alias_info and each.alias_info.is_write for each in operator._schema.returns)
        if is_written or not all(view in storage.views for storage, view in map(self._place, results)):
            is_idle = given.get("train") is False or given.get("dropout") == 0
            is_random = torch.Tag.nondeterministic_seeded in operator.tags and not is_idle
            names = self.note(str(operator), arguments, results, is_random=is_random)
            changes_values = is_written and torch.Tag.inplace_view not in operator.tags
            for name, tensor in zip(names, results, strict=True) if changes_values else ():
                self._place(tensor)[0].writes.append((name, _geometry(tensor)))
                self._bind(tensor, name)
        return returned

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.ops.higher_order.cond:
            condition, if_true, if_false, operands = args
            branch = if_true if condition else if_false
            with self:
                return branch(*operands)
        if not hasattr(func, "_schema"):
            raise NotImplementedError(f"goldrun cannot follow {func}. Write it as plain Python")
        names = (each.name for each in func._schema.arguments)
        return self._run(func, dict(zip(names, args, strict=False)) | (kwargs or {}))
