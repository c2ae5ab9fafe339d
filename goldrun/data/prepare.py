"""Writes the planned inputs into the cache, a folder for each sample."""

from pathlib import Path

import numpy as np

from goldrun.data import seeded
from goldrun.data.files import LazyArray
from goldrun.data.plan import InputPlan, PlannedInput
from goldrun.schemas.errors import ChangedFileError
from goldrun.schemas.records import InputSet
from goldrun.schemas.tensors import StoredTensor
from goldrun.store.cache import Cache
from goldrun.system.hashing import file_digest
from goldrun.tensors.manifest import TensorFolder
from goldrun.tensors.npy import save_npy


def _identity(each: PlannedInput, samples: int, seed: int) -> object:
    spec = each.spec
    if each.files:
        digests = {path: file_digest(path) for path in dict.fromkeys(each.files.paths[:samples])}
        return spec.name, spec.dtype, [digests[path] for path in each.files.paths[:samples]], each.files.recipe
    generator = (np.__version__, file_digest(Path(seeded.__file__)))
    return spec.name, spec.dtype, spec.index_limit, each.config.value, each.config.range, seed, generator


def prepare_inputs(plan: InputPlan, seed: int, cache: Cache) -> InputSet:
    def make(folder: Path) -> None:
        written = TensorFolder(folder)
        for sample, shapes in enumerate(plan.shapes):
            for each in plan.inputs:
                name = each.spec.name
                if each.files:
                    array = each.files.arrays[0 if each.files.shared else sample]
                else:
                    array = seeded.make_input(each.spec, each.config, shapes[name], seed, sample)
                file = written.place(name, sample)
                save_npy(folder / file, array.make() if isinstance(array, LazyArray) else array)
                written.add(StoredTensor(name, sample, file, each.spec.dtype, shapes[name]))
        written.write()
        if [_identity(each, len(plan.shapes), seed) for each in plan.inputs] != identities:
            raise ChangedFileError("An input's file changed while it was being read. Run again once it is written.")

    identities = [_identity(each, len(plan.shapes), seed) for each in plan.inputs]
    entry = cache.get("inputs", (identities, plan.shapes), make)
    return InputSet(entry.folder, entry.digest, tuple(plan.sample_names), plan.synthetic)
