"""The small int8 models that measure a device's peak must load wherever an int8 build does."""

import pytest

from tests.project import table
from tests.runtimes.test_accelerators import with_gpu


@pytest.mark.slow
def test_the_int8_peak_is_calibrated_on_tensorrt(served):
    app, profile = {"provider": "tensorrt", "precision": "int8"}, {"operator_runs": 1, "calibrate": True}
    run = served.run(app=app, profile=profile, devices=with_gpu(served))
    (total,) = table(run, "ops", level="total")
    assert (total["peak_flops"] or 0) > 1e8, run.cases[0].notes
