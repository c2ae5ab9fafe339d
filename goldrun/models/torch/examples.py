"""Makes up the calls that a decoder's part is exported for."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np

from goldrun.schemas.records import InputSet
from goldrun.schemas.sizes import size_of, terms_of
from goldrun.schemas.tensors import StoredTensor, TensorSpec
from goldrun.store.cache import Cache
from goldrun.tensors.manifest import TensorFolder
from goldrun.tensors.npy import save_npy

_SAMPLES = ("0", "1")


def made_up_calls(specs: Sequence[TensorSpec], cache: Cache) -> InputSet:
    """Every open size differs between the two calls, and from every other. Only the shapes matter."""
    names = dict.fromkeys(
        x for spec in specs for dim in spec.shape or () if isinstance(dim, str) for x in terms_of(dim)
    )

    def make(folder: Path) -> None:
        written = TensorFolder(folder)
        for sample in range(len(_SAMPLES)):
            sizes = {name: 2 + 2 * index + sample for index, name in enumerate(names)}
            for spec in specs:
                values = np.ones([int(size_of(dim, sizes) or 1) for dim in spec.shape or ()], spec.dtype)
                save_npy(folder / (file := written.place(spec.name, sample)), values)
                written.add(StoredTensor(spec.name, sample, file, spec.dtype, values.shape))
        written.write()

    entry = cache.get("inputs", list(map(asdict, specs)), make)
    return InputSet(entry.folder, entry.digest, _SAMPLES, ())
