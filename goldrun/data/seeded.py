"""Makes up input values that the model accepts."""

import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from goldrun.schemas.config.root import InputConfig
from goldrun.schemas.dtypes import is_float, numpy_dtype
from goldrun.schemas.tensors import Shape, TensorSpec


def _mask(random: np.random.Generator, shape: Shape) -> NDArray[Any]:
    """Makes a mask like that of padded text: each row has ones over at least its first half."""
    if not shape:
        return np.ones(())
    lengths = random.integers((shape[-1] + 1) // 2, shape[-1], (*shape[:-1], 1), endpoint=True)
    return np.arange(shape[-1]) < lengths


def _draw(random: np.random.Generator, spec: TensorSpec, config: InputConfig, shape: Shape) -> NDArray[Any]:
    dtype = numpy_dtype(spec.dtype)
    if config.range:
        low, high = config.range
        if is_float(spec.dtype):
            return random.uniform(low, high, shape)
        return random.integers(int(low), int(high), shape, dtype, endpoint=True)
    if spec.index_limit:
        fits = spec.index_limit if dtype.kind not in "iu" else min(spec.index_limit, np.iinfo(dtype).max + 1)
        return random.integers(0, fits, shape)
    if "mask" in spec.name.lower():
        return _mask(random, shape)
    if is_float(spec.dtype):
        return random.standard_normal(shape, np.float32)
    if dtype.kind in "iu" and dtype.itemsize == 1:
        return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, endpoint=True)
    # Nothing says what these flags or integers mean. 0 and 1 are the values most likely to be valid.
    values = np.array(random.integers(0, 2, shape))
    values.flat[:1] = 1
    return values


def make_input(spec: TensorSpec, config: InputConfig, shape: Shape, seed: int, sample: int) -> NDArray[Any]:
    """Makes one sample of an input. Each input and sample has its own random stream, so adding one changes no other."""
    if config.value is not None:
        return np.broadcast_to(np.array(config.value, numpy_dtype(spec.dtype)), shape)
    random = np.random.default_rng([seed, sample, zlib.crc32(spec.name.encode())])
    return np.asarray(_draw(random, spec, config, shape)).astype(numpy_dtype(spec.dtype))
