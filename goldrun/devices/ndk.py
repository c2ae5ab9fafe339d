"""Finds the compilers of Android's NDK for a phone."""

import os
import re
from pathlib import Path

from goldrun.schemas.config.apps import Toolchain
from goldrun.schemas.errors import BuildError

_NDK_VARIABLES = ("ANDROID_NDK_HOME", "ANDROID_NDK_ROOT", "ANDROID_NDK", "NDK_ROOT", "ANDROID_NDK_LATEST_HOME")
_SDK_VARIABLES = ("ANDROID_HOME", "ANDROID_SDK_ROOT")
_TARGETS = {
    "arm64-v8a": "aarch64-linux-android",
    "armeabi-v7a": "armv7a-linux-androideabi",
    "x86_64": "x86_64-linux-android",
    "x86": "i686-linux-android",
    "riscv64": "riscv64-linux-android",
}


def _numbers(path: Path) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d+", path.name)]


def find_ndk() -> Path:
    """A variable that names an NDK comes first, and then the newest one in Android's SDK."""
    for name in filter(os.environ.get, _NDK_VARIABLES):
        if not Path(os.environ[name], "toolchains", "llvm").is_dir():
            raise BuildError(f"{name} is {os.environ[name]}, which is no NDK. It must hold toolchains/llvm.")
        return Path(os.environ[name])
    named = [Path(os.environ[name]) for name in filter(os.environ.get, _SDK_VARIABLES)]
    for sdk in (*named, Path.home() / "Android" / "Sdk"):
        if found := [folder.parents[1] for folder in sdk.glob("ndk/*/toolchains/llvm")]:
            return max(found, key=_numbers)
    raise BuildError("Android's NDK was not found. Set ANDROID_NDK_HOME, or name a compiler in app.toolchain.cc.")


def ndk_compilers(abi: str, api_level: int) -> Toolchain:
    """Returns those for the highest level of Android's API that both the NDK and the phone have."""
    ndk = find_ndk()
    found = ndk.glob(f"toolchains/llvm/prebuilt/*/bin/{_TARGETS.get(abi, abi)}[0-9][0-9]-clang")
    if not (suitable := [path for path in found if _numbers(path)[-1] <= api_level]):
        raise BuildError(f"The NDK {ndk} has no compiler for {abi} at API level {api_level}. Set app.toolchain.cc.")
    cc = max(suitable, key=_numbers)
    return Toolchain(cc=str(cc), cxx=f"{cc}++")
