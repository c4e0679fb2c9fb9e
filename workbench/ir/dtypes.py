"""Element types. Tensors hold `TENSOR_DTYPES`. An index is an int64, and a condition a bool, which no tensor holds."""

from __future__ import annotations

from difflib import get_close_matches
from typing import Any

import numpy as np

from workbench.errors import WorkbenchError

FLOATS = ("float16", "bfloat16", "float32", "float64")
HALVES = ("float16", "bfloat16")
NARROW_INTEGERS = ("int8", "uint8", "int16")
UNSIGNED = ("uint8", "uint32")
TENSOR_DTYPES = (*FLOATS, *NARROW_INTEGERS, "int32", "uint32", "int64")
OTHER_DTYPES = {
    **dict.fromkeys(("long", "longlong"), "Use 'int64'."),
    **dict.fromkeys(("uint", "uint64"), "Use 'float64' if values may round, or 'int64' if they are below 2**63."),
    "int": "Use 'int64' for NumPy's int, or 'int32' for C's.",
    "short": "Use 'int16'.",
    "uint16": "Use 'int16' if the values are below 2**15, or else 'int32'.",
    **dict.fromkeys(("bool", "uint4", "ubyte"), "Use 'uint8'."),
    **dict.fromkeys(("int4", "byte"), "Use 'int8'."),
    **dict.fromkeys(("half", "fp16", "f16", "float8", "float8_e4m3fn", "float8_e5m2"), "Use 'float16'."),
    "bf16": "Use 'bfloat16'.",
    **dict.fromkeys(("single", "fp32", "f32"), "Use 'float32'."),
    **dict.fromkeys(("double", "fp64", "f64", "longdouble", "float128"), "Use 'float64'."),
    "float": "Use 'float64' for Python's float, or 'float32' for C's.",
    **dict.fromkeys(("complex", "complex64", "complex128"), "Use 'float64' or 'float32', with a tensor for each part."),
}


def numpy_dtype(dtype: str) -> np.dtype[Any]:
    if dtype != "bfloat16":
        return np.dtype(dtype)
    import ml_dtypes  # slow to load

    bfloat16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return bfloat16


def itemsize(dtype: str) -> int:
    return 2 if dtype in HALVES else np.dtype(dtype).itemsize


def tensor_dtype(dtype: object) -> str:
    """The name of a type given as a string, a NumPy dtype or a NumPy scalar type."""
    name = dtype.__name__ if isinstance(dtype, type) else str(dtype)
    if name not in TENSOR_DTYPES:
        raise WorkbenchError(f"{name!r} is not an element type. {instead_of_dtype(name)}")
    return name


def instead_of_dtype(name: str) -> str:
    """A hint for a name that is no element type: the one that it resembles, or one that holds the same values."""
    bare = name[:200].rpartition(".")[2]  # without a prefix such as "np."
    close = get_close_matches(bare, [*TENSOR_DTYPES, *OTHER_DTYPES], n=1)
    if not close:
        return f"Choose from {', '.join(TENSOR_DTYPES)}."
    return OTHER_DTYPES.get(close[0], f"Did you mean {close[0]!r}?")


def identity(reducer: str, dtype: str) -> int | float:
    """The identity of a reducer, which is what a reduction init writes."""
    if reducer == "sum":
        return 0.0 if dtype in FLOATS else 0
    if dtype in FLOATS:
        return -np.inf if reducer == "max" else np.inf
    limits = np.iinfo(dtype)
    return int(limits.min if reducer == "max" else limits.max)
