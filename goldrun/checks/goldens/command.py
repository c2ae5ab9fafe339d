"""Goldens from any reference program, which reads and writes files as a native app does."""

import json
import shlex
import sys
import tempfile
from pathlib import Path

from goldrun.runtimes.program_files import collect, named_inputs, results_reader, size_variables, sizes_of
from goldrun.schemas.config.root import CommandGolden, Config
from goldrun.schemas.errors import BuildError, DeviceError
from goldrun.schemas.records import Goldens, InputSet, ModelFacts
from goldrun.store.cache import Cache
from goldrun.store.sources import command_dependencies
from goldrun.system.process import run_process
from goldrun.tensors.convert import convert_dumps

_OUTPUTS = "outputs.json"


def command_goldens(
    golden: CommandGolden, config: Config, inputs: InputSet, model: ModelFacts | None, cache: Cache, scratch: Path
) -> Goldens:
    dumped, sizes = len(inputs.first(config.profile.dump_samples)), sizes_of(config, inputs)
    argv, shown = [word.replace("{python}", sys.executable) for word in golden.run], shlex.join(golden.run)

    def run(sample: int, staged: Path, results: Path) -> None:
        env = size_variables(sizes) | {"GOLDRUN_INPUTS": str(staged / str(sample))}
        for part in ("outputs", "dumps") if sample < dumped else ("outputs",):
            (results / part / str(sample)).mkdir(parents=True)
            env[f"GOLDRUN_{part.upper()}"] = str(results / part / str(sample))
        result = run_process(argv, cwd=golden.cwd, env=env, timeout_s=golden.timeout_s)
        if result.exit_code or not any((results / "outputs" / str(sample)).iterdir()):
            outcome = "" if result.exit_code else " wrote nothing to $GOLDRUN_OUTPUTS and"
            raise BuildError(f"On sample {sample}, the reference program `{shown}`{outcome} {result.complaint()}")

    def make(folder: Path) -> None:
        staged, reader = (
            named_inputs(inputs, cache),
            results_reader(golden.tensors, "golden.tensors", sizes, model, cache),
        )
        with tempfile.TemporaryDirectory(dir=scratch) as results:
            for sample in range(inputs.samples):
                run(sample, staged, Path(results))
            try:
                outputs = collect(reader, Path(results), ["outputs"], range(inputs.samples))
                convert_dumps(collect(reader, Path(results), ["dumps", "outputs"], range(inputs.samples)), folder)
            except DeviceError as error:
                raise BuildError(f"The reference program `{shown}` failed. {error}") from error
        (folder / _OUTPUTS).write_text(json.dumps(list(dict.fromkeys(raw.name for raw in outputs.tensors))))

    reads = command_dependencies(golden.run, golden.cwd, golden.depends_on, ("golden",))
    key = (golden.model_dump(mode="json"), reads, inputs.digest, inputs.samples, sizes, dumped, model and model.digest)
    entry = cache.get("golden", key, make)
    return Goldens(
        entry.folder, entry.digest, entry.cached, outputs=tuple(json.loads((entry.folder / _OUTPUTS).read_bytes()))
    )
