"""A model at the real size of protobuf's limit. It takes a minute and several gigabytes."""

import pytest

from tests.models.test_widening import widened


@pytest.mark.long
def test_a_float16_model_of_over_one_gigabyte_is_widened(project):
    assert widened(project, 270_000_000, "initializers").with_name("model.onnx.data").stat().st_size > 2**31
