"""Corrections that multiply: a sum of `exp(x - m)` under a running maximum m of x, or of `x / m` under a norm m of x.

    exp(x - new) == exp(x - old) * exp(old - new)          x / new == x / old * (old / new)

The algebra would allow any m. But only one made of x itself keeps a running term from overflowing where the final
one does not, so that is proved too.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from fractions import Fraction
from math import inf, isfinite, nan

from workbench.analysis.online.algebra import Polynomial, as_type, is_zero, polynomial
from workbench.analysis.online.masks import follows_from, unmasked
from workbench.analysis.online.norms import Norm, norm_of
from workbench.analysis.online.setting import Setting, Statistic, Sums
from workbench.ir.dtypes import FLOATS
from workbench.ir.expr import (
    Binary,
    Branches,
    Cast,
    Const,
    Expr,
    Select,
    Unary,
    identity_of,
    map_operands,
    operands,
    walk,
)
from workbench.ir.printer import format_expr


def is_exponential(expr: Expr) -> bool:
    """`exp(e)`, or `b ** e` for a number b above 1. The exponent is its last operand."""
    match expr:
        case Binary("**", Const(base), _):
            return expr.dtype in FLOATS and 1 < base < inf
    return isinstance(expr, Unary) and expr.operator == "exp"


def with_exponent(exponential: Expr, exponent: Expr) -> Expr:
    return replace(exponential, right=exponent) if isinstance(exponential, Binary) else Unary("exp", exponent)


def _beyond(statistic: Statistic, first: Expr, second: Expr) -> Expr:
    """Whether `second` is further than `first` in the direction in which the statistic moves."""
    return Binary("<", first, second) if statistic.reducer == "max" else Binary("<", second, first)


def is_clamp(setting: Setting, expr: Expr, statistic: Statistic) -> bool:
    """Whether it is the statistic or a limit that is known beforehand, such as the score of an attention sink."""
    match expr:
        case Binary(statistic.reducer, left, right) if statistic.final.value in (left, right):
            limit = right if left == statistic.final.value else left
            return not setting.is_late(limit) and not setting.varies(limit)
    return _is_finite_clamp(expr, statistic)


def _is_finite_clamp(expr: Expr, statistic: Statistic) -> bool:
    """Whether it is the statistic, with a finite number in place of the value that it starts from."""
    final = statistic.final.value
    neutral = identity_of(statistic.reducer, final.dtype)
    match expr:
        case Binary(statistic.reducer, value, Const(limit)) | Binary(statistic.reducer, Const(limit), value):
            return value == final and isfinite(limit)
        case Select(Binary("==", left, right), Const(number), value):
            return value == final and {left, right} == {final, neutral} and isfinite(number)
        case Select(Binary("!=", left, right), value, Const(number)):
            return value == final and {left, right} == {final, neutral} and isfinite(number)
    return False


@dataclass(frozen=True, slots=True)
class Weight:
    """An exponential whose exponent is `rate` times the term of `statistic` less `reference`.

    That is the statistic itself, or the user's own clamp of it. `rate` is None if it comes from data. `uses` are the
    ways by which a term reaches the reference.
    """

    exponential: Expr
    statistic: Statistic
    reference: Expr
    rate: Fraction | None
    uses: tuple[Branches, ...]

    @property
    def is_at_most_one(self) -> bool:
        return self.rate is not None and (self.rate > 0) == (self.statistic.reducer == "max")

    def running(self) -> Expr:
        """While all of x is -inf, any finite reference gives the terms that a later, finite maximum will."""
        value = self.statistic.during.value
        if not _is_finite_clamp(self.reference, self.statistic):
            neutral = identity_of(self.statistic.reducer, value.dtype)
            value = Select(Binary("==", value, neutral), Const(0.0, value.dtype), value)
        return self.statistic.read_as(self.exponential, value)

    def correction(self, setting: Setting) -> Expr:
        start, end = self.statistic.start.value, self.statistic.end.value
        has_begun = _beyond(self.statistic, identity_of(self.statistic.reducer, start.dtype), start)
        old, new = (self.statistic.read_as(self.reference, value) for value in (start, end))
        moves = Binary("and", has_begun, _beyond(self.statistic, old, new))
        change = self._change(setting, operands(self.exponential)[-1], start, end)
        return Select(moves, with_exponent(self.exponential, change), Const(1.0, change.dtype))

    def _change(self, setting: Setting, expr: Expr, start: Expr, end: Expr) -> Expr:
        """`expr` at `end` less `expr` at `start`. It subtracts where the exponent does, and so rounds alike."""
        if not setting.varies(expr):
            return Binary("-", self.statistic.read_as(expr, end), self.statistic.read_as(expr, start))
        match expr:
            case Binary("+" | "-" as operator, left, right) if setting.is_late(left) and setting.is_late(right):
                return Binary(
                    operator, self._change(setting, left, start, end), self._change(setting, right, start, end)
                )
            case Binary("-", _, right) | Unary("-", right) if setting.is_late(right):
                return self._change(setting, right, end, start)
            case Binary("+" | "-") | Select():
                (late,) = filter(setting.is_late, operands(expr))
                return self._change(setting, late, start, end)
        return map_operands(
            expr, lambda part: self._change(setting, part, start, end) if setting.is_late(part) else part
        )

    def is_defined(self) -> Expr:
        """False in a row whose weights are all NaN: its maximum is NaN, or -inf, which is then taken from -inf."""
        return _beyond(self.statistic, identity_of(self.statistic.reducer, self.reference.dtype), self.reference)


def weight_of(setting: Setting, node: Expr, branches: Branches) -> Weight:
    """The exponential `node` as a weight, or a refusal."""
    exponent = operands(node)[-1]
    references = list(setting.references(exponent, branches))
    written_out = {reference: setting.expand(reference) for reference, _ in references}
    exponent = _replaced(exponent, written_out)
    statistic = setting.statistic_in(exponent)
    if statistic is None or statistic.reducer == "sum":
        raise setting.refusal(node, "an exponential is kept from overflowing only by a running maximum or minimum")
    final = statistic.final.value
    clamps = [part for part in walk(exponent) if is_clamp(setting, part, statistic)]
    reference = clamps[0] if clamps else final

    own, own_masks = unmasked(setting.expand(exponent))
    term, term_masks = unmasked(statistic.term)
    whole = polynomial(own)
    rate = -whole.coefficient(reference)
    is_plain_rate = not any(setting.varies(atom) or setting.is_late(atom) for atom in rate.atoms)
    if not rate.terms or not is_plain_rate or whole != rate * (polynomial(term) - Polynomial.atom(reference)):
        raise setting.refusal(
            node,
            f"its exponent is no multiple of `{format_expr(statistic.term):.200}` less the {statistic.reducer} of that",
        )
    given = own_masks + tuple((setting.expand(condition), truth) for condition, truth in branches)
    if not follows_from(term_masks, given):
        raise setting.refusal(node, f"it takes in values that are masked out of the {statistic.reducer}")
    uses = tuple(way for _, way in references)
    return Weight(with_exponent(node, exponent), statistic, reference, rate.constant, uses)


def _replaced(expr: Expr, parts: dict[Expr, Expr]) -> Expr:
    return parts[expr] if expr in parts else map_operands(expr, lambda operand: _replaced(operand, parts))


_Powers = dict[Expr | Norm, int]
"""How often each correction applies: that of a weight, or of a norm."""


class _Rescaling:
    """Walks a term, and notes the weights and norms that it meets."""

    def __init__(self, setting: Setting) -> None:
        self.setting = setting
        self.weights: dict[Expr, Weight] = {}  # by their running form
        self.uses: dict[Expr | Norm, list[Branches]] = {}  # by the test that a weight is defined, or by norm

    def visit(self, expr: Expr, branches: Branches) -> tuple[Expr, _Powers]:
        """`expr` with running values, and the corrections that keep it up to date."""
        setting = self.setting
        if not setting.is_late(expr):
            return expr, {}
        if not setting.varies(expr):
            expr = setting.expand(expr)
            if norm := norm_of(setting, expr):
                self.uses.setdefault(norm, []).append(branches)
                return norm.at(norm.statistic.during.value), {norm: -norm.direction}
        elif is_exponential(expr):
            weight = weight_of(setting, expr, branches)
            self.weights[weight.running()] = weight
            self.uses.setdefault(weight.is_defined(), []).extend(weight.uses)
            return weight.running(), {weight.correction(setting): 1}
        match expr:
            case Cast(value) | Unary("-" | "abs", value) if expr.dtype in FLOATS and value.dtype in FLOATS:
                inner, powers = self.visit(value, branches)
                return map_operands(expr, lambda _: inner), powers
            case Binary("*" | "/" | "+" | "-" as operator, left, right):
                (left, first), (right, second) = self.visit(left, branches), self.visit(right, branches)
                if operator in "+-":
                    return Binary(operator, left, right), self._common(expr, (left, first), (right, second))
                total = Counter(first)
                (total.update if operator == "*" else total.subtract)(second)
                return Binary(operator, left, right), {key: power for key, power in total.items() if power}
            case Select(condition, then, otherwise) if not setting.is_late(condition):
                taken = self.visit(then, (*branches, (condition, True)))
                other = self.visit(otherwise, (*branches, (condition, False)))
                return Select(condition, taken[0], other[0]), self._common(expr, taken, other)
        raise setting.refusal(expr, "a factor on its operand is no factor on its result")

    def _common(self, expr: Expr, *parts: tuple[Expr, _Powers]) -> _Powers:
        found = [powers for value, powers in parts if not is_zero(value)]
        if any(powers != found[0] for powers in found):
            raise self.setting.refusal(expr, "its two parts would need different factors")
        return found[0]


def _times(value: Expr, factor: Expr, power: int) -> Expr:
    for _ in range(abs(power)):
        value = Binary("*" if power > 0 else "/", value, as_type(factor, value.dtype))
    return value


def rescaled(sums: Sums, term: Expr) -> Expr:
    """Add the running sum of `term`, and give the finished one."""
    setting = sums.setting
    walker = _Rescaling(setting)
    running, powers = walker.visit(term, ())
    idle = _replaced(running, {node: Const(0.0, node.dtype) for node in walker.weights})
    is_known = all(weight.is_at_most_one for weight in walker.weights.values()) and not setting.is_late(idle)
    main = sums.add("acc", running, idle if is_known else None)
    result: Expr = main.total
    for key, power in powers.items():
        if not isinstance(key, Norm):
            main.carried = _times(main.carried, key, power)
            continue
        key.require_bounded(setting, term, power)
        main.carried = _times(main.carried, key.correction(), power)
        finished = _times(result, key.last_correction(), power)
        result = sums.where_used(walker.uses[key], finished, result)
    for test, uses in walker.uses.items():
        if not isinstance(test, Norm):
            one = Const(1.0, sums.dtype)
            result = Binary("*", result, sums.where_used(uses, Select(test, one, Const(nan, sums.dtype)), one))
    return result
