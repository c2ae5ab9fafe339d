"""Finds the tensor that a file is named after."""

import functools
import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote, unquote

from goldrun.schemas.errors import InputError
from goldrun.schemas.records import Operator
from goldrun.tensors.dump_formats import dump_formats


@functools.cache
def _pattern(text: str) -> re.Pattern[str]:
    """Compiles a pattern in which only * and ? are special, because tensor names are full of brackets."""
    return re.compile(re.sub(r"(\\\*)+", ".*", re.escape(text)).replace(r"\?", "."), re.DOTALL)


def matches(pattern: str, tensor: str) -> bool:
    return _pattern(pattern).fullmatch(tensor) is not None


def file_stems(tensor: str) -> list[str]:
    """Returns the stems under which people save a tensor: its name as it is, or with awkward characters replaced."""
    replaced = (re.sub(pattern, "_", tensor) for pattern in ("/", r"[^\w.-]", r"[^\w-]"))
    return list(dict.fromkeys((tensor, quote(tensor, safe=""), *replaced)))


class TensorNames:
    """Maps file names and operators' outputs to tensor names. A name that fits no known tensor stands for itself."""

    def __init__(self, tensors: Mapping[str, Operator | None], renames: Mapping[str, str] | None = None) -> None:
        self._known = {name: name for name in tensors} | dict(renames or {})
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        self._by_operator: dict[str, list[str]] = defaultdict(list)
        for name in self._known:
            for stem in dict.fromkeys(stem.lstrip("/") for stem in file_stems(name)):
                self._by_stem[stem].append(name)
        for name, operator in tensors.items():
            for key in {operator.name, *(each.spelling(operator.name) for each in dump_formats())} if operator else ():
                self._by_operator[key].append(name)

    def of_file(self, stem: str, path: Path) -> str:
        claimants = [stem] if stem in self._known else self._by_stem.get(stem, [])
        if len({self._known[name] for name in claimants}) > 1:
            raise InputError(
                f"{path} could hold {claimants[0]!r} or {claimants[1]!r}. "
                f"Percent-encode the name: {file_stems(claimants[0])[1]}{path.suffix}."
            )
        if claimants:
            return self._known[claimants[0]]
        if unquote(stem) != stem:
            return self.of_file(unquote(stem), path)
        output = next(filter(None, (each.output_named(stem) for each in dump_formats())), None)
        return self.of_output(*output, path) if output else stem

    def of_output(self, operator: str, index: int, path: Path) -> str:
        outputs = self._by_operator.get(operator, [])
        if index < len(outputs):
            return outputs[index]
        return self.of_file(f"{operator}:{index}" if index else operator, path)


def names_operator(pattern: str, operator: str) -> bool:
    """Tells whether a pattern matches an operator, or the call of a function that the operator lies in."""
    return matches(pattern, operator) or matches(f"{pattern}/*", operator)
