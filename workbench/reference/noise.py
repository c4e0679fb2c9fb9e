"""Rounding errors, exaggerated and at random, for the evaluator to add to each operation that rounds.

A right kernel differs from the evaluator by fused multiply-adds, the order of its sums and its library's functions.
An evaluation with noise moves each element by somewhat more than those can, and leaves alone what never rounds. This
is Monte Carlo arithmetic. Unlike a running error bound, it follows errors that cancel, as they do in a solver.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from math import inf
from random import Random
from typing import Any

import numpy as np

from workbench.ir.dtypes import FLOATS, HALVES, numpy_dtype
from workbench.ir.expr import Binary, Cast, Const, Expr, Unary

UNIT_ROUNDOFF = {"float64": 2.0**-53, "float32": 2.0**-24, "float16": 2.0**-11, "bfloat16": 2.0**-8}
SMALLEST_NORMAL = {"float64": 2.0**-1022, "float32": 2.0**-126, "float16": 2.0**-14, "bfloat16": 2.0**-126}
LARGEST = {"float64": 1.79e308, "float32": 3.4e38, "float16": 65504.0, "bfloat16": 3.38e38}
_EXACT_UNARY = ("-", "abs", "floor", "round")
_EXACT_BINARY = ("max", "min", "//", "%")
_FUNCTION_ROUNDINGS = 4  # a library's function is off by a few ulp, and NumPy's by a few more
_INTRINSIC_ROUNDINGS = 3
_PRODUCT_ROUNDINGS = 8  # a tensor core makes a float32 product out of three shorter ones
_IN_CACHE = 2**13  # elements
_MOST_DRIFT = 1e-3
_SHARES = np.concatenate([np.linspace(-1, -2 / 3, 128), np.linspace(2 / 3, 1, 128)]).astype(np.float32)


def rounding_noise(dtype: str) -> float:
    """The relative noise of one operation. A 16-bit type has no bits to spare for a wide margin."""
    roundings = 3 if dtype in HALVES else 6
    return roundings * UNIT_ROUNDOFF[dtype]


def is_whole(values: Any) -> Any:
    return values == np.floor(values)


@dataclass(frozen=True, slots=True)
class Terms:
    """For each of some sums: the sum of its terms' `squares`, and at most how many are not 0."""

    squares: Any
    count: Any
    whole: bool

    def __add__(self, other: Terms) -> Terms:
        return Terms(self.squares + other.squares, self.count + other.count, self.whole and other.whole)


@dataclass(frozen=True, slots=True)
class Noise:
    """The source of the errors in one evaluation.

    Attributes:
        rng: Draws each error.
        sign: Two runs with one seed and opposite signs push each value both ways, across any threshold that it is near.
        intrinsics: By a block's name, the relative error that an instruction such as `mma_tf32` adds to it.
        extra: The relative noise that such an instruction adds in the block being evaluated.
        regroups: Whether that block is an update such as `x += term`, whose terms `rfactor` may add in another order.
    """

    rng: np.random.Generator
    sign: int = 1
    intrinsics: Mapping[str, float] = field(default_factory=dict)
    extra: float = 0.0
    regroups: bool = False

    def in_block(self, name: str, regroups: bool = False) -> Noise:
        """The noise for evaluating the block `name`."""
        extra = _INTRINSIC_ROUNDINGS * self.intrinsics.get(name, 0.0)
        return replace(self, extra=extra, regroups=regroups)

    def disturb(self, expr: Expr, result: Any, operands: list[Any]) -> Any:
        """The array `result`, which `expr` made of `operands`, as another machine might have it."""
        if truncates(expr):
            return self._junk_if_undefined(expr.dtype, result, operands[0])
        if not _rounds(expr):
            return result
        working = np.float64 if expr.dtype == "float64" else np.float32
        value = result.astype(working, copy=False)
        size = np.abs(value)
        relative, adds, exact_up_to = self._rounding(expr)
        if adds:
            left, right = (np.abs(operand.astype(working, copy=False)) for operand in operands)
            size = np.maximum(size, np.maximum(left, right))
            amplitude = relative * size + self.extra * np.minimum(left, right)
        else:
            amplitude = (relative + self.extra) * np.maximum(size, SMALLEST_NORMAL[expr.dtype])
        exact = size <= exact_up_to
        for operand in operands:
            exact = exact & is_whole(operand)
        if not adds and not self.extra:
            exact = exact | _is_exact(expr, result, operands)
        # A float16 may have underflowed to 0, where a schedule that scales it later keeps a trace of it.
        is_rounded = (size != 0) | (isinstance(expr, Cast) and expr.dtype == "float16")
        rounds = np.isfinite(amplitude) & is_rounded & ~exact
        moved = value + amplitude * self._shares(value.shape)
        return np.where(rounds, moved, value).astype(result.dtype)

    def for_scalars(self, expr: Expr) -> Callable[[Any, list[Any]], Any]:
        """`disturb` for one value at a time, at a twentieth of the cost."""
        if truncates(expr):
            return lambda result, operands: self._junk_if_undefined(expr.dtype, result, operands[0])[()]
        if not _rounds(expr):
            return lambda result, _: result
        relative, adds, exact_up_to = self._rounding(expr)
        scalar = numpy_dtype(expr.dtype).type
        smallest = SMALLEST_NORMAL[expr.dtype]
        seed = int(self.rng.integers(2**32))
        pick = Random(seed).choice
        shares = (self.sign * _SHARES).tolist()
        may_be_exact = not adds and not self.extra

        def disturb(result: Any, operands: list[Any]) -> Any:
            value = float(result)
            first, last = abs(float(operands[0])), abs(float(operands[-1]))
            size = max(abs(value), first, last) if adds else abs(value)
            if not 0 < size < inf:
                return result
            if size <= exact_up_to and first.is_integer() and last.is_integer():
                return result
            if may_be_exact and _is_exact(expr, result, operands):
                return result
            term = min(first, last) if adds else size
            amplitude = relative * max(size, smallest) + self.extra * term
            return scalar(value + amplitude * pick(shares))

        return disturb

    def disturb_sums(self, sums: Any, terms: Terms, dtype: str) -> Any:
        """The float64 `sums` of `terms`, as any order of additions in `dtype` might give them."""
        flat = [np.broadcast_to(each, np.shape(sums)).reshape(-1) for each in (sums, terms.squares, terms.count)]
        result = np.empty(np.size(sums))
        for first in range(0, result.size, _IN_CACHE):
            part = slice(first, first + _IN_CACHE)
            totals, squares, count = (each[part] for each in flat)
            result[part] = self._disturb_sums(totals, Terms(squares, count, terms.whole), dtype)
        return result.reshape(np.shape(sums))

    def _disturb_sums(self, sums: Any, terms: Terms, dtype: str) -> Any:
        unit = UNIT_ROUNDOFF[dtype]
        total = np.abs(sums)
        norm = np.sqrt(terms.squares)
        count = terms.count if dtype in HALVES else terms.count + _PRODUCT_ROUNDINGS
        # Errors of either sign add up as a random walk does. They drift one way, in proportion to the count, where a
        # tensor core truncates them or the terms are sorted by sign.
        walk = 0.7 * rounding_noise(dtype) * np.sqrt(count)
        drift = np.minimum(count * unit / 4, _MOST_DRIFT)
        partial_sum = np.maximum(np.sqrt(total * total + terms.squares), total)  # the size of a typical one
        amplitude = (np.maximum(walk, drift) + self.extra) * partial_sum
        # Terms of one sign may all be rounded the same way, or be too small to count at all.
        alike = total / np.maximum(norm * np.sqrt(count), SMALLEST_NORMAL["float64"])
        amplitude += np.minimum(0.4 * count * unit * alike, 1) * total
        amplitude += np.where(norm != 0, walk * SMALLEST_NORMAL[dtype], 0.0)  # subnormals round by a fixed step
        rounds = np.isfinite(amplitude)
        if terms.whole and not self.extra:  # whole numbers add exactly while the partial sums stay below 1 / unit
            rounds &= total + 6 * norm > 1 / unit
        # A partial sum may overflow where the total does not, and another order may turn an infinity into NaN.
        overflows = total + 4 * norm > LARGEST[dtype]
        moved = sums + amplitude * self._shares(sums.shape)
        disturbed = np.where(rounds, moved, sums)
        return np.where(overflows, np.nan, disturbed)

    def _rounding(self, expr: Expr) -> tuple[float, bool, float]:
        """The relative noise of `expr`, whether it adds terms, and the size up to which whole numbers stay exact in it.

        Adding terms, the noise is relative to the larger operand, which another order may add to others first.
        """
        operator = expr.operator if isinstance(expr, Unary | Binary) else "cast"
        relative = rounding_noise(expr.dtype)
        if operator not in ("+", "-", "*", "cast"):
            roundings = 1 if expr.dtype in HALVES else _FUNCTION_ROUNDINGS
            return relative * roundings, False, 0.0
        adds = self.regroups and operator in ("+", "-")
        exact_up_to = 0.0 if self.extra else 0.25 / UNIT_ROUNDOFF[expr.dtype]
        return relative, adds, exact_up_to

    def _shares(self, shape: tuple[int, ...]) -> Any:
        """Random shares of an amplitude: of either sign and never near 0, so that one run moves every value."""
        return self.sign * _SHARES[self.rng.integers(256, size=shape, dtype=np.uint8)]

    def _junk_if_undefined(self, dtype: str, result: Any, operand: Any) -> Any:
        """C leaves open what becomes of a float that its integer type cannot hold."""
        limits = np.iinfo(dtype)
        value = operand.astype(np.float64)
        # One machine gives all such values the same end of the range, and another gives each the nearer end.
        takes_nearer_end = self.rng.random() < 0.5
        sides = self.sign * np.sign(value) if takes_nearer_end else self.sign
        ends = np.where(sides > 0, limits.max, limits.min)
        return np.where(fits(value, dtype), result, ends).astype(numpy_dtype(dtype))


def fits(floats: Any, dtype: str) -> Any:
    """Which of `floats` the integer type `dtype` can hold, once they are truncated."""
    limits = np.iinfo(dtype)
    values = floats.astype(np.float64)
    return (values > limits.min - 1.0) & (values < limits.max + 1.0)


def _is_exact(expr: Expr, result: Any, operands: list[Any]) -> Any:
    """Where `result` was not rounded, and no other sound way to compute it would round."""
    first, last = operands[0], operands[-1]
    match expr:
        case Cast():
            return np.float64(result) == np.float64(first)
        case Binary("+" | "-" as operator, left, right):
            if not isinstance(left, Const) and not isinstance(right, Const):
                return (first == 0) | (last == 0)  # a + b + c may be exact in one order alone
            last = last if operator == "+" else -last
            return (result - first == last) & (result - last == first)
        case Binary("*") if expr.dtype != "float64":  # float64 holds the whole product of two narrower floats
            return np.float64(first) * np.float64(last) == np.float64(result)
        case Binary("*"):
            short = (np.float32(first) == first) & (np.float32(last) == last)
            return short | _is_power_of_two(first) | _is_power_of_two(last)
        case Binary("/"):  # a device may multiply by the reciprocal
            return _is_power_of_two(last) & (result * last == first)
    return False


def _is_power_of_two(values: Any) -> Any:
    return abs(np.frexp(np.float64(values))[0]) == 0.5


def truncates(expr: Expr) -> bool:
    """Whether `expr` converts a float to an integer."""
    return isinstance(expr, Cast) and expr.value.dtype in FLOATS and expr.dtype not in (*FLOATS, "bool")


def _rounds(expr: Expr) -> bool:
    if expr.dtype not in FLOATS:
        return False
    match expr:
        case Cast(value, dtype):
            return value.dtype in FLOATS and UNIT_ROUNDOFF[dtype] > UNIT_ROUNDOFF[value.dtype]
        case Unary(operator):
            return operator not in _EXACT_UNARY
        case Binary(operator):
            return operator not in _EXACT_BINARY
    return False
