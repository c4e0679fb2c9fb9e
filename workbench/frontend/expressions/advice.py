"""What to write in place of a function or a type that kernels do not have."""

import math

import numpy as np

from workbench.frontend.expressions.ufuncs import UFUNCS
from workbench.ir.dtypes import OTHER_DTYPES

# These formulas round differently from the functions, so they are only offered. The names are NumPy's and math's.
FORMULAS = {
    "exp2": "2.0 ** x",
    "expm1": "np.exp(x) - 1",
    "log2": "np.log(x) / math.log(2)",
    "log10": "np.log(x) / math.log(10)",
    "log1p": "np.log(1 + x)",
    "logaddexp": "np.maximum(x, y) + np.log(1 + np.exp(-abs(x - y)))",
    "sinh": "(np.exp(x) - np.exp(-x)) / 2",
    "cosh": "(np.exp(x) + np.exp(-x)) / 2",
    **dict.fromkeys(("arcsinh", "asinh"), "np.log(x + np.sqrt(x * x + 1))"),
    **dict.fromkeys(("arccosh", "acosh"), "np.log(x + np.sqrt(x * x - 1))"),
    **dict.fromkeys(("arctanh", "atanh"), "np.log((1 + x) / (1 - x)) / 2"),
    "cbrt": "np.sign(x) * abs(x) ** (1 / 3)",
    "hypot": "np.sqrt(x * x + y * y)",
    "tan": "np.sin(x) / np.cos(x)",
    "fmod": "np.sign(x) * (abs(x) % abs(y))",
    "copysign": "np.where(y < 0, -abs(x), abs(x))",
    "heaviside": "np.where(x == 0, y, x > 0)",
    **dict.fromkeys(("deg2rad", "radians"), "x * (math.pi / 180)"),
    **dict.fromkeys(("rad2deg", "degrees"), "x * (180 / math.pi)"),
}


def instead_of(name: str) -> str:
    """What to write for a function that kernels do not have."""
    if name in FORMULAS:
        return f"Write `{FORMULAS[name]}`."
    return (
        "Kernels have arithmetic, comparisons, bit operations, powers, exp, log, sqrt, rsqrt, sin, cos, tanh, erf, "
        "sigmoid, abs, maximum, minimum and rounding. Work anything else out with NumPy beforehand, and pass it in as "
        "an array."
    )


def instead_of_name(name: str) -> str | None:
    """What to write for `wb.name`, if that is a type or a function that NumPy or math has."""
    if name in OTHER_DTYPES:
        return OTHER_DTYPES[name]
    ufunc = vars(np).get(name)
    if name in ("where", "clip") or (isinstance(ufunc, np.ufunc) and ufunc.__name__ in UFUNCS):
        return f"Use np.{name}, which takes a kernel's values."
    is_in_math = not name.startswith("_") and callable(vars(math).get(name))
    if is_in_math or isinstance(ufunc, np.ufunc):
        return instead_of(name)
    return None
