"""Feeds samples to ONNX Runtime's calibration, and finds ranges that leave a tensor's rarest values out."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnxruntime.quantization import calibrate

from goldrun.schemas.quantisation import Scheme
from goldrun.tensors.manifest import TensorFolder
from goldrun.tensors.npy import load

#: With the runtime's own default for entropy, of 128 bins, the only range that it tries is the whole one.
_BINS = {"percentile": 4096, "entropy": 1024}
_ENTROPY_LEVELS = 128


def feeds_in(folder: Path) -> Iterator[dict[str, NDArray[Any]]]:
    inputs = TensorFolder.read(folder)
    names = inputs.names
    for sample in inputs.samples:
        arrays = {name: load(inputs.open(name, sample)) for name in names}
        yield {name: x.astype(np.float32) if x.dtype == np.float16 else x for name, x in arrays.items()}


class SampleReader(calibrate.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, folder: Path) -> None:
        self._feeds = feeds_in(folder)

    def get_next(self) -> dict[str, NDArray[Any]] | None:
        return next(self._feeds, None)


def clipped_ranges(model: Path, inputs: Path, op_types: Sequence[str], scheme: Scheme, *, external: bool) -> Any:
    """Returns the ranges for the runtime's quantiser.

    The runtime's own loop holds all samples' tensors in memory, needs them to have one shape, and takes its bins from
    the first. So the samples run twice here: for each tensor's extremes, and then one by one into its histogram.
    """
    method = scheme.calibration_method
    kind = calibrate.CalibrationMethod.Entropy if method == "entropy" else calibrate.CalibrationMethod.Percentile
    watched = str(model.with_name("watched.onnx"))
    calibrator = calibrate.create_calibrator(model, op_types, watched, kind, use_external_data_format=external)
    session, names = calibrator.infer_session, sorted(calibrator.tensors_to_calibrate)

    def finite_tensors() -> Iterator[dict[str, NDArray[Any]]]:
        for feed in feeds_in(inputs):
            yield {name: x[np.isfinite(x)] for name, x in zip(names, session.run(names, feed), strict=True)}

    extremes = {name: np.zeros(2, np.float32) for name in names}
    for tensors in finite_tensors():
        for name, values in tensors.items():
            extremes[name][:] = values.min(initial=extremes[name][0]), values.max(initial=extremes[name][1])
    collector = calibrate.HistogramCollector(method, False, _BINS[method], _ENTROPY_LEVELS, scheme.percentile, "same")
    collector.collect_value(extremes)
    for counts, *_ in collector.get_histogram_dict().values():
        counts[:] = 0  # The extremes have only placed the bins.
    for tensors in finite_tensors():
        collector.collect_value(tensors)
    with np.errstate(all="ignore"):
        return calibrate.TensorsData(kind, collector.compute_collection_result())
