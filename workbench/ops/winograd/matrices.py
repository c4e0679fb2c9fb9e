"""The three matrices of Winograd's minimal filtering, in exact rationals, from interpolation points."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from math import prod
from typing import Any, NamedTuple, TypeGuard

import numpy as np
from numpy.typing import NDArray

from workbench.errors import WorkbenchError
from workbench.integers import ceil_div

TILES = range(1, 9)
KERNELS = range(1, 8)
STRIDES = range(1, 3)
Point = int | float | str | Fraction
Scales = Sequence[Point] | Sequence[Sequence[Point]]

# Sets that keep the rounding error small, by their number of points.
_FEW = ("0", "-1", "1", "1/2", "-2", "-1/2")
_EIGHT = ("0", "-1", "1", "1/2", "-1/2", "2", "-2", "-1/4")
_DEFAULT_POINTS = {
    **{count: _FEW[:count] for count in range(7)},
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
    divisor: int = 1
    """Matrices that were scaled to integers give this multiple of the result, for each side."""

    @property
    def tile(self) -> int:
        """The outputs that one tile gives, along a side."""
        return len(self.A[0])

    @property
    def kernel(self) -> int:
        """The taps along a side."""
        return len(self.G[0])

    @property
    def alpha(self) -> int:
        """The positions along a side of a transformed tile, each of which costs one multiplication."""
        return len(self.G)

    @property
    def saving(self) -> float:
        """The multiplications of a direct convolution for each one of the elementwise product, for square tiles."""
        return (self.tile * self.kernel / self.alpha) ** 2

    def _repr_latex_(self) -> str:
        named = (("B^T", self.B.T), ("G", self.G), ("A^T", self.A.T))
        equations = r" \quad ".join(f"{name} = {matrix.latex()}" for name, matrix in named)
        return rf"$\displaystyle {equations}$"

    def __repr__(self) -> str:
        return f"points {', '.join(map(str, [*self.points, '∞']))}\n\nA\n{self.A}\n\nB\n{self.B}\n\nG\n{self.G}"


def within(value: object, allowed: range, what: str) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) not in allowed:
        raise WorkbenchError(
            f"Winograd's {what} must be one whole number from {allowed[0]} to {allowed[-1]}, not {value!r:.60}."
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


def _exact(number: object, what: str = "point") -> Fraction:
    """A float stands for the simple fraction that it rounds, so that 1 / 3 means a third."""
    try:
        exact = _fraction(number)
    except (TypeError, ValueError, OverflowError, ZeroDivisionError):
        hint = " Infinity is always added." if what == "point" else ""
        raise WorkbenchError(
            f"A {what} must be a finite number, such as 2, 0.5 or '-4/3', not {number!r:.60}.{hint}"
        ) from None
    simple = exact.limit_denominator(_LARGEST_INTEGER)
    if abs(simple) > _LARGEST_INTEGER:
        raise WorkbenchError(f"The {what} {number!r:.60} is too large: its terms would swamp the result.")
    if exact and not simple:
        raise WorkbenchError(f"The {what} {number!r:.60} is too small: its terms would vanish beside the others.")
    return Fraction(int(simple.numerator), int(simple.denominator))


def is_list(value: object) -> TypeGuard[Sequence[Any]]:
    """Whether `value` holds several values, as a list, an array or a text with commas does."""
    if isinstance(value, str):
        return "," in value
    return isinstance(value, Sequence) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _numbers(given: object, what: str) -> tuple[Fraction, ...]:
    if isinstance(given, str):
        given = given.split(",") if given.strip() else []
    if not is_list(given):
        raise WorkbenchError(f"{what}s must be a list of numbers, not {given!r:.60}.")
    return tuple(_exact(number, what) for number in given)


def point_count(tile: int, kernel: int, stride: int = 1) -> int:
    """How many points an algorithm needs, besides infinity."""
    return tile + ceil_div(kernel, stride) - 2


def _points(points: Sequence[Point] | None, count: int, name: str) -> tuple[Fraction, ...]:
    exact = _numbers(_DEFAULT_POINTS[count] if points is None else points, "point")
    if len(exact) != count:
        raise WorkbenchError(f"{name} needs {count} points besides infinity, and {len(exact)} were given.")
    if repeated := [point for point in exact if exact.count(point) > 1]:
        raise WorkbenchError(f"The point {repeated[0]} is repeated, and interpolation needs {count} different ones.")
    return exact


def _scales(scales: Scales | None, alpha: int, name: str) -> list[tuple[Fraction, ...]]:
    """The scales of Bᵀ's rows, and those of Aᵀ's columns."""
    ones = (Fraction(1),) * alpha
    is_pair = is_list(scales) and len(scales) == 2 and any(map(is_list, scales))
    given: Sequence[object] = scales if is_pair and scales is not None else (scales, None)
    both = [ones if each is None else _numbers(each, "scale") for each in given]
    for exact in both:
        if len(exact) != alpha:
            raise WorkbenchError(
                f"{name} needs {alpha} scales, one for each transformed position, and {len(exact)} were given."
            )
        if min(exact) <= 0:
            raise WorkbenchError(f"A scale must be positive, not {min(exact)}.")
    return both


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


class _Position(NamedTuple):
    """One multiplication: the weights of the inputs and of the taps in its factors, and its own in each output."""

    b: tuple[Fraction, ...]
    g: tuple[Fraction, ...]
    a: tuple[Fraction, ...]


def _interpolation(tile: int, kernel: int, finite: Sequence[Fraction]) -> list[_Position]:
    # A and G evaluate polynomials at each point. B's columns are the numerators of the Lagrange polynomials, which
    # interpolate the products; their denominators go into G.
    positions = []
    for place, x in enumerate(finite):
        others = [*finite[:place], *finite[place + 1 :]]
        denominator = prod(x - other for other in others)
        sign = -1 if place == 0 and denominator < 0 else 1  # it cancels, and makes G start with a positive entry
        numerator = [sign * coefficient for coefficient in _with_roots(others)]
        g = tuple(sign * x**power / denominator for power in range(kernel))
        a = tuple(x**power for power in range(tile))
        positions.append(_Position((*numerator, Fraction(0)), g, a))
    return [*positions, _Position(tuple(_with_roots(finite)), _at_infinity(kernel), _at_infinity(tile))]


def _one_tap(tile: int) -> list[_Position]:
    """With one tap there is no work to share, so each input is multiplied as it is."""
    units = [tuple(Fraction(row == column) for column in range(tile)) for row in range(tile)]
    return [_Position(unit, (Fraction(1),), unit) for unit in units]


def _spread(entries: Sequence[Fraction], phase: int, stride: int, size: int) -> tuple[Fraction, ...]:
    row = [Fraction(0)] * size
    row[phase::stride] = entries
    return tuple(row)


def _by_phases(tile: int, kernel: int, stride: int, finite: Sequence[Fraction]) -> list[_Position]:
    """Even taps meet only even inputs, and odd taps odd ones: two convolutions of stride 1, whose results add up."""
    inputs = (tile - 1) * stride + kernel
    positions = []
    for phase in range(min(stride, kernel)):
        taps = len(range(phase, kernel, stride))
        own = _one_tap(tile) if taps == 1 else _interpolation(tile, taps, finite[: point_count(tile, taps)])
        for b, g, a in own:
            positions.append(_Position(_spread(b, phase, stride, inputs), _spread(g, phase, stride, kernel), a))
    return positions


def algorithm_name(tile: int, kernel: int, stride: int = 1) -> str:
    return f"F({tile}, {kernel})" if stride == 1 else f"F({tile}, {kernel}) with stride {stride}"


def matrices(
    tile: int = 4,
    kernel: int = 3,
    points: Sequence[Point] | None = None,
    scales: Scales | None = None,
    stride: int = 1,
) -> WinogradMatrices:
    """The exact matrices of F(tile, kernel), for a `tile` from 1 to 8 and a `kernel` from 1 to 7.

    `points` are `tile + kernel - 2` different numbers, fractions or strings such as "-4/3"; infinity is always added.
    The default ones keep the rounding error small.

    `scales` has a positive number for each transformed position, which multiplies that row of Bᵀ and divides that
    row of G. It may be a pair of such lists: the second multiplies the columns of Aᵀ, and divides G too.

    With `stride=2` the even and the odd taps each get an algorithm, side by side in the same matrices. The even ones
    need `tile + ⌈kernel / 2⌉ - 2` points, and the odd ones take as many of those as they need.
    """
    tile = within(tile, TILES, "tile")
    kernel = within(kernel, KERNELS, "kernel")
    stride = within(stride, STRIDES, "stride")
    name = algorithm_name(tile, kernel, stride)
    finite = _points(points, point_count(tile, kernel, stride), name)
    positions = _interpolation(tile, kernel, finite) if stride == 1 else _by_phases(tile, kernel, stride, finite)

    a_rows, g_rows, b_columns = [], [], []
    for (b, g, a), b_scale, a_scale in zip(positions, *_scales(scales, len(positions), name), strict=True):
        b_columns.append(tuple(entry * b_scale for entry in b))
        g_rows.append(tuple(entry / (b_scale * a_scale) for entry in g))
        a_rows.append(tuple(entry * a_scale for entry in a))
    return WinogradMatrices(finite, A=Matrix(a_rows), B=Matrix(b_columns).T, G=Matrix(g_rows))
