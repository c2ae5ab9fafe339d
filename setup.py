"""Declares the C kernel. It is optional: without a compiler, goldrun falls back to NumPy."""

from setuptools import Extension, setup

KERNEL = "goldrun/tensors/kernel"

setup(
    ext_modules=[
        Extension(
            "goldrun.tensors.kernel._native",
            sources=[f"{KERNEL}/{name}.c" for name in ("module", "portable", "avx2", "avx512")],
            depends=[f"{KERNEL}/kernel.h"],
            # A contracted multiply-add would dequantise differently from ONNX and NumPy.
            extra_compile_args=["-O3", "-std=c11", "-ffp-contract=off"],
            py_limited_api=True,
            optional=True,
        )
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
