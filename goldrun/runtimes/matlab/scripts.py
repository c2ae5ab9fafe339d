"""Writes the two MATLAB scripts: one that calls `codegen`, and one that runs its MEX function."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from goldrun.runtimes.native.compilers import nvcc_flags
from goldrun.schemas.config.apps import MatlabAppConfig
from goldrun.schemas.tensors import Shape

#: This is MATLAB's class for each dtype that its coders take.
CLASSES = {"float32": "single", "float64": "double", "bool": "logical"} | {
    f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


@dataclass(frozen=True)
class Argument:
    name: str
    dtype: str
    shape: Shape
    on_gpu: bool

    @property
    def size(self) -> str:
        """Returns the shape as MATLAB writes it: with at least two axes, so that a vector is a column."""
        return f"[{' '.join(map(str, self.shape + (1,) * (2 - len(self.shape))))}]"


def text(value: object) -> str:
    """Quotes a value as a MATLAB text expression."""
    quoted = "'" + str(value).replace("'", "''") + "'"
    return "[" + quoted.replace("\n", "' char(10) '") + "]" if "\n" in quoted else quoted


def signature(source: str, function: str) -> tuple[list[str], list[str]] | None:
    """Returns the names of a function's arguments and of its results."""
    code = re.sub(r"(?m)^\s*%\{\s*$(?s:.*?)^\s*%\}|%.*|\.\.\..*\n", "", source)
    match = re.search(rf"^\s*function\b\s*(?:([^=\n(]*)=)?\s*{function}\b[ \t]*(?:\(([^)]*)\))?", code, re.MULTILINE)
    return (re.findall(r"\w+", match[2] or ""), re.findall(r"\w+", match[1] or "")) if match else None


def build_script(app: MatlabAppConfig, arguments: Sequence[Argument]) -> str:
    lines = ["% Without -config, codegen would choose MATLAB Coder and C, whatever the inputs."]
    lines.append("cfg = coder.gpuConfig('mex');" if app.target == "cuda" else "cfg = coder.config('mex');")
    if flags := nvcc_flags(app.cuda.model_copy(update={"arch": None}), app.fma):
        lines.append(f"cfg.GpuConfig.CompilerFlags = {text(shlex.join(flags))};")
    if app.cuda.arch:
        lines.append(f"cfg.GpuConfig.CustomComputeCapability = {text(f'-arch={app.cuda.arch}')};")
    lines.append(f"args = cell(1, {len(arguments)});")
    for number, each in enumerate(arguments, start=1):
        place = ", 'Gpu', true" if each.on_gpu else ""
        lines.append(f"args{{{number}}} = coder.typeof({CLASSES[each.dtype]}(0), {each.size}{place}); % {each.name}")
    lines.append("addpath(genpath(pwd));")
    lines.append(f"codegen('-config', cfg, '-args', args, '-o', '{app.function}_mex', '{app.function}');")
    return "\n".join((*lines, ""))


def run_script(
    app: MatlabAppConfig,
    arguments: Sequence[Argument],
    results: Sequence[str],
    folders: tuple[object, object],
    samples: int,
    iterations: int,
) -> str:
    """`folders` are the build's and the inputs' on the device."""
    lines = [f"addpath({text(folders[0])});", "report = fopen('report', 'w');", f"for sample = 0:{samples - 1}"]
    lines += [
        f"  folder = fullfile({text(folders[1])}, sprintf('%d', sample));",
        f"  args = cell(1, {len(arguments)});",
    ]
    for number, each in enumerate(arguments, start=1):
        value = f"goldrun_read(fullfile(folder, '{each.name}.bin'), '{CLASSES[each.dtype]}', {each.size})"
        lines.append(f"  args{{{number}}} = {f'gpuArray({value})' if each.on_gpu else value};")
    on_gpu = app.target == "cuda"
    lines += [
        *(["  gpu = gpuDevice;"] if on_gpu else []),
        f"  results = cell(1, {len(results)});",
        f"  for iteration = 1:(1 + (sample == 0) * {iterations - 1})",
        "    started = tic;",
        f"    [results{{:}}] = {app.function}_mex(args{{:}});",
        *(["    wait(gpu);"] if on_gpu else []),
        "    seconds = toc(started);",
        "    if sample == 0, fprintf(report, 'iteration %.0f\\n', seconds * 1e9); end",
        "  end",
        "  folder = fullfile('outputs', sprintf('%d', sample));",
        "  mkdir(folder);",
    ]
    for number, name in enumerate(results, start=1):
        value = f"gather(results{{{number}}})" if on_gpu else f"results{{{number}}}"
        lines.append(f"  goldrun_write(fullfile(folder, '{name}.npy'), {value});")
    return "\n".join((*lines, "end", "fprintf(report, 'end\\n');", "fclose(report);", ""))
