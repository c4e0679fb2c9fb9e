"""Corrections that add: a sum of a polynomial in differences `x - u`, such as a variance or a cross-entropy.

Each tile is summed about a centre c, the running mean or maximum of x. When a difference grows by d, Taylor's formula
gives the new sum from those of the polynomial's derivatives, which are carried along:

    sum (x - c + d)²  ==  sum (x - c)²  +  d * sum 2 (x - c)  +  d² * sum 1

This is the pairwise update of a variance, and no difference of squares. The last step goes from c to u itself.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial, reduce
from itertools import product
from math import comb, inf, prod

from workbench.analysis.online.algebra import Polynomial, as_type, is_zero, polynomial, without_casts
from workbench.analysis.online.masks import follows_from, unmasked
from workbench.analysis.online.rescaling import is_clamp
from workbench.analysis.online.setting import Reading, Setting, Statistic, Sums
from workbench.ir.dtypes import FLOATS, numpy_dtype
from workbench.ir.expr import Binary, Branches, Cast, Const, Expr, Select, Unary, conjunction, map_operands
from workbench.ir.printer import format_expr

_HIGHEST_DEGREE = 4

_Order = tuple[int, ...]
"""A product of shifts, each given by the position of its centre, in ascending order."""
_Series = dict[_Order, Expr]
"""An expression after its differences have been shifted, as the coefficient of each product of shifts."""


@dataclass(frozen=True, slots=True)
class _Centre:
    """Stands in for `goal` in `x - goal`. The term of `statistic` is `scale` times x."""

    goal: Expr
    statistic: Statistic
    scale: Fraction

    def at(self, reading: Reading) -> Expr:
        """Any finite centre is right, so 0 stands in for the others."""
        dtype = self.goal.dtype
        value = as_type(reading.value, dtype)
        if self.statistic.reducer == "sum":
            value = Binary("/", value, as_type(reading.count, dtype))
        if self.scale != 1:
            value = Binary("/", value, _number(self.scale, dtype))
        return Select(_is_finite(value), value, Const(0.0, dtype))


def _number(value: Fraction | int, dtype: str) -> Const:
    return Const(float(numpy_dtype(dtype).type(float(value))), dtype)


def _multiple(whole: Polynomial, part: Polynomial) -> Fraction | None:
    """The number by which `part` must be multiplied to give `whole`."""
    coefficients = dict(whole.terms)
    for monomial, own in part.terms:
        ratio = coefficients.get(monomial, Fraction(0)) / own
        return ratio if ratio and whole == part * Polynomial.number(ratio) else None
    return None


def _product(left: Expr, right: Expr) -> Expr:
    one = Const(1.0, left.dtype)
    if one in (left, right):
        return right if left == one else left
    return Binary("*", left, right)


class _Shifting:
    """Expands a term, and notes the centres that it needs."""

    def __init__(self, setting: Setting) -> None:
        self.setting = setting
        self.centres: list[_Centre] = []
        self.uses: list[Branches] = []

    def series(self, expr: Expr, branches: Branches) -> _Series:
        setting = self.setting
        if not setting.is_late(expr):
            return {(): expr}
        match expr:
            case _ if not setting.varies(expr):
                raise setting.refusal(expr, "it is neither a factor of the whole term nor taken from a value")
            case Binary("-", value, goal) if self._is_difference(value, goal):
                return self._difference(expr, value, goal, branches)
            case Binary("-", goal, value) if self._is_difference(value, goal):
                return self.series(Unary("-", Binary("-", value, goal)), branches)
            case Cast(value) | Unary("-", value) | Binary("/", value, _) if self._is_linear(expr, value):
                parts = self.series(value, branches)
                return {order: _with_operand(expr, value, part) for order, part in parts.items()}
            case Binary("+" | "-" as operator, left, right):
                return _combined(operator, self.series(left, branches), self.series(right, branches))
            case Binary("*", left, right):
                return self._multiplied(expr, self.series(left, branches), self.series(right, branches))
            case Select(condition, then, otherwise) if not setting.is_late(condition):
                first = self.series(then, (*branches, (condition, True)))
                second = self.series(otherwise, (*branches, (condition, False)))
                zero = Const(0.0, expr.dtype)
                return {key: Select(condition, first.get(key, zero), second.get(key, zero)) for key in first | second}
        raise setting.refusal(expr, "it is neither an exponential nor a polynomial")

    def _is_linear(self, expr: Expr, value: Expr) -> bool:
        divides_by_late = isinstance(expr, Binary) and self.setting.is_late(expr.right)
        return expr.dtype in FLOATS and value.dtype in FLOATS and not divides_by_late

    def _is_difference(self, value: Expr, goal: Expr) -> bool:
        return not self.setting.is_late(value) and not self.setting.varies(goal)

    def _difference(self, expr: Expr, value: Expr, goal: Expr, branches: Branches) -> _Series:
        centre = self._centre(value, goal, branches)
        if centre is None:
            why = f"the loop has no running mean or maximum of `{format_expr(value):.200}` to sum about"
            raise self.setting.refusal(expr, why, "If another reduction gives that, compute it online here first.")
        if centre not in self.centres:
            self.centres.append(centre)
        self.uses.append(branches)
        running = Binary("-", value, centre.at(centre.statistic.during))
        return {(): running, (self.centres.index(centre),): Const(1.0, expr.dtype)}

    def _centre(self, value: Expr, goal: Expr, branches: Branches) -> _Centre | None:
        """The centre has to stay among the values, or the shifts would cancel most of the sum's digits."""
        setting = self.setting
        own, own_masks = unmasked(setting.expand(value))
        given = own_masks + tuple((setting.expand(condition), truth) for condition, truth in branches)
        for statistic in setting.statistics.values():
            term, masks = unmasked(statistic.term)
            scale = _multiple(polynomial(term), polynomial(own))
            if scale is not None and follows_from(masks, given) and self._leads_to(statistic, scale, goal):
                return _Centre(goal, statistic, scale)
        return None

    def _leads_to(self, statistic: Statistic, scale: Fraction, goal: Expr) -> bool:
        """Whether the goal is made from the mean, or measured from the maximum. One far value moves either."""
        goal, final = self.setting.expand(goal), statistic.final.value
        if statistic.reducer == "sum":
            return final in self.setting.late_loads(goal)
        whole = polynomial(goal)
        peaks = [final, *(atom for atom in whole.atoms if is_clamp(self.setting, atom, statistic))]
        return any(whole.coefficient(peak).constant == 1 / scale for peak in peaks)

    def _multiplied(self, expr: Expr, left: _Series, right: _Series) -> _Series:
        result: _Series = {}
        for (first, a), (second, b) in product(left.items(), right.items()):
            if len(first + second) > _HIGHEST_DEGREE:
                raise self.setting.refusal(expr, f"its degree is above {_HIGHEST_DEGREE}")
            result = _combined("+", result, {tuple(sorted(first + second)): _product(a, b)})
        return result


def _with_operand(expr: Expr, old: Expr, new: Expr) -> Expr:
    return map_operands(expr, lambda operand: new if operand is old else operand)


def _combined(operator: str, left: _Series, right: _Series) -> _Series:
    result = dict(left)
    for order, part in right.items():
        if order in left:
            result[order] = Binary(operator, left[order], part)
        else:
            result[order] = part if operator == "+" else Unary("-", part)
    return result


def _by_horner(series: _Series, shifts: Sequence[Expr]) -> Expr:
    """The shifts multiply a sum one by one, so that 0 stays 0, and only the highest power can overflow."""
    parts = [series[()]] if () in series else []
    for centre in dict.fromkeys(order[0] for order in series if order):
        inner = _by_horner({order[1:]: part for order, part in series.items() if order[:1] == (centre,)}, shifts)
        parts.append(Binary("*", inner, as_type(shifts[centre], inner.dtype)))
    return reduce(partial(Binary, "+"), parts)


def _moved(order: _Order, totals: _Series, shifts: Sequence[Expr]) -> Expr:
    """The coefficient of `order` after the shifts."""
    series: _Series = {}
    for higher, total in totals.items():
        if ways := prod(comb(higher.count(centre), order.count(centre)) for centre in set(order)):
            extra = tuple((Counter(higher) - Counter(order)).elements())
            series[extra] = _product(_number(ways, total.dtype), total)
    if len(series) == 1:
        return totals[order]
    # A sum that has overflowed stays as it is. Its correction could be the opposite infinity.
    stays = [Unary("not", _is_finite(totals[order])), *map(_is_finite, shifts)]
    return Select(conjunction(tuple(stays)), totals[order], _by_horner(series, shifts))


def _is_finite(value: Expr) -> Expr:
    return Binary("<", Unary("abs", value), Const(inf, value.dtype))


def _require_digits(setting: Setting, term: Expr, series: _Series, centres: Sequence[_Centre]) -> None:
    """Under a mask or weights, the mean of all x may be far from those that count, and their powers then cancel."""
    highest = [order for order in series if not any(Counter(order) < Counter(other) for other in series)]
    about_means = [order for order in highest if any(centres[at].statistic.reducer == "sum" for at in order)]
    degree = max((len(order) for order in about_means if setting.varies(series[order])), default=0)
    if degree > (2 if setting.is_widened else 1):
        raise setting.refusal(
            term, "its terms are masked or weighted, so about the mean of them all it could lose most of its digits"
        )


def _is_never_negative(expr: Expr) -> bool:
    match without_casts(expr):
        case Const(value):
            return value >= 0
        case Binary("*", left, right) if left == right:
            return True
        case Binary("*" | "/" | "+", left, right) | Select(_, left, right):
            return _is_never_negative(left) and _is_never_negative(right)
    return False


def shifted(sums: Sums, term: Expr) -> Expr:
    """Add the running sums of `term` and of its derivatives, and give the finished sum of `term`."""
    walker = _Shifting(sums.setting)
    series = {order: part for order, part in walker.series(term, ()).items() if not is_zero(part)}
    _require_digits(sums.setting, term, series, walker.centres)
    # Each sum is corrected by those of higher order, so it must come before them.
    orders = sorted(series, key=len)
    running = {order: sums.add(f"d{len(order)}" if order else "acc", series[order]) for order in orders}
    totals: _Series = {order: own.total for order, own in running.items()}
    steps, last_steps = [], []
    for centre in walker.centres:
        statistic = centre.statistic
        steps.append(Binary("-", centre.at(statistic.start), centre.at(statistic.end)))
        last_steps.append(Binary("-", centre.at(statistic.final), centre.goal))
    for order, own in running.items():
        own.carried = _moved(order, totals, steps)
    result = _moved((), totals, last_steps)
    if _is_never_negative(term):  # rounding could take a variance of 0 below it, and its root would be NaN
        result = Binary("max", result, Const(0.0, result.dtype))
    return sums.where_used(walker.uses, result, totals[()])
