"""Records that describe tensors. They import nothing heavy, so that the file commands start quickly."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

Shape = tuple[int, ...]


class TensorKey(NamedTuple):
    """It tells one value of a tensor from all others in a case."""

    name: str
    sample: int
    #: The step of a model that runs in a loop.
    step: int = 0
    #: The part of a model that has several, such as an encoder and a decoder.
    part: str = ""


@dataclass(frozen=True)
class Quantisation:
    """A stored integer q stands for (q - zero_point) * scale, with one pair for each index of `axis`."""

    scale: tuple[float, ...]
    zero_point: tuple[int, ...] = (0,)
    axis: int = 1


@dataclass(frozen=True)
class TensorSpec:
    """A tensor as a model declares it. A dimension is a size, a symbol, or None if open and unnamed."""

    name: str
    dtype: str
    shape: tuple[int | str | None, ...] | None
    #: An input that indexes a table, such as token ids, has this many valid values.
    index_limit: int | None = None
    #: The model is usually given this shape, so an open dimension has that size unless the config gives another.
    usual_shape: Shape | None = None


@dataclass(frozen=True)
class Packing:
    """How a device laid a tensor out."""

    #: This is the layout as stored, such as NC1HWC0.
    layout: str
    #: This is the logical shape, if known.
    shape: Shape | None = None
    #: This is the order of that shape's axes, such as NHWC, if known.
    order: str | None = None
    #: A convolution's weight has this many groups.
    groups: int = 1


@dataclass(frozen=True)
class RawTensor:
    """A tensor as a device wrote it: a .npy file or, where `shape` is given, bare bytes from `offset` on."""

    name: str
    sample: int
    path: Path
    dtype: str | None = None
    #: This is the shape as stored, padding included.
    shape: Shape | None = None
    quantisation: Quantisation | None = None
    #: The device computed in this narrower type before it widened the values.
    rounded_to: str | None = None
    #: It is None where the tensor is the whole file.
    offset: int | None = None
    packing: Packing | None = None
    #: This is the model's shape for it, where a compiler has merged or added axes.
    reshaped_to: Shape | None = None
    step: int = 0
    part: str = ""


@dataclass(frozen=True)
class StoredTensor:
    """A tensor in a .npy file that plain NumPy opens."""

    name: str
    sample: int
    #: The path is relative to the folder of its manifest.
    file: str
    #: This is the type on the device. The file's is wider where NumPy lacks that one.
    dtype: str
    shape: Shape
    quantisation: Quantisation | None = None
    step: int = 0
    part: str = ""

    @property
    def key(self) -> TensorKey:
        return TensorKey(self.name, self.sample, self.step, self.part)


@dataclass(frozen=True)
class TensorMetrics:
    """How far `actual` is from `golden`. docs/decide-what-passes.md has the formulas and the edge cases."""

    cosine_similarity: float
    max_absolute_error: float
    accumulated_relative_error: float
    relative_euclidean_distance: float
    mean_absolute_error: float
    root_mean_square_error: float
    max_relative_error: float
    mean_relative_error: float
    sqnr_db: float
    max_ulp_error: float | None
    worst_index: Shape | None
    element_count: int
    zero_golden_count: int
    max_error_at_zero_golden: float
    actual_nan_count: int
    actual_inf_count: int
    golden_nan_count: int
    golden_inf_count: int
    non_finite_mismatch_count: int
    kernel: str
