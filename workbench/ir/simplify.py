"""Interval bounds and mixed-radix simplification of indices, under known conditions.

`//` and `%` round down and every divisor is positive, so each identity here holds for negative values too.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from math import gcd

from workbench.integers import ceil_div
from workbench.ir.index import ZERO, Atom, Bound, Digit, Index, Var, constant
from workbench.ir.memo import memoized

Facts = tuple[Bound, ...]
"""Conditions that all hold. If they contradict each other, there is no point at which an answer could be wrong."""
NEVER = Bound(ZERO, 1, None)
_CACHE = 1 << 14


def multiple_within(index: Index, part: Index) -> int:
    """The k for which `index` holds every term of `k * part`, or 0."""
    if not part.terms or len(part.terms) > len(index.terms):
        return 0
    coefficients = dict(index.terms)
    first, unit = part.terms[0]
    factor = coefficients.get(first, 0) // unit
    return factor if all(coefficients.get(atom) == factor * own for atom, own in part.terms) else 0


@memoized(_CACHE)
def interval(index: Index, facts: Facts = ()) -> tuple[int, int]:
    """The least and greatest value, both included, wherever `facts` hold. It may be wider than the truth."""
    low = high = index.const
    for atom, coefficient in index.terms:
        least, most = _atom_interval(atom, facts)
        if coefficient < 0:
            least, most = most, least
        low += coefficient * least
        high += coefficient * most
    # Where index == factor * fact.index + rest, the intervals of those two give another that holds every value.
    # So the value lies in the intersection.
    for position, fact in enumerate(facts):
        factor = multiple_within(index, fact.index)
        if not factor:
            continue
        later = facts[position + 1 :]
        # Only smaller facts narrow this one, which keeps the recursion short.
        smaller = tuple(other for other in facts if other.index.size < fact.index.size)
        least, most = interval(fact.index, smaller)
        if fact.low is not None:
            least = max(least, fact.low)
        if fact.high is not None:
            most = min(most, fact.high - 1)
        if factor < 0:
            least, most = most, least
        rest_low, rest_high = interval(index - fact.index * factor, later + smaller)
        low = max(low, rest_low + factor * least)
        high = min(high, rest_high + factor * most)
    return low, high


def quotient_interval(index: Index, divisor: int, facts: Facts) -> tuple[int, int]:
    """The `interval` of `index // divisor`. Division keeps order, so the ends give the ends."""
    low, high = interval(index, facts)
    return low // divisor, high // divisor


def _atom_interval(atom: Atom, facts: Facts) -> tuple[int, int]:
    if isinstance(atom, Var):
        return 0, atom.extent - 1
    low, high = quotient_interval(atom.of, atom.step, facts)
    if atom.count is None:
        return low, high
    if low // atom.count == high // atom.count:  # it cannot wrap round, so the remainder keeps order too
        return low % atom.count, high % atom.count
    return 0, atom.count - 1


def split_multiples(index: Index, factor: int) -> tuple[Index, Index]:
    """`(q, r)` with `index == factor * q + r`, where `q` takes every term that `factor` divides."""
    whole = tuple((atom, coefficient // factor) for atom, coefficient in index.terms if coefficient % factor == 0)
    rest = tuple(term for term in index.terms if term[1] % factor)
    return Index(whole, index.const // factor), Index(rest, index.const % factor)


def exact_split(index: Index, factor: int, facts: Facts) -> tuple[Index, Index] | None:
    """The true quotient and remainder, if both are linear."""
    whole, rest = split_multiples(index, factor)
    low, high = quotient_interval(rest, factor, facts)
    if low != high:
        return None
    # (f * q + r) // f == q + r // f, and here r // f is the constant `low`.
    return whole + low, rest - low * factor


def _shared_factors(index: Index, number: int) -> Iterator[int]:
    """Divisors of `number` that the largest coefficients have in common, greatest first."""
    for magnitude in sorted((abs(coefficient) for _, coefficient in index.terms), reverse=True):
        number = gcd(number, magnitude)
        if number == 1:
            return
        yield number


def _lone_digit(index: Index) -> Digit | None:
    """The digit, if the index is nothing but one."""
    if len(index.terms) != 1 or index.const:
        return None
    atom, coefficient = index.terms[0]
    return atom if coefficient == 1 and isinstance(atom, Digit) else None


def divide(index: Index, step: int, facts: Facts = ()) -> Index:
    """`index // step`, for an index that is already simplified."""
    # (s * q + r) // s == q,  for 0 <= r < s
    if exact := exact_split(index, step, facts):
        return exact[0]
    # e // s == k,  for k * s <= e < (k + 1) * s
    low, high = quotient_interval(index, step, facts)
    if low == high:
        return constant(low)
    # (s * q + e) // s == q + e // s
    whole, rest = split_multiples(index, step)
    # (f * q + r) // (f * b) == q // b,  for 0 <= r < f
    for factor in _shared_factors(rest, step):
        if exact := exact_split(rest, factor, facts):
            return whole + divide(exact[0], step // factor, facts)
    inner = _lone_digit(rest)
    # e // a // b == e // (a * b)
    if inner and inner.count is None:
        return whole + divide(inner.of, inner.step * step, facts)
    # (e // a % (b * c)) // b == e // (a * b) % c
    if inner and inner.count and inner.count % step == 0:
        quotient = divide(inner.of, inner.step * step, facts)
        return whole + modulo(quotient, inner.count // step, facts)
    return whole + rest.digit(step)


def modulo(index: Index, count: int, facts: Facts = ()) -> Index:
    """`index % count`, for an index that is already simplified."""
    # (c * q + r) % c == r,  for 0 <= r < c
    if exact := exact_split(index, count, facts):
        return exact[1]
    # e % c == e - k * c,  for k * c <= e < (k + 1) * c
    low, high = quotient_interval(index, count, facts)
    if low == high:
        return index - low * count
    # (c * q + e) % c == e % c
    _, rest = split_multiples(index, count)
    # (f * q + r) % (f * b) == f * (q % b) + r,  for 0 <= r < f
    for factor in _shared_factors(rest, count):
        if exact := exact_split(rest, factor, facts):
            quotient, remainder = exact
            return modulo(quotient, count // factor, facts) * factor + remainder
    # (e // a % (b * c)) % b == e // a % b
    inner = _lone_digit(rest)
    if inner and (inner.count is None or inner.count % count == 0):
        return modulo(inner.of, count, facts) if inner.step == 1 else inner.of.digit(inner.step, count)
    return rest.digit(1, count)


def _starts_at(digit: Digit, number: Index, step: int) -> bool:
    """Whether the digit is taken from `number // step`. One of the two may have had part of its division done."""
    if digit.step == step:
        return digit.of == number
    if digit.step % step == 0:
        return divide(digit.of, digit.step // step) == number
    return step % digit.step == 0 and divide(number, step // digit.step) == digit.of


def _join_digits(index: Index) -> Index:
    """The index with neighbouring digits of one number joined.

    e // a % b + b * (e // (a * b) % c) == e // a % (b * c)
    e // a % b + b * (e // (a * b))     == e // a
    """
    digits = [(atom, coefficient) for atom, coefficient in index.terms if isinstance(atom, Digit)]
    for low, unit in digits:
        if not low.count:
            continue
        for high, coefficient in digits:
            if high is not low and coefficient == unit * low.count and _starts_at(high, low.of, low.step * low.count):
                count = high.count * low.count if high.count else None
                joined = low.of.digit(low.step, count)
                return _join_digits(index + (joined - low.index - high.index * low.count) * unit)
    return index


@memoized(_CACHE)
def simplify(index: Index, facts: Facts = ()) -> Index:
    """An index with the same value wherever `facts` hold, with as few digits as can be shown."""
    index = _join_digits(index)
    parts = []
    for atom, coefficient in index.terms:
        if isinstance(atom, Var):
            part = atom.index if atom.extent > 1 else ZERO
        else:
            part = divide(simplify(atom.of, facts), atom.step, facts)
            if atom.count:
                part = modulo(part, atom.count, facts)
        parts.append((part, coefficient))
    result = Index.combine(parts, index.const)
    joined = _join_digits(result)
    return result if joined == result else simplify(joined, facts)


@memoized(_CACHE)
def simplify_bound(bound: Bound, facts: Facts = ()) -> Bound | None:
    """The same condition with its proved sides dropped: None if it always holds, `NEVER` if it cannot."""
    index = simplify(bound.index, facts)
    least, most = interval(index, facts)
    if (bound.low is not None and most < bound.low) or (bound.high is not None and least >= bound.high):
        return NEVER
    low = None if bound.low is None or bound.low <= least else bound.low - index.const
    high = None if bound.high is None or bound.high > most else bound.high - index.const
    if low is None and high is None:
        return None
    simple = Bound(Index(index.terms), low, high)
    if all(coefficient < 0 for _, coefficient in index.terms):
        simple = simple.mirrored()
    reduced = _without_quotient(simple) or _without_low_terms(simple, facts)
    return simplify_bound(reduced, facts) if reduced else simple


def _without_quotient(bound: Bound) -> Bound | None:
    """`low <= e // s < high` is `low * s <= e < high * s`."""
    digit = _lone_digit(bound.index)
    if digit is None or digit.count is not None:
        return None
    low = None if bound.low is None else bound.low * digit.step
    high = None if bound.high is None else bound.high * digit.step
    return Bound(digit.of, low, high)


def _without_low_terms(bound: Bound, facts: Facts) -> Bound | None:
    """`4 * a + b < 4 * n` is `a < n`, for `0 <= b < 4`. This is what frees a guard of its vector lane.

    In general `f * q + r >= end` is `q >= ceil((end - r) / f)`. That limit falls as `r` rises, so if it is the same
    for the least and the greatest `r`, then `r` makes no difference.
    """
    ends = [end for end in (bound.low, bound.high) if end is not None]
    for factor in _shared_factors(bound.index, 0):
        whole, rest = split_multiples(bound.index, factor)
        least, most = interval(rest, facts)
        if all(ceil_div(end - least, factor) == ceil_div(end - most, factor) for end in ends):
            low = None if bound.low is None else ceil_div(bound.low - least, factor)
            high = None if bound.high is None else ceil_div(bound.high - least, factor)
            return Bound(whole, low, high)
    return None


def simplify_bounds(bounds: Iterable[Bound], facts: Facts = ()) -> Facts:
    """An equivalent conjunction, without the conditions that `facts` or the others imply."""
    kept: Facts = ()
    # Each is simplified only under those kept before it, so two conditions never justify dropping each other.
    for bound in sorted(bounds, key=lambda bound: bound.index.size):
        simple = simplify_bound(bound, facts + kept)
        if simple == NEVER:
            return (NEVER,)
        if simple:
            kept += (simple,)
    return kept


def holds(bound: Bound, facts: Facts = ()) -> bool:
    """Whether it can be shown by intervals alone. False means unknown."""
    return simplify_bound(bound, facts) is None
