"""Runs a converted model with Huawei's ais_bench."""

import json
from collections.abc import Sequence
from pathlib import Path
from shlex import join

from goldrun.runtimes.ascend.atc import MODEL_FOLDER, Compiled
from goldrun.runtimes.ascend.toolkit import missing
from goldrun.schemas.config.root import ProfileConfig
from goldrun.schemas.errors import InputError
from goldrun.schemas.interfaces import Site
from goldrun.schemas.records import Build, Entry, InputSet, ModelFacts, RawDumps, Timing
from goldrun.schemas.tensors import RawTensor
from goldrun.store.cache import Cache
from goldrun.tensors.layouts import long_axes
from goldrun.tensors.manifest import TensorFolder
from goldrun.tensors.npy import open_npy, save_npy

#: An execution that dumps finds this file in its folder.
ACL_FILE = "acl.json"
#: The dumps go into this folder beside it.
DUMP_FOLDER = "npu-dumps"
#: ais_bench reads no file that a group may write, and writes to no folder that others may read.
_MADE_PRIVATE = f'chmod go= . {DUMP_FOLDER} && chmod -R go-w "$1" "$2" "$3" && shift 3 && exec "$@"'


def _stem(sample: int) -> str:
    return f"{sample:07}"


class AisBench:
    #: ais_bench refuses a larger acl.json.
    acl_limit_bytes: float = 8192

    def __init__(self, model: ModelFacts, om_name: str, npu: int, cache: Cache) -> None:
        self._model, self._om_name, self._npu, self._cache = model, om_name, npu, cache

    def assemble(self, compiled: Entry, inputs: InputSet) -> tuple[Entry, Path]:
        """Returns the build, and the staged inputs, which have a folder each in the model's order."""
        names = [spec.name for spec in self._model.inputs]

        def make(folder: Path) -> None:
            stored = TensorFolder.read(inputs.folder)
            for index, name in enumerate(names):
                (folder / str(index)).mkdir()
                for sample in range(inputs.samples):
                    save_npy(folder / str(index) / f"{_stem(sample)}.npy", stored.open(name, sample))

        return compiled, self._cache.get("numbered-inputs", (inputs.digest, inputs.samples, names), make).folder

    def _command(self, site: Site, name: str, sample: int | None, loop: int, *more: str) -> list[str]:
        """Returns the command for one sample or all. Paths are relative, as ais_bench refuses most characters."""
        file = "" if sample is None else f"/{_stem(sample)}.npy"
        paths = (f"../{site.inputs_folder.name}/{index}{file}" for index in range(len(self._model.inputs)))
        return [
            *("sh", "-c", _MADE_PRIVATE, "sh", str(site.build_folder), str(site.inputs_folder), ACL_FILE),
            *(site.python, "-m", "ais_bench", "--device", str(self._npu)),
            *("--model", f"../{site.build_folder.name}/{MODEL_FOLDER}/{self._om_name}.om", "--input", ",".join(paths)),
            *("--output", ".", "--output_dirname", name, "--outfmt", "NPY"),
            # It would take this from the first input's first axis, which a scalar lacks. No result depends on it.
            *("--batchsize", "1"),
            # It would leave its own warm-up out of the times, and put it among the profile's rows.
            *("--warmup_count", "0", "--loop", str(loop), *more),
        ]

    def _outputs(self, build: Build, folder: Path, name: str, samples: Sequence[int]) -> RawDumps:
        specs, listed = {spec.name: spec for spec in self._model.outputs}, Compiled.read(build.folder).output_names
        tensors = []
        for sample in samples:
            for index, output in enumerate(listed if sorted(listed) == sorted(specs) else specs):
                path, declared = folder / name / f"{_stem(sample)}_{index}.npy", specs[output].shape
                try:
                    shape = open_npy(path).shape
                except (InputError, OSError) as error:
                    raise missing(f"ais_bench left no readable {output!r} for sample {sample}", folder) from error
                # A scalar was compiled as a vector, and atc may pad a shape with ones.
                fixed = tuple(size for size in declared or () if isinstance(size, int))
                is_padded = declared == fixed != shape and long_axes(fixed) == long_axes(shape)
                tensors.append(RawTensor(output, sample, path, reshaped_to=fixed if is_padded else None))
        return RawDumps(tuple(tensors))

    def time(self, site: Site, build: Build, inputs: InputSet, profile: ProfileConfig) -> tuple[Timing, RawDumps]:
        count, rest = profile.warmup + profile.runs, inputs.samples > 1
        lines = [self._command(site, "first", 0, count)]
        if rest:
            lines.append(self._command(site, "all", None, 1))
        folder = site.execute("timing", lambda _: ["sh", "-c", " && ".join(map(join, lines))], files={}, timed=True)
        try:
            listed = json.loads((folder / "first_summary.json").read_bytes())["npu_compute_time_list"]
            # Some versions list each inference's start and end.
            times_ms = tuple(float(each[1] - each[0] if isinstance(each, list) else each) for each in listed)
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise missing("ais_bench left no list of times in its summary", folder) from error
        if len(times_ms) != count or not all(each > 0 for each in times_ms):
            raise missing(f"ais_bench did not time {count} inferences", folder)
        timing = Timing(times_ms[: profile.warmup], times_ms[profile.warmup :], runtime={"program": "ais_bench"})
        return timing, self._outputs(build, folder, "all" if rest else "first", range(inputs.samples))

    def repeat(self, site: Site, build: Build, inputs: InputSet, iterations: int) -> Path:
        command = self._command(site, "first", 0, iterations)
        folder = site.execute("operators", lambda _: command, files={}, timed=True)
        self._outputs(build, folder, "first", [0])
        return folder

    def dump(self, site: Site, build: Build, inputs: InputSet, sample: int) -> tuple[Path, RawDumps]:
        command = self._command(site, "one", sample, 1, "--acl_json_path", ACL_FILE)
        folder = site.execute("dump", lambda _: command, files={}, timed=False)
        return folder, self._outputs(build, folder, "one", [sample])

    def acl_settings(self) -> dict[str, object]:
        return {}
