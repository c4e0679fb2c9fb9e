"""`or` and `!=` as bounds on digits, so that a block's domain is always one conjunction; and the way back, for reading.

Where `-m <= e < m`, the quotient `(e + m) // m` is 1 if `e >= 0` and otherwise 0. A sum of these counts what holds.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce

from workbench.ir.expr import Binary, Expr, Unary
from workbench.ir.index import Bound, Digit, Index
from workbench.ir.simplify import NEVER, Facts, interval, simplify_bounds


def _remainder(index: Index) -> Index:
    """An index that is 0 where `index` is, and positive elsewhere."""
    return index.digit(1, max(map(abs, interval(index))) + 1)


def unequal(index: Index) -> Bound:
    """`index != 0`."""
    return Bound(_remainder(index), 1, None)


def either(cases: Sequence[Facts]) -> Facts:
    """Holds where at least one of the conjunctions does."""
    possible = [simple for case in cases if NEVER not in (simple := simplify_bounds(case))]
    if len(possible) <= 1 or not all(possible):
        return min(possible, key=len, default=(NEVER,))
    return (Bound(Index.combine((_one_where(case), 1) for case in possible), 1, None),)


def _one_where(facts: Facts) -> Index:
    margins = []  # each is at least 0 where its condition holds
    for bound in facts:
        margins += [_remainder(bound.margins()[0]) * -1] if bound.is_equality else bound.margins()
    if len(margins) > 1:
        margins = [Index.combine(((_one_if_not_negative(margin), 1) for margin in margins), -len(margins))]
    return _one_if_not_negative(margins[0])


def _one_if_not_negative(index: Index) -> Index:
    low, high = interval(index)
    reach = max(-low, high + 1)
    return (index + reach).digit(reach)


def spelled_out(bound: Bound, facts: Facts = ()) -> Expr:
    """The same condition where `facts` hold, with `or` and `!=` in place of the digits that stand for them."""
    if (bound.low is None) == (bound.high is None) or not bound.index.depth:
        return bound
    (margin,) = bound.margins()
    return _equality(margin, facts) or _count(margin, facts) or bound


def _equality(margin: Index, facts: Facts) -> Expr | None:
    match margin.terms, margin.const:
        case ([(Digit(step=1, count=int(count)) as digit, 1)], -1) | (
            [(Digit(step=1, count=int(count)) as digit, -1)],
            0,
        ):
            low, high = interval(digit.of, facts)
            if (multiple := high // count * count) - count < low:
                value = multiple - digit.of.const
                equal = Bound(Index(digit.of.terms), value, value + 1)
                return Unary("not", equal) if margin.const else equal
    return None


def _count(margin: Index, facts: Facts) -> Expr | None:
    needed, tests = -margin.const, []
    for atom, sign in margin.terms:
        low, high = interval(atom.index, facts)
        if not isinstance(atom, Digit) or atom.count or abs(sign) != 1 or high != low + 1:
            return None
        threshold = high * atom.step
        tests.append(spelled_out(Bound(atom.of, *((threshold, None) if sign > 0 else (None, threshold))), facts))
        needed -= low if sign > 0 else -high
    if needed not in (1, len(tests)):
        return None
    return reduce(partial(Binary, "or" if needed == 1 else "and"), tests)
