"""Folds a table's known entries into the products that use them: 0 drops a product, and ±1 costs no multiplication."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from workbench.ir.dtypes import FLOATS, numpy_dtype
from workbench.ir.expr import Binary, Cast, Const, Expr, Lookup, Unary, factors_of, map_operands, table_entry
from workbench.ir.index import Index, Var
from workbench.ir.simplify import simplify


class Term(NamedTuple):
    """`scale * value`."""

    value: Expr
    scale: float


Values = Mapping[Var, Index]


def rounded(value: float, dtype: str) -> Const:
    with np.errstate(all="ignore"):
        return Const(np.array(value).astype(numpy_dtype(dtype)).item(), dtype)


def _is_in_range(scale: float, dtype: str) -> bool:
    if dtype not in FLOATS:
        return abs(scale) < np.inf
    limits = np.finfo("float32" if dtype == "bfloat16" else dtype)  # those two have the same exponents
    return float(limits.smallest_normal) <= abs(scale) < np.inf


def _entry(factor: Expr, values: Values) -> float | None:
    """The value of a factor that is a table's entry at a known place."""
    if isinstance(factor, Cast):
        inner = _entry(factor.value, values)
        if inner is None or factor.dtype == "bool":
            return None
        return rounded(inner, factor.dtype).value
    if not isinstance(factor, Lookup):
        return None
    known = (index.substitute(values) for index in factor.indices)
    return table_entry(factor.table, (simplify(index) if index.terms else index for index in known))


def scaled(product: Expr, values: Values) -> Term | None:
    """A product with known entries in it, as its other factors and the entries' product."""
    dtype = product.dtype
    others = []
    known = []
    for factor in factors_of(product):
        entry = _entry(factor, values)
        if entry is None:
            others.append(factor)
        else:
            known.append(entry)
    if not known or (dtype not in FLOATS and dtype != "int32"):
        return None

    scale = 1.0 if dtype in FLOATS else 1
    for entry in known:
        scale = rounded(scale * entry, dtype).value
    if 0 in known:
        scale = 0
    elif len(known) > 1 and not _is_in_range(scale, dtype):
        return None  # applied one by one to the other factors, the entries may well stay in range
    value = reduce(partial(Binary, "*"), others) if others else rounded(1, dtype)
    return Term(value, scale)


def multiplied(term: Term) -> Expr:
    value, scale = term
    if scale == 0 or value == Const(1, value.dtype):
        return rounded(scale, value.dtype)
    if scale == 1:
        return value
    if scale == -1:
        return Unary("-", value)
    return Binary("*", rounded(scale, value.dtype), value)


def added(total: Expr, term: Term) -> Expr:
    if term.scale < 0 and term.value.dtype in FLOATS:
        return Binary("-", total, multiplied(Term(term.value, -term.scale)))
    return Binary("+", total, multiplied(term))


def folded(expr: Expr, values: Values) -> Expr:
    """`expr` with the entries that `values` make known folded into it."""
    if isinstance(expr, Binary) and expr.operator in ("+", "-"):
        right = scaled(expr.right, values)
        if right and right.scale == 0:
            return folded(expr.left, values)
        left = scaled(expr.left, values)
        if left and left.scale == 0 and expr.operator == "+":
            return folded(expr.right, values)
    if isinstance(expr, Binary) and expr.operator == "*":
        term = scaled(expr, values)
        if term:
            return multiplied(Term(folded(term.value, values), term.scale))
    return map_operands(expr, lambda operand: folded(operand, values))
