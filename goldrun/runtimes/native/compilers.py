"""Turns a target into compiler commands."""

import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePath

from goldrun.schemas.config.apps import CudaOptions, NativeAppConfig, Toolchain
from goldrun.schemas.errors import ConfigError

#: A target builds a program of this name.
PROGRAM = "main"

_LANGUAGES = {".c": "c", ".s": "c", ".S": "c", ".cc": "c++", ".cpp": "c++", ".cxx": "c++", ".cu": "cuda"}
#: CUDA's installer leaves the compiler here, off the path.
_USUAL_NVCC = "/usr/local/cuda/bin/nvcc"


def units_of(app: NativeAppConfig, sources: Iterable[str]) -> dict[str, str]:
    """Returns the files to compile, each with its language."""
    units = {name: _LANGUAGES[PurePath(name).suffix] for name in sources if PurePath(name).suffix in _LANGUAGES}
    if not units:
        raise ConfigError("holds no C, C++ or CUDA file to compile.", key=("app", "sources"))
    for name in (name for name, language in units.items() if language == "cuda" and app.target == "c"):
        advice = "Set target: cuda, or list only the other files."
        raise ConfigError(f"{name} is CUDA-only, but the target is c. {advice}", key=("app", "sources"))
    return units


def nvcc_flags(cuda: CudaOptions, fma: bool | None) -> list[str]:
    fusing = [] if fma is None else [f"--fmad={str(fma).lower()}"]
    return [*([f"-arch={cuda.arch}"] if cuda.arch else []), *fusing, *cuda.flags]


def compile_commands(app: NativeAppConfig, tools: Toolchain, units: Mapping[str, str]) -> list[list[str]]:
    files = [f"./{name}" for name in units]
    ending = ["-I.", "-o", PROGRAM, *(f"-l{library}" for library in app.libraries)]
    if app.target == "cuda":
        nvcc = tools.nvcc or (_USUAL_NVCC if not shutil.which("nvcc") and Path(_USUAL_NVCC).exists() else "nvcc")
        host = ["-ccbin", tools.cxx] if tools.cxx else []
        return [[nvcc, *host, *app.flags, *nvcc_flags(app.cuda, app.fma), *files, *ending]]
    flags = [*app.flags, *([] if app.fma is None else [f"-ffp-contract={'fast' if app.fma else 'off'}"])]
    cc = tools.cc or "cc"
    if "c++" not in units.values():
        return [[cc, *flags, *files, *ending]]
    # Beside a cross-compiler for C, the host's own for C++ would be the wrong one.
    cxx = tools.cxx or {"cc": "c++"}.get(cc) or cc.replace("gcc", "g++").replace("clang", "clang++")
    objects = {file: f"{file}.o" for file, language in zip(files, units.values(), strict=True) if language == "c"}
    first = [[cc, *flags, "-I.", "-c", file, "-o", target] for file, target in objects.items()]
    return [*first, [cxx, *flags, *(objects.get(file, file) for file in files), *ending]]
