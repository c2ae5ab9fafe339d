import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from goldrun.schemas.errors import LayoutError
from goldrun.schemas.tensors import Packing
from goldrun.tensors.layouts import pack_weights, restore
from tests.ascend import pack

FLAT, DEEP = ["NCHW", "NHWC", "HWCN"], ["NCDHW", "NDHWC", "DHWCN"]
ORDERS = {"NC1HWC0": FLAT, "FRACTAL_Z": FLAT, "NDC1HWC0": DEEP, "FRACTAL_Z_3D": DEEP}
ORDERS |= dict.fromkeys(FLAT, FLAT) | dict.fromkeys(DEEP, DEEP)
DTYPES = st.sampled_from(["int8", "float16", "float32"])


def numbered(shape, dtype):
    return np.random.default_rng(0).integers(1, 100, shape).astype(dtype)


@st.composite
def tensors(draw, layout):
    order = draw(st.sampled_from(ORDERS[layout]))
    groups = draw(st.sampled_from([1, 2, 3, 17, 24])) if "FRACTAL" in layout else 1
    sizes = {axis: draw(st.integers(1, 37 if axis in "NC" else 3)) for axis in order}
    sizes["N"] *= groups
    return numbered([sizes[axis] for axis in order], draw(DTYPES)), order, groups


@pytest.mark.parametrize("layout", ORDERS)
@given(data=st.data())
def test_every_layout_round_trips_whatever_the_padding_holds(layout, data):
    x, order, groups = data.draw(tensors(layout))
    stored = pack(x, layout, order, groups, padding=-7, c0=data.draw(st.sampled_from([None, 8])))
    restored, found = restore(stored, Packing(layout, x.shape, order, groups))
    assert found == order
    np.testing.assert_array_equal(restored, x, strict=True)


@given(st.lists(st.integers(0, 3), max_size=2), st.lists(st.integers(1, 50), min_size=1, max_size=2), DTYPES)
def test_fractal_nz_round_trips_at_any_rank(batch, matrix, dtype):
    x = numbered(batch + matrix, dtype)
    restored, _ = restore(pack(x, "FRACTAL_NZ", padding=-7), Packing("FRACTAL_NZ", x.shape))
    np.testing.assert_array_equal(restored, x, strict=True)


@given(tensors("FRACTAL_Z"))
def test_packing_weights_follows_the_compilers_formula(case):
    x, order, groups = case
    np.testing.assert_array_equal(pack_weights(x, order, groups), pack(x, "FRACTAL_Z", order, groups), strict=True)


@pytest.mark.parametrize(
    ("shape", "order"), [((2, 19, 3, 5), "NCHW"), ((1, 4, 5, 3), "NHWC"), ((1, 1000), "NC"), ((40,), "C")]
)
def test_the_order_is_inferred_where_only_one_fits(shape, order):
    x = numbered(shape, "float16")
    assert np.array_equal(restore(pack(x, "NC1HWC0", order), Packing("NC1HWC0", shape))[0], x)


@pytest.mark.parametrize(
    ("shape", "message"),
    [((1, 4, 4, 4), "could be in the order NCHW or NHWC"), ((1, 4, 3, 4), "does not pack"), (None, "not recorded")],
)
def test_what_is_ambiguous_or_would_crop_data_is_refused(shape, message):
    with pytest.raises(LayoutError, match=message):
        restore(pack(numbered((1, 4, 4, 4), "float16"), "NC1HWC0"), Packing("NC1HWC0", shape))
