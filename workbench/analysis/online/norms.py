"""Factors that keep x in range: one over the maximum of |x|, or over the root of the sum of its squares.

Such a factor could wait until the sum is finished, but the terms might then overflow. Its value so far does as well.
"""

from __future__ import annotations

from dataclasses import dataclass
from math import inf

from workbench.analysis.online.algebra import is_zero, polynomial, without_casts
from workbench.analysis.online.setting import Setting, Statistic
from workbench.ir.expr import Binary, Const, Expr, Select, Unary, rewrite
from workbench.ir.printer import format_expr

_SMALLEST_NORMAL = {"float16": 2.0**-14, "bfloat16": 2.0**-126, "float32": 2.0**-126, "float64": 2.0**-1022}


def _measured(term: Expr) -> Expr | None:
    """x, if `term` is |x| or x², or a positive multiple of that."""
    match without_casts(term):
        case Unary("abs", value):
            return without_casts(value)
        case Binary("*", left, right) if left == right:
            return without_casts(left)
        case Binary("*" | "/", value, Const(factor)) | Binary("*", Const(factor), value) if factor > 0:
            return _measured(value)
    return None


def _direction(expr: Expr, total: Expr) -> int:
    """1 if `expr` rises with a `total` that is not negative, and -1 if it falls. Neither is ever negative. Else 0."""
    match without_casts(expr):
        case value if value == total:
            return 1
        case Unary("sqrt", value):
            return _direction(value, total)
        case Unary("rsqrt", value):
            return -_direction(value, total)
        case Binary("/", Const(number), value) if 0 < number < inf:
            return -_direction(value, total)
        case Binary("**", value, Const(power)) if 0 < abs(power) <= 1:
            return _direction(value, total) * (1 if power > 0 else -1)
        case Binary("+" | "max", value, Const(number)) | Binary("+" | "max", Const(number), value) if 0 <= number < inf:
            return _direction(value, total)
        case Binary("*" | "/", value, Const(number)) | Binary("*", Const(number), value) if 0 < number < inf:
            return _direction(value, total)
    return 0


@dataclass(frozen=True, slots=True)
class Norm:
    """`value` rises with the size of `measured` if `direction` is 1, and falls if it is -1."""

    value: Expr
    statistic: Statistic
    measured: Expr
    direction: int

    def at(self, total: Expr) -> Expr:
        """Its value for that `total`, kept where both it and one over it are normal numbers."""
        dtype = self.value.dtype
        least = _SMALLEST_NORMAL[dtype]
        # Before the first tile, a maximum is -inf.
        value = self.statistic.read_as(self.value, Binary("max", total, Const(0.0, total.dtype)))
        return Binary("min", Binary("max", value, Const(least, dtype)), Const(1 / least, dtype))

    def _ratio(self, old: Expr, new: Expr) -> Expr:
        ratio = Binary("/", old, new) if self.direction > 0 else Binary("/", new, old)
        return Select(Binary("==", old, new), Const(1.0, ratio.dtype), ratio)

    def correction(self) -> Expr:
        return self._ratio(self.at(self.statistic.start.value), self.at(self.statistic.end.value))

    def last_correction(self) -> Expr:
        """From the last running value to the true one, which may be 0 or an infinity."""
        return self._ratio(self.at(self.statistic.final.value), self.value)

    def require_bounded(self, setting: Setting, term: Expr, power: int) -> None:
        """Each division by the size of x must have an x to divide."""
        magnitudes = {self.measured, Unary("abs", self.measured)}
        for monomial, _ in polynomial(rewrite(setting.expand(term), _unguarded), magnitudes).terms:
            if not 0 < power <= sum(own for atom, own in monomial if atom in magnitudes):
                raise setting.refusal(
                    term, f"a running norm can only divide `{format_expr(self.measured):.200}` itself"
                )


def _unguarded(node: Expr) -> Expr:
    if isinstance(node, Select) and (is_zero(node.then) or is_zero(node.otherwise)):
        return node.otherwise if is_zero(node.then) else node.then
    return node


def norm_of(setting: Setting, expr: Expr) -> Norm | None:
    """`expr`, which is the same in every term, as a norm."""
    statistic = setting.statistic_in(expr)
    if statistic is None or statistic.reducer == "min" or setting.norms_wait:
        return None
    value, measured = setting.expand(expr), _measured(statistic.term)
    direction = _direction(value, statistic.final.value)
    return Norm(value, statistic, measured, direction) if measured is not None and direction else None
