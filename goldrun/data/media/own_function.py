"""Fills inputs through the user's own `preprocess` function, which runs in a process of its own."""

import inspect
import json
import os
import pickle
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from goldrun.data.files import SampleFiles
from goldrun.schemas.answers import Origin
from goldrun.schemas.config.fields import function_in
from goldrun.schemas.config.inputs import InputConfig
from goldrun.schemas.dtypes import is_float, numpy_dtype
from goldrun.schemas.errors import InputError, suggest
from goldrun.schemas.plans import SourceFile
from goldrun.schemas.tensors import StoredTensor, TensorSpec
from goldrun.store.cache import Cache
from goldrun.system.hashing import file_digest
from goldrun.system.process import run_process
from goldrun.system.user_code import FixedModules, in_words, read_modules
from goldrun.tensors.manifest import TensorFolder
from goldrun.tensors.npy import save_npy

_PROGRAM = "from goldrun.data.media.own_function import main; main()"
_TIME_LIMIT_S = 3600


@dataclass(frozen=True)
class Item:
    """One image, recording or text."""

    name: str
    origin: Origin
    #: This returns what the function is given. It can be pickled.
    decode: Callable[[], object]


@dataclass(frozen=True)
class _Request:
    target: str
    code: tuple[SourceFile, ...]
    search_path: tuple[str, ...]
    items: Sequence[Item]
    #: The first is the input that names the function. It may fill the others too.
    inputs: Sequence[TensorSpec]
    folder: Path


def _as_input(value: Any, spec: TensorSpec) -> Any:
    """Gives a result the input's type, unless that would change what it means, and a batch axis if it lacks one."""
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise InputError(f"it returned a {type(value).__name__}, not an array of numbers")
    dtype = spec.dtype or ("float32" if array.dtype.kind == "f" else array.dtype.name)
    typed = array.astype(numpy_dtype(dtype))
    if not (is_float(dtype) or np.array_equal(typed, array)):
        raise InputError(f"it returned values that do not fit {spec.name!r}, which is {dtype}")
    return typed[None] if spec.shape is not None and typed.ndim == len(spec.shape) - 1 else typed


def _write_samples(request: _Request) -> None:
    _, module, name = function_in(request.target) or ((), "", "")
    function = FixedModules(request.code, request.search_path).function(module, name)
    takes_path = list(inspect.signature(function).parameters)[:1] == ["path"]
    specs, written = {spec.name: spec for spec in request.inputs}, TensorFolder(request.folder)
    expected: set[str] = set()
    for sample, item in enumerate(request.items):
        given = item.origin.path if takes_path else item.decode()
        try:
            result = function(given)
            results = dict(result) if isinstance(result, Mapping) else {request.inputs[0].name: result}
            expected = expected or {request.inputs[0].name, *(key for key in results if key in specs)}
            for key in expected - results.keys():
                raise InputError(f"it returned no {key!r}. {suggest(key, map(str, results)).rstrip('.')}")
            arrays = {key: _as_input(results[key], specs[key]) for key in specs if key in expected}
        except BaseException as error:  # It is the user's code.
            why = str(error) if isinstance(error, InputError) else in_words(error)
            raise InputError(f"{module}:{name} failed on {item.name!r} of {item.origin.path}: {why}.") from error
        for key, array in arrays.items():
            save_npy(request.folder / (file := written.place(key, sample)), array)
            written.add(StoredTensor(key, sample, file, array.dtype.name, array.shape))
    written.write()


def main() -> None:
    """Reads the file `request` in the folder that its argument names, and writes `problem` there."""
    folder, problem = Path(sys.argv.pop()), None
    try:
        _write_samples(pickle.loads((folder / "request").read_bytes()))
    except InputError as error:
        problem = str(error)
    (folder / "problem").write_text(json.dumps(problem))
    os._exit(0)  # A thread that the function left running would otherwise keep the process alive.


def through_function(
    given: InputConfig, items: Sequence[Item], inputs: Sequence[TensorSpec], samples: int | None, cache: Cache
) -> dict[str, SampleFiles]:
    """Runs `given.preprocess` on the first `samples` items. The results are cached until a file or a module changes."""
    target, used = given.preprocess or "", items[:samples]
    home, module, function = function_in(target) or (Path(), "", "")
    code, paths = read_modules(home, [module]), [item.origin.path for item in items if item.origin.path]

    def make(folder: Path) -> None:
        request = _Request(target, code, (str(home), *map(str, sys.path)), used, inputs, folder)
        with tempfile.TemporaryDirectory(prefix="goldrun-preprocess-") as scratch:
            Path(scratch, "request").write_bytes(pickle.dumps(request))
            result = run_process([sys.executable, "-BPc", _PROGRAM, scratch], timeout_s=_TIME_LIMIT_S, cwd=home)
            if not (answer := Path(scratch, "problem")).exists():
                raise InputError(f"The process of {module}:{function} {result.complaint()}")
            if problem := json.loads(answer.read_bytes()):
                raise InputError(problem)

    digests = [file_digest(path) for path in dict.fromkeys(paths[:samples])]
    entry = cache.get("preprocessed", (given, code, digests, [(x.name, x.origin) for x in used], inputs), make)
    written, names = TensorFolder.read(entry.folder), [item.name for item in items]

    def files_for(name: str) -> SampleFiles:
        arrays = [written.open(name, sample) for sample in range(len(used))]
        # The samples that the config leaves out are counted, and never read.
        arrays += arrays[-1:] * (len(items) - len(used))
        origin = (lambda sample: items[sample].origin) if name == inputs[0].name else None
        by_name = given.medium != "text" or len(set(paths)) > 1
        return SampleFiles(arrays, paths, names if by_name else None, titles=names, recipe=entry.digest, origin=origin)

    return {name: files_for(name) for name in written.names}
