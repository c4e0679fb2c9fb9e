"""IEEE rounding to PTX's float types in each of its modes, from float64 and the error that it has left out."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from workbench.runtime.ptx.types import F64, Type, Values

Exact = tuple[Values, Values]
"""The float64 nearest to a result, and what is missing from it. Only the sign of the second is relied on."""

TO_WHOLE: dict[str, Callable[[Values], Values]] = {
    "rn": np.rint,
    "rz": np.trunc,
    "rm": np.floor,
    "rp": np.ceil,
    "rna": lambda x: np.trunc(x + np.copysign(0.5, x)),
}
MODES = tuple(TO_WHOLE)
NO_ERROR = np.zeros(1)


def widen(values: Values, kind: Type) -> Values:
    if kind.name.startswith("bf16"):
        values = (values.astype(np.uint32) << 16).view(np.float32)
    return values.astype(np.float64, copy=False)


def narrow(exact: Exact, kind: Type, mode: str) -> Values:
    """`exact`, rounded once to `kind`."""
    value, error = exact
    if kind is F64:
        return value if mode == "rn" else _directed(value, error, mode)
    if error is not NO_ERROR:
        value = _to_odd(value, error)
    if mode == "rn" and kind.name in ("f16", "f16x2", "f32"):
        return value.astype(kind.dtype)

    exponent = np.maximum(np.frexp(value)[1] - 1, 1 - kind.max_exponent)  # subnormals share the last normal's spacing
    spacing = np.ldexp(1.0, exponent - (kind.precision - 1))
    rounded = TO_WHOLE[mode](value / spacing) * spacing
    largest = (2 - 2.0 ** (1 - kind.precision)) * 2.0**kind.max_exponent
    highest = largest if mode in ("rz", "rm") else np.inf
    lowest = -largest if mode in ("rz", "rp") else -np.inf
    overflowed = np.isfinite(value) & (np.abs(rounded) > largest)
    rounded = np.where(overflowed, np.where(value > 0, highest, lowest), rounded)
    if kind.name.startswith("bf16"):
        return (rounded.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16)
    return rounded.astype(kind.dtype)


def flush_subnormals(wide: Values, kind: Type) -> Values:
    return np.where(np.abs(wide) < 2.0 ** (1 - kind.max_exponent), np.copysign(0.0, wide), wide)


def exact_sum(a: Values, b: Values) -> Exact:
    """Knuth's two-sum."""
    total = a + b
    from_b = total - a
    error = (a - (total - from_b)) + (b - from_b)
    return total, np.where(np.isfinite(error), error, 0.0)


def exact_product(a: Values, b: Values) -> Exact:
    """Dekker's product, of the significands alone, so that splitting them cannot overflow."""
    x, x_exponent = np.frexp(a)
    y, y_exponent = np.frexp(b)
    x_high, x_low = _halves(x)
    y_high, y_low = _halves(y)
    error = ((x_high * y_high - x * y) + x_high * y_low + x_low * y_high) + x_low * y_low
    product = a * b
    return product, np.where(np.isfinite(product), np.ldexp(error, x_exponent + y_exponent), 0.0)


def exact_fma(a: Values, b: Values, c: Values) -> Exact:
    """Boldo and Melquiond's: the two small parts are added with rounding to odd, so the last sum rounds rightly."""
    product, product_error = exact_product(a, b)
    total, total_error = exact_sum(product, c)
    rest = _to_odd(*exact_sum(product_error, total_error))
    value, error = exact_sum(total, rest)
    return np.where(rest == 0, total, value), error  # adding 0 would lose the sign of -0


def fma_f32(a: Values, b: Values, c: Values) -> Values:
    """The commonest instruction. The product is exact in float64, and rounding twice matters only on a tie."""
    product = np.multiply(a, b, dtype=np.float64)
    total: Values = product + c
    if ((total.view(np.uint64) & (2**29 - 1)) == 2**28).any():
        total = _to_odd(*exact_sum(product, c.astype(np.float64)))
    return total.astype(np.float32)


def _halves(x: Values) -> tuple[Values, Values]:
    scaled = x * (2.0**27 + 1)
    high = scaled - (scaled - x)
    return high, x - high


def _to_odd(value: Values, error: Values) -> Values:
    """An inexact value gets an odd last bit, so that a later rounding never takes it for a tie or for exact."""
    moves = (error != 0) & (value.view(np.uint64) & 1 == 0)
    return np.where(moves, np.nextafter(value, np.copysign(np.inf, error)), value)


def _directed(value: Values, error: Values, mode: str) -> Values:
    """`value` is the nearest float64. Where the exact result lies further in the mode's direction, take one step."""
    if mode == "rz":
        direction = np.copysign(np.inf, -value)
    elif mode == "rp":
        direction = np.array(np.inf)
    else:
        direction = np.array(-np.inf)
    overshot = np.sign(error) == np.sign(direction)
    return np.where(overshot, np.nextafter(value, direction), value)
