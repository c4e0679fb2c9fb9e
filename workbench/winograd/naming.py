"""Algorithms, points and errors as text."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from math import isfinite
from typing import Any

from workbench.ops.winograd.algorithms import Algorithms


def name_of(axes: Algorithms) -> str:
    """As in "F(4, 3)" or "F(4×2, 5×3)"."""
    along_h, along_w = axes
    if (along_h.tile, along_h.kernel) == (along_w.tile, along_w.kernel):
        return f"F({along_h.tile}, {along_h.kernel})"
    return f"F({along_h.tile}×{along_w.tile}, {along_h.kernel}×{along_w.kernel})"


def points_text(points: Sequence[Any]) -> str:
    """As in "0, ±1, 1/2". Points for each axis are set apart by a semicolon."""
    if points and not isinstance(points[0], Fraction):
        return "; ".join(map(points_text, points))
    texts = []
    for place, point in enumerate(points):
        if -point not in points[:place]:
            texts.append(f"±{abs(point)}" if point and -point in points else str(point))
    return ", ".join(texts) or "none"


def error_text(error: float | None, digits: int = 1) -> str:
    if error is None:
        return ""
    if not isfinite(error):
        return "overflows"
    return f"{error:.{digits}e}" if error else "exact"
