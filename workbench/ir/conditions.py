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
    """An index that is 0 where `index` is, and positive elsewhere: for `|e| < m`, `e % m == 0` only if `e == 0`."""
    low, high = interval(index)
    return index.digit(1, max(abs(low), abs(high)) + 1)


def unequal(index: Index) -> Bound:
    """`index != 0`."""
    return Bound(_remainder(index), 1, None)


def either(cases: Sequence[Facts]) -> Facts:
    """Holds where at least one of the conjunctions does."""
    possible = [case for case in map(simplify_bounds, cases) if NEVER not in case]
    if not possible:
        return (NEVER,)
    if () in possible:  # one of them always holds
        return ()
    if len(possible) == 1:
        return possible[0]
    holding = Index.combine((_one_where(case), 1) for case in possible)
    return (Bound(holding, 1, None),)


def _one_where(facts: Facts) -> Index:
    """An index that is 1 where all of `facts` hold, and otherwise 0."""
    margins = []  # each is at least 0 where its condition holds
    for bound in facts:
        if bound.is_equality:
            margins.append(_remainder(bound.margins()[0]) * -1)
        else:
            margins += bound.margins()
    if len(margins) == 1:
        return _one_if_not_negative(margins[0])
    holding = Index.combine((_one_if_not_negative(margin), 1) for margin in margins)
    return _one_if_not_negative(holding - len(margins))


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
    """`margin >= 0` as `==` or `!=`, if it is `-(e % m) >= 0` or `e % m - 1 >= 0` and `e` meets one multiple of `m`."""
    if len(margin.terms) != 1:
        return None
    ((digit, sign),) = margin.terms
    if not isinstance(digit, Digit) or digit.step != 1 or digit.count is None:
        return None
    if (sign, margin.const) not in ((1, -1), (-1, 0)):
        return None
    low, high = interval(digit.of, facts)
    multiple = high // digit.count * digit.count
    if multiple - digit.count >= low:
        return None
    value = multiple - digit.of.const
    equal = Bound(Index(digit.of.terms), value, value + 1)
    return Unary("not", equal) if sign > 0 else equal


def _count(margin: Index, facts: Facts) -> Expr | None:
    """`margin >= 0` as `or` or `and`, if it counts quotients of two values each, and needs one or all of them."""
    needed = -margin.const
    tests = []
    for atom, sign in margin.terms:
        low, high = interval(atom.index, facts)
        if not isinstance(atom, Digit) or atom.count or abs(sign) != 1 or high != low + 1:
            return None
        threshold = high * atom.step
        if sign > 0:
            test = Bound(atom.of, threshold, None)
            needed -= low
        else:
            test = Bound(atom.of, None, threshold)
            needed += high
        tests.append(spelled_out(test, facts))
    if needed not in (1, len(tests)):
        return None
    operator = "or" if needed == 1 else "and"
    return reduce(partial(Binary, operator), tests)
