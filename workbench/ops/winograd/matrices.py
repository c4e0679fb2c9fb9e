"""The three matrices of Winograd's minimal filtering, in exact rationals, from interpolation points."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.errors import WorkbenchError

TILES = range(2, 9)
KERNELS = range(3, 8)
Point = int | float | str | Fraction

# Sets that keep the rounding error small, by their number of points.
_FEW = ("0", "-1", "1", "1/2", "-2", "-1/2")
_EIGHT = ("0", "-1", "1", "1/2", "-1/2", "2", "-2", "-1/4")
_DEFAULT_POINTS = {
    **{count: _FEW[:count] for count in range(3, 7)},
    7: _EIGHT[:7],
    8: _EIGHT,
    9: (*_EIGHT, "4"),
    10: (*_EIGHT, "3/4", "-4/3"),
    11: (*_EIGHT, "4", "3/4", "-4/3"),
    12: (*_EIGHT, "4", "3/4", "-4/3", "1/4"),
    13: (*_EIGHT, "4", "1/4", "-3/4", "4/3", "-4"),
}
_LARGEST_INTEGER = 10**6  # for a point's size and its denominator


class Matrix(tuple[tuple[Fraction, ...], ...]):
    """Rows of fractions. It displays as a matrix in a notebook, and NumPy takes it as floats."""

    @property
    def T(self) -> Matrix:
        """The transpose."""
        return Matrix(zip(*self, strict=True))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array([list(row) for row in self], dtype=dtype or "float64")

    def latex(self) -> str:
        def entry(x: Fraction) -> str:
            if x.denominator == 1:
                return str(x)
            sign = "-" if x < 0 else ""
            return rf"{sign}\tfrac{{{abs(x.numerator)}}}{{{x.denominator}}}"

        rows = r" \\ ".join(" & ".join(map(entry, row)) for row in self)
        alignment = "r" * len(self[0])
        return rf"\left[\begin{{array}}{{{alignment}}} {rows} \end{{array}}\right]"

    def _repr_latex_(self) -> str:
        return rf"$\displaystyle {self.latex()}$"

    def __repr__(self) -> str:
        width = max(len(str(entry)) for row in self for entry in row)
        return "\n".join(" ".join(f"{entry!s:>{width}}" for entry in row) for row in self)


@dataclass(frozen=True, repr=False)
class WinogradMatrices:
    """For an input tile d and a kernel g, the output tile is `A.T @ ((G @ g @ G.T) * (B.T @ d @ B)) @ A`."""

    points: tuple[Fraction, ...]
    """The interpolation points, but for infinity."""
    A: Matrix
    """The output transform."""
    B: Matrix
    """The input transform."""
    G: Matrix
    """The weight transform."""

    @property
    def saving(self) -> float:
        """The multiplications of a direct convolution for each one of the elementwise product."""
        tile, kernel, alpha = len(self.A[0]), len(self.G[0]), len(self.B)
        return (tile * kernel / alpha) ** 2

    def _repr_latex_(self) -> str:
        named = (("B^T", self.B.T), ("G", self.G), ("A^T", self.A.T))
        equations = r" \quad ".join(f"{name} = {matrix.latex()}" for name, matrix in named)
        return rf"$\displaystyle {equations}$"

    def __repr__(self) -> str:
        return f"points {', '.join(map(str, self.points))}, ∞\n\nA\n{self.A}\n\nB\n{self.B}\n\nG\n{self.G}"


def _within(value: object, allowed: range, what: str) -> int:
    if not isinstance(value, numbers.Integral) or int(value) not in allowed:
        raise WorkbenchError(
            f"Winograd's {what} must be one whole number from {allowed[0]} to {allowed[-1]}, not {value!r}."
        )
    return int(value)


def _fraction(point: Any) -> Fraction:
    if isinstance(point, str):
        text = point.replace("−", "-").replace(" ", "")
        if len(text) > 40 or "e" in text.lower():  # "1e999999999" would take minutes
            raise ValueError(text)
        return Fraction(text)
    if isinstance(point, numbers.Rational):
        return Fraction(point)
    return Fraction(float(point))


def _exact(point: object) -> Fraction:
    """A float stands for the simple fraction that it rounds, so that 1 / 3 means a third."""
    try:
        exact = _fraction(point)
    except (TypeError, ValueError, OverflowError, ZeroDivisionError):
        raise WorkbenchError(
            f"A point must be a finite number, such as 2, 0.5 or '-4/3', not {point!r:.60}. Infinity is always added."
        ) from None
    simple = exact.limit_denominator(_LARGEST_INTEGER)
    if abs(simple) > _LARGEST_INTEGER:
        raise WorkbenchError(f"The point {point!r:.60} is too large: its powers would swamp the result.")
    if exact and not simple:
        raise WorkbenchError(f"The point {point!r:.60} is too small: its powers would vanish beside the others.")
    return Fraction(int(simple.numerator), int(simple.denominator))


def _points(points: Sequence[Point] | None, tile: int, kernel: int) -> tuple[Fraction, ...]:
    count = tile + kernel - 2
    if points is None:
        points = _DEFAULT_POINTS[count]
    elif isinstance(points, str):
        points = points.split(",")
    if not isinstance(points, Sequence | np.ndarray):
        raise WorkbenchError(f"points must be a list of numbers, not {points!r:.60}.")
    exact = tuple(map(_exact, points))
    if len(exact) != count:
        raise WorkbenchError(f"F({tile}, {kernel}) needs {count} points besides infinity, and {len(exact)} were given.")
    if repeated := [point for point in exact if exact.count(point) > 1]:
        raise WorkbenchError(f"The point {repeated[0]} is repeated, and interpolation needs {count} different ones.")
    return exact


def _with_roots(roots: Sequence[Fraction]) -> list[Fraction]:
    """The coefficients of the product of `t - root`, lowest power first."""
    coefficients = [Fraction(1)]
    for root in roots:
        shifted = [Fraction(0), *coefficients]
        coefficients = [low - root * own for low, own in zip(shifted, [*coefficients, Fraction(0)], strict=True)]
    return coefficients


def _at_infinity(size: int) -> tuple[Fraction, ...]:
    """The row that evaluates a polynomial at infinity, which is to take its leading coefficient."""
    return (Fraction(0),) * (size - 1) + (Fraction(1),)


def matrices(tile: int = 4, kernel: int = 3, points: Sequence[Point] | None = None) -> WinogradMatrices:
    """The exact matrices of F(tile, kernel), for a `tile` from 2 to 8 and a `kernel` from 3 to 7.

    `points` are `tile + kernel - 2` different numbers, fractions or strings such as "-4/3"; infinity is always added.
    The default ones keep the rounding error small.
    """
    tile = _within(tile, TILES, "tile")
    kernel = _within(kernel, KERNELS, "kernel")
    finite = _points(points, tile, kernel)

    # A and G evaluate polynomials at each point. B's columns are the numerators of the Lagrange polynomials, which
    # interpolate the products; their denominators go into G.
    a_rows, g_rows, b_columns = [], [], []
    for position, x in enumerate(finite):
        others = finite[:position] + finite[position + 1 :]
        denominator = prod(x - other for other in others)
        sign = -1 if position == 0 and denominator < 0 else 1  # it cancels, and makes G start with a positive entry
        a_rows.append(tuple(x**power for power in range(tile)))
        g_rows.append(tuple(sign * x**power / denominator for power in range(kernel)))
        numerator = [sign * coefficient for coefficient in _with_roots(others)]
        b_columns.append((*numerator, Fraction(0)))
    a_rows.append(_at_infinity(tile))
    g_rows.append(_at_infinity(kernel))
    b_columns.append(tuple(_with_roots(finite)))
    return WinogradMatrices(finite, A=Matrix(a_rows), B=Matrix(b_columns).T, G=Matrix(g_rows))
