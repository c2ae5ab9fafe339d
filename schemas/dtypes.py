"""Names of element types and precisions, and the spellings that people use for them."""

from typing import Any, Literal

import numpy as np

Precision = Literal["fp32", "fp16", "bf16", "int8", "int4"]
FINEST_FIRST: tuple[Precision, ...] = ("fp32", "fp16", "bf16", "int8", "int4")

DTypeName = Literal[
    "float32", "float16", "bfloat16", "float64", "bool",
    "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "float8_e4m3fn", "float8_e5m2",
]  # fmt: skip

#: Each floating-point precision computes in this element type.
FLOAT_TYPES: dict[Precision, str] = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}

PRECISION_SPELLINGS = {dtype: precision for precision, dtype in FLOAT_TYPES.items()} | {
    "f32": "fp32", "float": "fp32", "f16": "fp16", "half": "fp16", "i8": "int8", "i4": "int4",
}  # fmt: skip

DTYPE_SPELLINGS = {str(precision): dtype for precision, dtype in FLOAT_TYPES.items()} | {
    "f32": "float32", "float": "float32", "single": "float32", "f16": "float16", "half": "float16",
    "fp64": "float64", "double": "float64", "long": "int64", "boolean": "bool", "logical": "bool",
}  # fmt: skip


def numpy_dtype(name: str) -> np.dtype[Any]:
    """Returns the dtype of that name, also where NumPy needs ml_dtypes for it."""
    if name.startswith(("bfloat", "float8")):
        import ml_dtypes

        dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
        return dtype
    return np.dtype(name)


def is_float(name: str) -> bool:
    return "float" in name or "complex" in name
