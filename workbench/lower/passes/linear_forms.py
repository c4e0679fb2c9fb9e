"""Finds sums that several linear forms have in common, so that each is computed once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from itertools import combinations

import numpy as np

Form = tuple[tuple[int, float], ...]
"""Terms, as the number of a value and its coefficient."""

_MOST_PAIRS = 4000


def _cost(form: dict[int, float]) -> int:
    """One operation for each term, except that a term with the coefficient 1 can start the sum for free."""
    return len(form) - (1 in form.values())


def _pairs(form: dict[int, float], largest: float) -> Iterator[tuple[int, int, float]]:
    """Each `x + ratio * y` of which the form holds an exact multiple."""
    for (x, a), (y, b) in combinations(sorted(form.items()), 2):
        for first, unit, second, other in ((x, a, y, b), (y, b, x, a)):
            if float(np.float16(min(abs(ratio := other / unit), largest))) == abs(ratio) and unit * ratio == other:
                yield first, second, ratio


def _with_sum(form: dict[int, float], pair: tuple[int, int, float], name: int) -> dict[int, float]:
    x, y, ratio = pair
    if x not in form or form.get(y) != form[x] * ratio:
        return form
    return {name if value == x else value: coefficient for value, coefficient in form.items() if value != y}


@lru_cache(256)
def share_sums(forms: tuple[Form, ...], values: int, largest_ratio: float) -> tuple[tuple[Form, ...], tuple[Form, ...]]:
    """New values, numbered from `values` on, and the forms rewritten with them, for fewer operations in all.

    A new value is `x + ratio * y`, and can be `ratio` times larger than any term that it stands for.
    """
    current = [dict(form) for form in forms]
    shared: list[Form] = []
    while sum(len(form) ** 2 for form in current) <= _MOST_PAIRS:
        name = values + len(shared)
        counts = Counter(pair for form in current for pair in _pairs(form, largest_ratio))
        repeated = [pair for pair, count in counts.items() if count > 1]
        savings = {pair: sum(_cost(form) - _cost(_with_sum(form, pair, name)) for form in current) for pair in repeated}
        best = max(savings, key=savings.__getitem__, default=None)
        if best is None or savings[best] <= 1:
            break
        shared.append(((best[0], 1.0), (best[1], best[2])))
        current = [_with_sum(form, best, name) for form in current]
    return tuple(shared), tuple(tuple(form.items()) for form in current)
