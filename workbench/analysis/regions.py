"""Which elements a set of accesses can touch while some loops stand still.

A region is an over-approximation: it bounds what is touched, and never shows that anything is.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import gcd

from workbench.analysis.accesses import Access
from workbench.integers import ceil_div
from workbench.ir.index import ZERO, Digit, Index, Var, constant
from workbench.ir.simplify import Facts, divide, exact_split, interval, modulo, simplify

Sample = tuple[Index, Facts]
"""A simplified index, and what is known wherever it is used."""


@dataclass(frozen=True, slots=True)
class Span:
    """The `extent` values from `base` upwards. `base` depends only on the loops that stand still."""

    base: Index
    extent: int


def span(index: Index, fixed: frozenset[Var], facts: Facts = ()) -> Span:
    """The values that `index` can take while the loops `fixed` stand still.

        8 * i + j + r,  j < 8,  r < 3,  i fixed   ->   10 values from 8 * i

    Each term is still, or moving, or a digit of both kinds of loop. A sum lies within the sum of its terms' spans.
    """
    still = tuple(term for term in index.terms if term[0].vars <= fixed)
    moving = tuple(term for term in index.terms if term[0].vars.isdisjoint(fixed))
    low, high = interval(Index(moving), facts)
    base = Index(still, index.const + low)
    extent = max(high - low, 0) + 1
    for atom, coefficient in index.terms:
        if isinstance(atom, Digit) and not atom.vars <= fixed and not atom.vars.isdisjoint(fixed):
            part = _digit_span(atom, fixed, facts)
            lowest_at = part.base if coefficient > 0 else part.base + (part.extent - 1)
            base += lowest_at * coefficient
            extent += abs(coefficient) * (part.extent - 1)
    return Span(base, extent)


def _greatest_remainder(index: Index, divisor: int) -> int:
    """An upper bound on `index % divisor`."""
    # `step` divides the divisor and every term, so the remainder is congruent to the constant modulo `step`.
    step = gcd(divisor, *(coefficient for _, coefficient in index.terms))
    by_congruence = divisor - step + index.const % step
    _, by_interval = interval(modulo(index, divisor))
    return min(by_congruence, by_interval)


def _digit_span(digit: Digit, fixed: frozenset[Var], facts: Facts) -> Span:
    whole = span(digit.of, fixed, facts)
    base = divide(whole.base, digit.step)
    # (b + n - 1) // step - b // step == (b % step + n - 1) // step
    extent = (_greatest_remainder(whole.base, digit.step) + whole.extent - 1) // digit.step + 1
    if digit.count is None:
        return Span(base, extent)
    # The remainders are consecutive only if the quotients cannot wrap round. Otherwise any remainder may occur.
    if _greatest_remainder(base, digit.count) + extent <= digit.count:
        return Span(modulo(base, digit.count), extent)
    return Span(ZERO, digit.count)


def hull(samples: Sequence[Sample], fixed: frozenset[Var]) -> Span:
    """One span that holds every sample: the shorter of a moving window and a constant range."""
    spans = [span(index, fixed, facts) for index, facts in samples]
    origin = spans[0].base
    # Each sample's base stays within constant offsets of the first one's, so one window from there holds them all.
    offsets = [interval(simplify(own.base - origin)) for own in spans]
    first = min(low for low, _ in offsets)
    stop = max(high + own.extent for (_, high), own in zip(offsets, spans, strict=True))
    window = stop - first

    ends = [interval(index, facts) for index, facts in samples]
    least = min(low for low, _ in ends)
    most = max(high for _, high in ends)
    if most - least + 1 <= window:
        return Span(constant(least), max(most - least + 1, 1))
    return Span(simplify(origin + first), window)


def clip(region: Span, size: int) -> Span:
    """A span that holds the part of `region` inside `range(size)`; a moving one may still need a guard."""
    if not region.base.terms:
        start = min(max(region.base.const, 0), size - 1)
        stop = min(region.base.const + region.extent, size)
        return Span(constant(start), max(stop - start, 1))
    return Span(ZERO, size) if region.extent >= size else region


def samples_of(accesses: Sequence[Access], dimension: int) -> list[Sample]:
    return [(access.simple_indices[dimension], access.facts) for access in accesses]


def box(accesses: Sequence[Access], fixed: frozenset[Var]) -> list[Span]:
    """A span for each dimension of the buffer."""
    shape = accesses[0].buffer.shape
    return [clip(hull(samples_of(accesses, dimension), fixed), size) for dimension, size in enumerate(shape)]


@dataclass(frozen=True, slots=True)
class Level:
    """One digit of a footprint: `count` values, `stride` apart, and the digit that each sample has."""

    stride: int
    count: int
    digits: tuple[Index, ...]


def footprint(samples: Sequence[Sample], fixed: frozenset[Var]) -> tuple[Index, list[Level]]:
    """The hull with its regular gaps left out: each sample is `base + sum(level.stride * digit)`.

    32 * v + j,  v < 2,  j < 4   ->   2 values 32 apart and 4 values 1 apart, where the hull has 36
    """
    whole = hull(samples, fixed)
    offsets = [(simplify(index - whole.base, facts), facts) for index, facts in samples]
    return whole.base, _levels(offsets, whole.extent)


def _levels(offsets: list[Sample], extent: int, stride: int = 1) -> list[Level]:
    """The levels of `offsets`, which lie in `range(extent)`, largest stride first."""
    coefficients: set[int] = set()
    for offset, _ in offsets:
        coefficients.update(abs(coefficient) for _, coefficient in offset.terms)
    for period in sorted(coefficients - {1}, reverse=True):
        split = _split_all(offsets, period)
        if split is None:
            continue
        # Every offset is exactly `period * quotient + remainder`. No remainder reaches `width`, so the rest is a gap.
        quotients, remainders = split
        width = max(interval(remainder, facts)[1] for remainder, facts in remainders) + 1
        if 0 < width < period:
            above = _levels(quotients, ceil_div(extent, period), stride * period)
            return above + _levels(remainders, width, stride)
    if extent <= 1:
        return []
    return [Level(stride, extent, tuple(offset for offset, _ in offsets))]


def _split_all(samples: list[Sample], divisor: int) -> tuple[list[Sample], list[Sample]] | None:
    """The quotients and the remainders, if all of them are linear."""
    quotients, remainders = [], []
    for index, facts in samples:
        split = exact_split(index, divisor, facts)
        if split is None:
            return None
        quotient, remainder = split
        quotients.append((quotient, facts))
        remainders.append((remainder, facts))
    return quotients, remainders
