"""The ufuncs that a kernel can compute, each defined by the few operations that the IR has.

Those are Python's operators, `.astype`, `np.where`, `np.maximum`, `np.minimum`, `np.exp`, `np.log`, `np.sqrt` and
`np.tanh`. A `Value` implements them, and looks every other ufunc up here.
"""

from __future__ import annotations

import numbers
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir.dtypes import FLOATS, HALVES

Operand: TypeAlias = Any
"""Anything with a `dtype` and the operations above."""

_LARGEST_POWER = 16
# From here on, the type has no bits left for a fraction.
_ALL_WHOLE_FROM = {"float16": 2.0**10, "bfloat16": 2.0**7, "float32": 2.0**23, "float64": 2.0**52}


def truth(x: Operand) -> Operand:
    """`bool(x)`, as a condition."""
    return x if x.dtype == "bool" else x != 0


def _as_float(x: Operand) -> Operand:
    return x if x.dtype in FLOATS else x * 1.0


def power(base: Operand, exponent: object) -> Operand:
    """`base ** exponent` for a constant exponent: a square root, or repeated multiplication."""
    if not isinstance(exponent, numbers.Real):
        raise WorkbenchError(f"An exponent must be a number, not {exponent!r:.80}.")
    if exponent == 0.5:
        return np.sqrt(base)
    if exponent not in range(-_LARGEST_POWER, _LARGEST_POWER + 1):
        raise WorkbenchError(
            f"A power must be 0.5 or a whole number from -{_LARGEST_POWER} to {_LARGEST_POWER}. For a positive x, "
            "write any other x ** y as `np.exp(y * np.log(x))`."
        )
    if base.dtype in HALVES and exponent not in (1, 2):  # NumPy rounds only the result
        return power(base.astype("float32"), exponent).astype(base.dtype)
    if not isinstance(exponent, numbers.Integral) or exponent < 0:
        base = _as_float(base)
    count = abs(int(float(exponent)))
    if count == 0:
        return np.where(True, 1, base)  # a 1 of the base's type
    product = reduce(operator.mul, [base] * count)
    return 1 / product if exponent < 0 else product


def _rounded(to_whole: Callable[[Operand], Operand], x: Operand) -> Operand:
    """Integers, large floats, infinities and NaN stay as they are."""
    if x.dtype not in FLOATS:
        return x
    may_have_fraction = abs(x) < _ALL_WHOLE_FROM[x.dtype]
    return np.where(may_have_fraction, to_whole(x), x)


def _down(x: Operand) -> Operand:
    return x // 1


def _up(x: Operand) -> Operand:
    return -_down(-x)


def _toward_zero(x: Operand) -> Operand:
    return np.where(x < 0, _up(x), _down(x))


def _to_nearest(x: Operand) -> Operand:
    """Ties go to the even side: what lies above the even number below rounds to 0, 1 or 2. Every step is exact."""
    rest = abs(x) % 2
    rounded_rest = np.where(rest <= 0.5, 0, np.where(rest < 1.5, 1, 2))
    size = abs(x) - rest + rounded_rest
    return np.where(x < 0, -size, size)


def _sign(x: Operand) -> Operand:
    if x.dtype in FLOATS:
        return np.where(x > 0, 1, np.where(x < 0, -1, abs(x)))  # what is left is a zero or NaN
    if x.dtype != "uint8":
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


# By NumPy's names. Each takes values, except that an exponent is a number.
UFUNCS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "divmod": divmod,
    "power": operator.pow,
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
    "maximum": np.maximum,
    "minimum": np.minimum,
    "fmax": partial(_without_nan, np.maximum),
    "fmin": partial(_without_nan, np.minimum),
    "floor": partial(_rounded, _down),
    "ceil": partial(_rounded, _up),
    "trunc": partial(_rounded, _toward_zero),
    "rint": partial(_rounded, _to_nearest),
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
