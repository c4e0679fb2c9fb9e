"""Masks: choices between a value and an infinity or a zero, and what is left of an expression where they exclude it."""

from __future__ import annotations

from math import inf, isfinite, isinf

from workbench.analysis.online.algebra import is_zero, without_casts
from workbench.ir.dtypes import FLOATS, identity
from workbench.ir.expr import (
    Binary,
    Branches,
    Cast,
    Const,
    Expr,
    Select,
    Unary,
    implied_bounds,
    map_operands,
    rewrite,
    simplify_expr,
    walk,
)
from workbench.ir.index import Bound
from workbench.ir.simplify import Facts, holds


def _is_infinite(expr: Expr) -> bool:
    expr = without_casts(expr)
    return isinstance(expr, Const) and isinf(expr.value)


def unmasked(expr: Expr) -> tuple[Expr, Branches]:
    """Arithmetic without its choices of an infinity, and the conditions under which none of those is made."""
    conditions: list[tuple[Expr, bool]] = []

    def strip(node: Expr) -> Expr:
        match node:
            case Select(condition, then, otherwise) if _is_infinite(then) != _is_infinite(otherwise):
                conditions.append((condition, _is_infinite(otherwise)))
                return strip(then if _is_infinite(otherwise) else otherwise)
            case Binary("/", left, right):
                return Binary("/", strip(left), right)
            case Cast() | Unary("-") | Binary("+" | "-" | "*") if node.dtype in FLOATS:
                return map_operands(node, strip)
        return node

    return strip(expr), tuple(conditions)


def follows_from(wanted: Branches, given: Branches) -> bool:
    """Whether each of the `wanted` conditions is proved by the `given` ones."""
    facts: Facts = ()
    for condition, truth in given:
        facts += implied_bounds(condition, truth)
    unproved = [branch for branch in wanted if branch not in given]
    return all(simplify_expr(condition, facts) == Const(truth, "bool") for condition, truth in unproved)


def _infinity(expr: Expr) -> float | None:
    """The infinity that `expr` is, whatever the data, unless it is NaN."""
    match expr:
        case Const(value) if isinf(value):
            return value
        case Cast(value, dtype) if dtype in FLOATS:
            return _infinity(value)
        case Unary("-", value):
            return _scaled_infinity(value, -1)
        case Binary("+", left, right):
            return _infinity(left) or _infinity(right)
        case Binary("-", left, right):
            return _infinity(left) or _scaled_infinity(right, -1)
        case Binary("*" | "/", value, Const(factor)) | Binary("*", Const(factor), value) if 0 < abs(factor) < inf:
            return _scaled_infinity(value, factor)
        case Select(_, then, otherwise) if _infinity(then) == _infinity(otherwise):
            return _infinity(then)
    return None


def _scaled_infinity(expr: Expr, factor: float) -> float | None:
    value = _infinity(expr)
    return None if value is None else value * factor


def is_surely_infinite(expr: Expr) -> bool:
    """Whether it is an infinity that no data can turn into NaN."""
    if isinstance(expr, Select):
        return is_surely_infinite(expr.then) and is_surely_infinite(expr.otherwise)
    is_constant = all(isinstance(node, Const | Cast | Unary | Binary) for node in walk(expr))
    return is_constant and _infinity(expr) is not None and sum(map(_is_infinite_number, walk(expr))) == 1


def _is_infinite_number(node: Expr) -> bool:
    return isinstance(node, Const) and not isfinite(node.value)


def needed_bounds(term: Expr, reducer: str) -> Facts:
    """One-sided conditions on indices, outside each of which the term of a maximum is -inf or NaN, and so for min."""
    sides: list[Bound] = []
    for node in walk(term):
        if isinstance(node, Bound):
            for failure in node.negations():
                sides += [failure, *failure.negations()]
    neutral = identity(reducer, term.dtype)
    needed: Facts = ()
    for side in dict.fromkeys(sides):
        if not holds(side, needed) and _infinity(outside(term, side)) == neutral:
            needed += (side,)
    return needed


def outside(expr: Expr, bound: Bound) -> Expr:
    """What is left of `expr` where a one-sided `bound` fails."""
    return rewrite(simplify_expr(expr, tuple(bound.negations())), _without_zeros)


def _is_finite(expr: Expr) -> bool:
    if isinstance(expr, Const):
        return isfinite(expr.value)
    return isinstance(expr, Cast) and expr.value.dtype in ("int8", "uint8", "bool")


def _without_zeros(node: Expr) -> Expr:
    """0 times a float stays, since that float may be NaN or an infinity."""
    if node.dtype not in FLOATS:
        return node
    match node:
        case Select(_, then, otherwise) if then == otherwise:
            return then
        case Cast(value) | Unary("-", value):
            vanishes = is_zero(value)
        case Binary("*", left, right):
            vanishes = (is_zero(left) and _is_finite(right)) or (is_zero(right) and _is_finite(left))
        case Binary("/", left, Const(divisor)):
            vanishes = is_zero(left) and abs(divisor) > 0
        case Binary("+" | "-", left, right) | Select(_, left, right):
            vanishes = is_zero(left) and is_zero(right)
        case _:
            vanishes = False
    return Const(0.0, node.dtype) if vanishes else node
