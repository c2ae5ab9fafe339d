"""Goldens from an ONNX model, run on the host at full precision with optimisation off."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from goldrun.checks.goldens.random_operators import left_to_chance
from goldrun.devices.local import LocalDevice
from goldrun.devices.site import DeviceSite
from goldrun.models.onnx.graph import Network
from goldrun.runtimes.engines import OnnxApp, toolchain_digest
from goldrun.schemas.config.apps import OnnxAppConfig
from goldrun.schemas.config.devices import LocalDeviceConfig
from goldrun.schemas.config.root import Config, ReferenceGolden
from goldrun.schemas.records import Batch, Goldens, InputSet, RawDumps
from goldrun.store.cache import Cache
from goldrun.tensors.convert import convert_dumps
from goldrun.tensors.elements import open_stored
from goldrun.tensors.npy import load

#: Noise counts as switched off if it is on so many of the first samples.
_NOISE_SAMPLES = 16


def reference_app(config: Config, cache: Cache) -> OnnxApp | None:
    """The model that the goldens come from, if they come from one."""
    if not isinstance(config.golden, ReferenceGolden):
        return None
    model = config.golden.model or getattr(config.app, "model")  # noqa: B009  (a plugin's app may have one too)
    settings = OnnxAppConfig(kind="onnx", model=model, precision="fp32", optimization="none")
    return OnnxApp(settings, cache, ("golden" if config.golden.model else "app", "model"))


@contextmanager
def reference_dumper(
    app: OnnxApp, config: Config, inputs: InputSet, scratch: Path, logs: Path
) -> Iterator[Callable[[Batch, Sequence[int]], RawDumps]]:
    """Yields a function that gives a batch's goldens, and the outputs of further samples."""
    build, host = app.build(inputs), LocalDeviceConfig(kind="local")
    with (
        tempfile.TemporaryDirectory(dir=scratch) as own,
        DeviceSite(
            LocalDevice(host, Path(own)),
            host,
            name="the host, for the goldens,",
            scratch=Path(own),
            logs=logs / "golden",
            timeout_s=max(config.profile.timeout_s, config.app.build_timeout_s),
            measures=False,
        ) as site,
    ):
        site.deploy(build.folder, inputs.folder)

        def zeros_among(names: list[str]) -> list[str]:
            found = app.dump(site, build, inputs, Batch(inputs.first(_NOISE_SAMPLES), tuple(names))).tensors
            return list(set(names) - {each.name for each in found if load(open_stored(each)).any()})

        reasons = left_to_chance(Network(app.model.path), zeros_among) if app.model.random_operators else {}

        def dump(batch: Batch, output_samples: Sequence[int]) -> RawDumps:
            raw = app.dump(site, build, inputs, batch, output_samples)
            return RawDumps(tuple(each for each in raw.tensors if each.name not in reasons), raw.skipped | reasons)

        yield dump


def reference_goldens(
    app: OnnxApp, config: Config, inputs: InputSet, cache: Cache, *, dumped: int, scratch: Path, logs: Path
) -> Goldens:
    """Every tensor for the first samples, which are `dumped`, and the outputs for the rest."""

    def make(folder: Path) -> None:
        with reference_dumper(app, config, inputs, scratch, logs) as dump:
            batch = Batch(tuple(range(dumped)), None if dumped else ())
            convert_dumps(dump(batch, range(dumped, inputs.samples)), folder)

    entry = cache.get(
        "golden", (app.model.digest, app.model.random_operators, inputs.digest, dumped, toolchain_digest()), make
    )
    notes = ("The reference model is itself quantised. Set golden.model to its float original.",)
    return Goldens(
        entry.folder,
        entry.digest,
        entry.cached,
        app.model.digest,
        notes if app.model.precision == "int8" else (),
    )
