"""Lets Ascend's dump files stand wherever a folder of tensors is read."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from goldrun.runtimes.ascend.dumps.dump import read_dump
from goldrun.runtimes.ascend.dumps.folders import by_operator, file_form, leaf_folders, list_dumps, parse_stem
from goldrun.schemas.tensors import RawTensor


class AscendDumps:
    def sample_folders(self, folder: Path) -> list[Path]:
        return leaf_folders(folder)

    def spelling(self, operator: str) -> str:
        return file_form(operator)

    def output_named(self, stem: str) -> tuple[str, int] | None:
        parsed = parse_stem(stem)
        return None if parsed.index is None or parsed.side != "output" else (parsed.name, parsed.index)

    def read(self, folder: Path, name_of: Callable[[str, int, Path], str]) -> Iterator[RawTensor]:
        for latest, *_ in by_operator(list_dumps(folder)).values():
            dump = read_dump(latest.path)
            for tensor in dump.tensors:
                if tensor.side == "output":
                    origin = tensor.origin or (dump.op_name or latest.name, tensor.index)
                    yield replace(tensor.raw, name=name_of(*origin, dump.path))
