"""The range of an expression whose values are whole numbers, and the types that hold all of them exactly."""

from __future__ import annotations

from itertools import product
from operator import add, mul, sub

import numpy as np

from workbench.ir.dtypes import FLOATS
from workbench.ir.expr import Binary, Cast, Const, Expr, Select
from workbench.ir.index import Index
from workbench.ir.simplify import interval

Range = tuple[int, int]
"""The least and the greatest value."""

_SIGNIFICANT_BITS = {"float16": 11, "bfloat16": 8, "float32": 24, "float64": 53}


def is_exact_in(expr: Expr, dtype: str) -> bool:
    """Whether it is known to be a whole number that a cast to `dtype` leaves as it is."""
    found = _range(expr)
    return found is not None and _fits(found, dtype)


def _exact_range(dtype: str) -> Range:
    if dtype in FLOATS:
        return -(2 ** _SIGNIFICANT_BITS[dtype]), 2 ** _SIGNIFICANT_BITS[dtype]
    return (0, 1) if dtype == "bool" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def _fits(found: Range, dtype: str) -> bool:
    low, high = _exact_range(dtype)
    return low <= found[0] and found[1] <= high


def _range(expr: Expr) -> Range | None:
    """A result that its type cannot hold wraps round or is rounded, so then only the type is known."""
    found = _unbounded_range(expr)
    if found and _fits(found, expr.dtype):
        return found
    return None if expr.dtype in FLOATS else _exact_range(expr.dtype)


def _unbounded_range(expr: Expr) -> Range | None:
    match expr:
        case Const(value) if float(value).is_integer():
            return int(value), int(value)
        case Index():
            return interval(expr)
        case Cast(value):
            return _range(value)
        case Select(_, first, second) | Binary(_, first, second):
            left, right = _range(first), _range(second)
            if not left or not right:
                return None
            if isinstance(expr, Select):
                return min(*left, *right), max(*left, *right)
            return _combined(expr.operator, left, right)
    return None


def _combined(operator: str, left: Range, right: Range) -> Range | None:
    if operator in ("+", "-", "*"):
        corners = [{"+": add, "-": sub, "*": mul}[operator](*ends) for ends in product(left, right)]
        return min(corners), max(corners)
    unsigned = [high for low, high in (left, right) if low >= 0]
    if operator == "&" and unsigned:
        return 0, min(unsigned)
    if operator in ("|", "^") and len(unsigned) == 2:
        return 0, 2 ** max(unsigned).bit_length() - 1
    if operator == ">>" and right[0] >= 0:
        return min(left[0] >> right[0], 0), max(left[1] >> right[0], 0)
    if operator == "//" and right[0] > 0:
        return min(left[0] // right[0], 0), max(left[1] // right[0], 0)
    if operator == "%" and right[0] > 0:
        return 0, right[1] - 1
    return None
