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

TILES, KERNELS = range(2, 9), range(3, 8)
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
_LARGEST_TERM = 10**6


class Matrix(tuple[tuple[Fraction, ...], ...]):
    """Rows of fractions. It displays as a matrix in a notebook, and NumPy takes it as floats."""

    @property
    def T(self) -> Matrix:
        return Matrix(zip(*self, strict=True))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array([list(row) for row in self], dtype=dtype or "float64")

    def latex(self) -> str:
        def entry(x: Fraction) -> str:
            return str(x) if x.denominator == 1 else rf"{'-' * (x < 0)}\tfrac{{{abs(x.numerator)}}}{{{x.denominator}}}"

        rows = r" \\ ".join(" & ".join(map(entry, row)) for row in self)
        return rf"\left[\begin{{array}}{{{'r' * len(self[0])}}} {rows} \end{{array}}\right]"

    def _repr_latex_(self) -> str:
        return rf"$\displaystyle {self.latex()}$"

    def __repr__(self) -> str:
        width = max(len(str(entry)) for row in self for entry in row)
        return "\n".join(" ".join(f"{entry!s:>{width}}" for entry in row) for row in self)


@dataclass(frozen=True, repr=False)
class WinogradMatrices:
    """For an input tile d and a kernel g, the output tile is `A.T @ ((G @ g @ G.T) * (B.T @ d @ B)) @ A`."""

    points: tuple[Fraction, ...]
    A: Matrix
    B: Matrix
    G: Matrix

    @property
    def saving(self) -> float:
        """The multiplications of a direct convolution for each one of the elementwise product."""
        return (len(self.A[0]) * len(self.G[0]) / len(self.B)) ** 2

    def _repr_latex_(self) -> str:
        named = (("B^T", self.B.T), ("G", self.G), ("A^T", self.A.T))
        return r"$\displaystyle " + r" \quad ".join(f"{name} = {matrix.latex()}" for name, matrix in named) + "$"

    def __repr__(self) -> str:
        return f"points {', '.join(map(str, self.points))}, ∞\n\nA\n{self.A}\n\nB\n{self.B}\n\nG\n{self.G}"


def _within(value: object, allowed: range, what: str) -> int:
    if not isinstance(value, numbers.Integral) or int(value) not in allowed:
        raise WorkbenchError(
            f"Winograd's {what} must be one whole number from {allowed[0]} to {allowed[-1]}, not {value!r}."
        )
    return int(value)


def _exact(point: object) -> Fraction:
    """A float stands for the simple fraction that it rounds, so that 1 / 3 means a third."""
    try:
        text = point.replace("−", "-").replace(" ", "") if isinstance(point, str) else None
        if text is not None and (len(text) > 40 or "e" in text.lower()):
            raise ValueError
        exact = Fraction(text if text is not None else point if isinstance(point, numbers.Rational) else float(point))  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError, ZeroDivisionError):
        raise WorkbenchError(
            f"A point must be a finite number, such as 2, 0.5 or '-4/3', not {point!r:.60}. Infinity is always added."
        ) from None
    simple = exact.limit_denominator(_LARGEST_TERM)
    if abs(simple) > _LARGEST_TERM:
        raise WorkbenchError(f"The point {point!r:.60} is too large: its powers would swamp the result.")
    if exact and not simple:
        raise WorkbenchError(f"The point {point!r:.60} is too small: its powers would vanish beside the others.")
    return Fraction(int(simple.numerator), int(simple.denominator))


def _points(points: Sequence[Point] | None, tile: int, kernel: int) -> tuple[Fraction, ...]:
    count = tile + kernel - 2
    given = _DEFAULT_POINTS[count] if points is None else points.split(",") if isinstance(points, str) else points
    if not isinstance(given, Sequence | np.ndarray):
        raise WorkbenchError(f"points must be a list of numbers, not {points!r:.60}.")
    exact = tuple(map(_exact, given))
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


def matrices(tile: int = 4, kernel: int = 3, points: Sequence[Point] | None = None) -> WinogradMatrices:
    """The matrices of F(tile, kernel). `points` are `tile + kernel - 2` different numbers; infinity is the last."""
    tile, kernel = _within(tile, TILES, "tile"), _within(kernel, KERNELS, "kernel")
    finite = _points(points, tile, kernel)

    def at_infinity(size: int) -> tuple[Fraction, ...]:
        return tuple(Fraction(int(power == size - 1)) for power in range(size))

    a, g, b_columns = [], [], []
    for position, x in enumerate(finite):
        others = finite[:position] + finite[position + 1 :]
        scale = prod(x - other for other in others)
        sign = -1 if position == 0 and scale < 0 else 1
        a.append(tuple(x**power for power in range(tile)))
        g.append(tuple(sign * x**power / scale for power in range(kernel)))
        b_columns.append((*(sign * coefficient for coefficient in _with_roots(others)), Fraction(0)))
    b = Matrix((*b_columns, tuple(_with_roots(finite)))).T
    return WinogradMatrices(finite, Matrix((*a, at_infinity(tile))), b, Matrix((*g, at_infinity(kernel))))
