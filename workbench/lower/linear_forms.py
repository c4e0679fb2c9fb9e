"""Finds sums that several linear forms have in common, so that each is computed once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from itertools import combinations

import numpy as np

from workbench.ir.memo import memoized

LinearForm = tuple[tuple[int, float], ...]
"""Terms, as the number of a value and its coefficient."""

_MOST_PAIRS = 4000


def _cost(form: dict[int, float]) -> int:
    """One operation for each term, except that a term with the coefficient 1 can start the sum for free."""
    return len(form) - 1 if 1 in form.values() else len(form)


def _pairs(form: dict[int, float], largest: float) -> Iterator[tuple[int, int, float]]:
    """Each `x + ratio * y` of which the form holds an exact multiple."""
    for one, other in combinations(sorted(form), 2):
        for x, y in ((one, other), (other, one)):
            ratio = form[y] / form[x]
            # A ratio that float16 holds exactly is exact in the wider types too.
            is_exact = abs(ratio) <= largest and float(np.float16(ratio)) == ratio
            if is_exact and form[x] * ratio == form[y]:
                yield x, y, ratio


def _with_sum(form: dict[int, float], pair: tuple[int, int, float], name: int) -> dict[int, float]:
    """The form with the value `name` in place of `x + ratio * y`, if it holds a multiple of that."""
    x, y, ratio = pair
    if x not in form or form.get(y) != form[x] * ratio:
        return form
    rewritten = {}
    for value, coefficient in form.items():
        if value != y:
            rewritten[name if value == x else value] = coefficient
    return rewritten


def _saving(forms: list[dict[int, float]], pair: tuple[int, int, float], name: int) -> int:
    return sum(_cost(form) - _cost(_with_sum(form, pair, name)) for form in forms)


@memoized(256)
def share_sums(
    forms: tuple[LinearForm, ...], values: int, largest_ratio: float
) -> tuple[tuple[LinearForm, ...], tuple[LinearForm, ...]]:
    """New values, numbered from `values` on, and the forms rewritten with them, for fewer operations in all.

    A new value is `x + ratio * y`, and can be `ratio` times larger than any term that it stands for.
    """
    current = [dict(form) for form in forms]
    shared: list[LinearForm] = []
    while sum(len(form) ** 2 for form in current) <= _MOST_PAIRS:
        name = values + len(shared)
        counts = Counter(pair for form in current for pair in _pairs(form, largest_ratio))
        repeated = [pair for pair, count in counts.items() if count > 1]
        savings = {pair: _saving(current, pair, name) for pair in repeated}
        best = max(savings, key=savings.__getitem__, default=None)
        if best is None or savings[best] <= 1:  # the new value itself costs one operation
            break
        x, y, ratio = best
        shared.append(((x, 1.0), (y, ratio)))
        current = [_with_sum(form, best, name) for form in current]
    return tuple(shared), tuple(tuple(form.items()) for form in current)
