"""The functions that NumPy lacks or refuses, on its arrays and scalars. A float is worked out in float64."""

from __future__ import annotations

import math
from typing import Any

import numpy as np


def _widened(x: Any) -> Any:
    return np.asarray(x).astype(np.float64)


def _like(x: Any, result: Any) -> Any:
    return np.asarray(result).astype(x.dtype)[()]


def erf(x: Any) -> Any:
    wide = _widened(x)
    flat = np.fromiter(map(math.erf, wide.ravel().tolist()), np.float64, wide.size)
    return _like(x, flat.reshape(wide.shape))


def rsqrt(x: Any) -> Any:
    return _like(x, 1 / np.sqrt(_widened(x)))


def sigmoid(x: Any) -> Any:
    wide = _widened(x)
    small = np.exp(-np.abs(wide))
    return _like(x, np.where(wide < 0, small, 1) / (1 + small))


def sort_key(x: Any) -> Any:
    narrow = np.asarray(x, np.float32)
    size = np.abs(narrow).view(np.int32)
    return np.where(np.isnan(narrow), np.iinfo(np.int32).min, np.where(narrow < 0, -size, size)).astype(np.int32)[()]


def power(base: Any, exponent: Any) -> Any:
    if base.dtype.kind in "iu":
        # Of the negative powers, only those of 1 and -1 are not rounded to 0.
        is_negative = exponent < 0
        whole = np.power(base, np.where(is_negative, exponent & 1, exponent))
        return _like(base, np.where(is_negative & (np.abs(base) != 1), 0, whole))
    # For one exponent of 0.5, NumPy takes a square root, which differs at -0.0 and at -inf.
    x, y = _widened(base), _widened(exponent)
    is_signless = (y == 0.5) & ((x == 0) | np.isinf(x))
    return _like(base, np.power(np.where(is_signless, np.abs(x), x), y))
