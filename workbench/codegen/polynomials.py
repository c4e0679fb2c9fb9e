"""Near-minimax polynomials from Taylor series, in exact fractions, so that every machine prints the same ones."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from functools import cache
from math import factorial, pi, sqrt
from typing import Any

Polynomial = Sequence[Fraction]
"""Its coefficients, the constant one first."""

_TERMS = 28  # of each series, which is more than float64 can tell apart on the ranges in use
_SAMPLES = 32
_LEAST_WEIGHT = Fraction(1, 2**13)


def exp_series() -> Polynomial:
    """P in exp(r) = 1 + r + r² P(r)."""
    return [Fraction(1, factorial(n + 2)) for n in range(_TERMS)]


def log_series() -> Polynomial:
    """P in log((1 + s) / (1 - s)) = 2 s + s³ P(s²)."""
    return [Fraction(2, 2 * n + 3) for n in range(_TERMS)]


def tanh_series() -> Polynomial:
    """P in tanh(x) = x + x³ P(x²). Each coefficient follows from the earlier ones, as tanh' = 1 - tanh²."""
    odd = [Fraction(1)]
    for n in range(1, _TERMS + 1):
        square = sum((odd[k] * odd[n - 1 - k] for k in range(n)), Fraction(0))
        odd.append(-square / (2 * n + 1))
    return odd[1:]


def sin_series() -> Polynomial:
    """P in sin(x) = x P(x²)."""
    return [Fraction((-1) ** n, factorial(2 * n + 1)) for n in range(_TERMS)]


@cache
def erf_series() -> Polynomial:
    """P in erf(x) = x P(x²)."""
    return [Fraction(2 / sqrt(pi)) * Fraction((-1) ** n, factorial(n) * (2 * n + 1)) for n in range(3 * _TERMS)]


def erfc_fourth_root(low: float, high: float, degree: int) -> Polynomial:
    """P in 1 - erf(low + t) = P(t)⁴, by least squares. The root is smoother, and its errors fade in the tail."""
    rows = []
    for step in range(_SAMPLES + 1):
        t = Fraction(high - low) * Fraction(step, _SAMPLES) ** 2  # close together where errors count most
        root = Fraction(sqrt(sqrt(float(1 - _erf(Fraction(low) + t)))))
        weight = Fraction(float(root**3)) + _LEAST_WEIGHT
        rows.append([weight * entry for entry in (*(t**n for n in range(degree + 1)), root)])
    system = [[sum(row[i] * row[j] for row in rows) for j in range(degree + 2)] for i in range(degree + 1)]
    return _solved(system)


def _erf(x: Fraction) -> Fraction:
    total = Fraction(0)
    for coefficient in reversed(erf_series()):
        total = total * x * x + coefficient
    return x * total


def _solved(system: list[list[Any]]) -> Polynomial:
    """The solution of a positive definite system, each of whose rows ends with its right side."""
    for at in range(len(system)):
        pivot = [entry / system[at][at] for entry in system[at]]
        system = [[own - row[at] * other for own, other in zip(row, pivot, strict=True)] for row in system]
        system[at] = pivot
    return [row[-1] for row in system]


def economized(series: Polynomial, low: float, high: float, degree: int) -> Polynomial:
    """A polynomial of that degree that is close to `series` between `low` and `high`.

    The top term is cancelled again and again by a Chebyshev polynomial, the smallest there is on that range.
    """
    chebyshev = _monic_chebyshev(Fraction(str(low)), Fraction(str(high)), len(series))
    rest = list(series)
    while len(rest) > degree + 1:
        top = rest[-1]
        rest = [own - top * cancelling for own, cancelling in zip(rest, chebyshev[len(rest) - 1], strict=True)][:-1]
    return rest


def _monic_chebyshev(low: Fraction, high: Fraction, count: int) -> list[Polynomial]:
    middle, half_width = (low + high) / 2, (high - low) / 2
    zero = Fraction(0)
    found: list[Polynomial] = [[Fraction(1)], [-middle, Fraction(1)]]
    while len(found) < count:
        weight = half_width**2 / (2 if len(found) == 2 else 4)
        terms = zip([zero, *found[-1]], [*found[-1], zero], [*found[-2], zero, zero], strict=True)
        found.append([times_x - middle * last - weight * before for times_x, last, before in terms])
    return found
