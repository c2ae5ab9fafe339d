"""The C kernels are held to the NumPy one, and that to formulas written out here."""

import math
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import goldrun
from goldrun.schemas.tensors import Quantisation
from goldrun.tensors.distribution import kl_divergence, spread_of
from goldrun.tensors.kernel import KERNELS, SPAN
from goldrun.tensors.metrics import measure
from goldrun.tensors.npy import open_npy
from goldrun.tensors.operand import Operand

DTYPES = [np.float32, np.float16, ml_dtypes.bfloat16, np.int8, np.uint8, np.bool_, np.int16, np.uint16, np.int32]
DTYPES += [np.uint32, np.int64, np.float64, ml_dtypes.float8_e5m2]
SPECIALS = [0.0, -0.0, np.inf, -np.inf, np.nan, 1e-20, 1e-42, 6e-8, 65504.0, 3e38, -3e38]
each_kernel = pytest.mark.parametrize("kernel", KERNELS)


def assert_same(found, expected):
    for name, value in vars(expected).items():
        if isinstance(value, float):
            close = pytest.approx(value, nan_ok=True, rel=2e-7 if name == "max_ulp_error" else 1e-10, abs=0)
            if name in ("cosine_similarity", "sqnr_db"):
                close = pytest.approx(value, nan_ok=True, abs=1e-9)
            assert getattr(found, name) == close, name
        elif name != "kernel":
            assert getattr(found, name) == value, name


def test_the_c_kernel_was_built():
    assert goldrun.compare_arrays([1.0], [2.0]).kernel.startswith("c-")


@st.composite
def pairs(draw):
    shape = draw(st.sampled_from([(), (0,), (3, 0, 2), (1,), (15,), (16,), (17,), (5, 7, 3), (33, 129), (70_001,)]))
    random = np.random.default_rng(draw(st.integers(0, 1 << 30)))
    golden = np.array(random.standard_normal(shape) * draw(st.sampled_from([1, 50, 1e-6])))
    if draw(st.booleans()):
        golden = np.array(np.maximum(golden, 0))
    actual = np.array(golden + random.standard_normal(shape) * draw(st.sampled_from([0, 1e-3, 10])))
    for value, where in draw(st.lists(st.tuples(st.sampled_from(SPECIALS), st.integers(1, 3)), max_size=3)):
        if golden.size:
            index = random.integers(golden.size)
            for bit, side in ((1, actual), (2, golden)):
                side.flat[index] = value if where & bit else side.flat[index]
    sides = []
    for values in (actual, golden):
        with np.errstate(all="ignore"):
            array = values.astype(draw(st.sampled_from(DTYPES[:3]) | st.sampled_from(DTYPES)))
        layout = draw(st.sampled_from(["c", "fortran", "big-endian", "strided"]))
        if layout == "fortran":
            array = array.copy(order="F")
        elif layout == "big-endian" and array.dtype.isbuiltin == 1:
            array = array.astype(array.dtype.newbyteorder(">"))
        elif layout == "strided":
            array = np.stack([array, array], axis=-1)[..., 0]
        quantised = array.dtype.kind in "iu" and array.dtype.itemsize <= 2 and draw(st.booleans())
        sides.append(Operand(array, Quantisation((0.037,), (3,)) if quantised else None))
    return sides


@pytest.mark.parametrize("kernel", KERNELS[:-1])
@settings(max_examples=600)
@given(sides=pairs())
def test_c_agrees_with_numpy(kernel, sides):
    assert_same(measure(*sides, kernel=kernel), measure(*sides, kernel="numpy"))


@settings(max_examples=150)
@given(sides=pairs())
def test_memory_layout_and_files_change_no_metric(tmp_path_factory, sides):
    plain = [Operand(np.array(s.array, s.dtype.newbyteorder("="), order="C"), s.quantisation) for s in sides]
    stored = []
    for side in sides:
        path = tmp_path_factory.mktemp("npy") / "side.npy"
        np.save(path, side.array.view(f"u{side.dtype.itemsize}") if side.dtype.isbuiltin == 2 else side.array)
        stored.append(Operand(open_npy(path, side.dtype.name), side.quantisation))
    expected = measure(*plain)
    for found in (measure(*sides), measure(*stored)):
        if all(side.fortran_order for side in sides):  # Of equally bad elements, another comes first.
            found = type(found)(**vars(found) | {"worst_index": expected.worst_index})
        assert_same(found, expected)


@each_kernel
def test_metrics_follow_their_formulas(kernel):
    random = np.random.default_rng(1)
    golden = np.maximum(random.standard_normal((30, 70)), -0.0).astype(np.float32)
    actual = (golden + 0.01 * random.standard_normal(golden.shape)).astype(np.float16)
    a, g = actual.ravel().tolist(), golden.ravel().tolist()
    errors = [abs(x - y) for x, y in zip(a, g, strict=True)]
    relative = [abs(x / y - 1) for x, y in zip(a, g, strict=True) if y]
    found = measure(Operand(actual), Operand(golden), kernel=kernel)
    expected = {
        "cosine_similarity": math.fsum(x * y for x, y in zip(a, g, strict=True)) / math.hypot(*a) / math.hypot(*g),
        "max_absolute_error": max(errors),
        "accumulated_relative_error": math.fsum(relative),
        "relative_euclidean_distance": math.dist(a, g) / math.hypot(*g),
        "mean_absolute_error": math.fsum(errors) / 2100,
        "root_mean_square_error": math.dist(a, g) / math.sqrt(2100),
        "max_relative_error": max(relative),
        "mean_relative_error": math.fsum(relative) / 2100,
        "sqnr_db": 10 * math.log10(math.hypot(*g) ** 2 / math.dist(a, g) ** 2),
        "zero_golden_count": g.count(0),
        "max_error_at_zero_golden": max(error for error, y in zip(errors, g, strict=True) if not y),
    }
    assert {name: getattr(found, name) for name in expected} == pytest.approx(expected, rel=1e-12)
    assert found.worst_index == divmod(errors.index(max(errors)), 70)


@each_kernel
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
@pytest.mark.parametrize("value", [0.0, 1.0, -1000.0])
def test_ulps_count_the_formats_own_steps(kernel, dtype, value):
    golden = np.full(64, value, dtype)
    actual = golden.copy()
    actual.view(f"u{golden.itemsize}")[40] += 3
    found = measure(
        Operand(actual), Operand(golden.astype(np.float64 if dtype is np.float64 else np.float32)), kernel=kernel
    )
    assert (found.max_ulp_error, found.worst_index) == (3, (40,))


@each_kernel
def test_every_float16_is_decoded_exactly(kernel):
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    halves = halves[~np.isnan(halves)]
    found = measure(Operand(halves), Operand(halves.astype(np.float32)), kernel=kernel)
    assert (found.max_absolute_error, found.actual_inf_count) == (0, 2)


@each_kernel
@pytest.mark.parametrize(
    ("actual", "golden", "expected"),
    [
        ([1.0, 2, 3], [0.0, 0, 0], {"relative_euclidean_distance": math.inf, "max_relative_error": math.inf}),
        ([0.0, 0], [0.0, 0], {"relative_euclidean_distance": 0, "cosine_similarity": 1}),
        (-5.0, 5.0, {"cosine_similarity": -1, "worst_index": ()}),
        ([1, -np.inf], [1, -np.inf], {"max_absolute_error": 0, "cosine_similarity": 1, "actual_inf_count": 1}),
        ([1, np.inf], [1, -np.inf], {"max_absolute_error": math.inf, "non_finite_mismatch_count": 1}),
        ([9, 2, 3.0], [1, np.nan, 3], {"mean_relative_error": math.nan, "golden_nan_count": 1, "worst_index": (1,)}),
        ([2**62 + 1], [2**62], {"max_absolute_error": 1}),
        (np.uint64([2**64 - 1]), np.uint64([2**64 - 3]), {"max_absolute_error": 2}),
        ([1 + 5j, 2], [1 - 5j, 2], {"max_absolute_error": 10}),
        ([3e300, 4e300], [6e300, 8e300], {"relative_euclidean_distance": 0.5, "cosine_similarity": 1}),
        ([3e-300, 4e-300], [6e-300, 8e-300], {"relative_euclidean_distance": 0.5}),
        (np.float16([300] * 32), np.float16([600] * 32), {"relative_euclidean_distance": 0.5}),
        (np.int8([127] * 32), np.int8([-128] * 32), {"max_absolute_error": 255}),
    ],
)
def test_edges(kernel, actual, golden, expected):
    found = measure(Operand(np.asarray(actual)), Operand(np.asarray(golden)), kernel=kernel)
    for name, value in expected.items():
        assert getattr(found, name) == pytest.approx(value, nan_ok=True, rel=1e-14), name


@each_kernel
def test_a_quantised_tensor_is_compared_dequantised(kernel):
    stored = np.arange(-60, 60, dtype=np.int8).reshape(2, 3, 20)
    scales, zeros = np.float32([0.5, 0.25, 2]), np.array([1, -2, 0])
    golden = ((stored - zeros[:, None]) * scales[:, None]).astype(np.float32)
    by_channel = Operand(stored, Quantisation(tuple(scales), tuple(zeros), axis=1))
    assert measure(by_channel, Operand(golden), kernel=kernel).max_absolute_error == 0
    whole = Operand(stored, Quantisation((0.5,), (1,)))
    assert measure(whole, Operand((stored - 3) * 0.5), kernel=kernel).max_ulp_error == 2


def test_threads_change_no_bit_and_nothing_is_cast_whole():
    golden = np.random.default_rng(2).standard_normal(2 * SPAN + 5, np.float32)
    actual = golden.astype(np.float16)
    actual[SPAN + 77] = 100
    alone = goldrun.compare_arrays(actual, golden, threads=1)
    tracemalloc.start()
    together = goldrun.compare_arrays(actual, golden, threads=3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert together == alone
    assert alone.worst_index == (SPAN + 77,)
    assert peak < actual.nbytes / 4


def test_arrays_are_never_broadcast_or_flattened():
    with pytest.raises(goldrun.InputError, match="shapes differ"):
        goldrun.compare_arrays(np.ones((1, 6)), np.ones(6))


def test_divergence_and_spread_follow_their_formulas():
    random = np.random.default_rng(3)
    actual, golden = random.normal(1e6, 2, 150_000), random.normal(1e6, 3, 150_000)
    p, q = (np.maximum((x - x.min()) / np.ptp(x), 1.1920929e-7) for x in (actual, golden))
    p, q = p / p.sum(), q / q.sum()
    assert kl_divergence(Operand(actual), Operand(golden), actual.size) == pytest.approx((p * np.log(p / q)).sum())
    spread = spread_of(Operand(actual), actual.size)
    assert (spread.mean, spread.standard_deviation) == pytest.approx((actual.mean(), actual.std()), rel=1e-9)
