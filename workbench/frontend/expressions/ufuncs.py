"""The ufuncs that a kernel can compute, each defined by the few operations that the IR has.

Those are Python's operators and roundings, `.astype`, `np.where`, `np.maximum`, `np.minimum`, `np.power` and the real
functions, such as `np.exp`. A `Value` implements them, and looks every other ufunc up here.
"""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir.dtypes import FLOATS, HALVES, UNSIGNED

Operand: TypeAlias = Any
"""Anything with a `dtype` and the operations above."""


def truth(x: Operand) -> Operand:
    """`bool(x)`, as a condition."""
    return x if x.dtype == "bool" else x != 0


def _as_float(x: Operand) -> Operand:
    return x if x.dtype in FLOATS else x * 1.0


def multiplied_out(base: Operand, exponent: Any) -> Operand:
    """`base ** exponent` for a small whole exponent, which may be a float."""
    if base.dtype in HALVES and exponent not in (1, 2):  # NumPy rounds only the result
        return multiplied_out(base.astype("float32"), exponent).astype(base.dtype)
    if not isinstance(exponent, numbers.Integral) or exponent < 0:
        base = _as_float(base)
    count = abs(int(float(exponent)))
    if count == 0:
        return np.where(True, 1, base)  # a 1 of the base's type
    product = reduce(operator.mul, [base] * count)
    return 1 / product if exponent < 0 else product


def _sign(x: Operand) -> Operand:
    if x.dtype in FLOATS:
        return np.where(x > 0, 1, np.where(x < 0, -1, abs(x)))  # what is left is a zero or NaN
    if x.dtype not in UNSIGNED:
        x = np.maximum(x, -1)
    return np.minimum(x, 1)


def _reciprocal(x: Operand) -> Operand:
    if x.dtype not in FLOATS:
        raise WorkbenchError("The reciprocal of an integer is an integer in NumPy. Write `1 / x`.")
    return 1 / x


def _without_nan(extreme: Callable[..., Operand], x: Operand, y: Operand) -> Operand:
    return np.where(x != x, y, np.where(y != y, x, extreme(x, y)))


def clip(x: Operand, low: Operand, high: Operand) -> Operand:
    """`np.clip`. Either end may be None."""
    if low is not None:
        x = np.maximum(x, low)
    if high is not None:
        x = np.minimum(x, high)
    return x


# By NumPy's names. Each takes values.
UFUNCS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "divmod": divmod,
    "power": operator.pow,
    "float_power": lambda x, y: x.astype("float64") ** y.astype("float64"),
    "negative": operator.neg,
    "positive": operator.pos,
    "absolute": abs,
    "fabs": lambda x: abs(x.astype(x.dtype if x.dtype in FLOATS else "float64")),
    "square": lambda x: x * x,
    "reciprocal": _reciprocal,
    "sign": _sign,
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    "tanh": np.tanh,
    "sin": np.sin,
    "cos": np.cos,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "fmax": partial(_without_nan, np.maximum),
    "fmin": partial(_without_nan, np.minimum),
    "floor": math.floor,
    "ceil": math.ceil,
    "trunc": math.trunc,
    "rint": round,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "isnan": lambda x: x != x,
    "isinf": lambda x: abs(_as_float(x)) == float("inf"),
    "isfinite": lambda x: abs(_as_float(x)) < float("inf"),
    "logical_and": lambda x, y: truth(x) & truth(y),
    "logical_or": lambda x, y: truth(x) | truth(y),
    "logical_xor": lambda x, y: truth(x) != truth(y),
    "logical_not": lambda x: ~truth(x),
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
    "left_shift": operator.lshift,
    "right_shift": operator.rshift,
}
