"""Watches an evaluation on extreme inputs for anything after which right kernels need not agree.

Noise can only sample what a right kernel might give. That is enough for a rounding, but not where one kernel has an
infinity and another a NaN. Inputs that lead there are not used.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.ir.dtypes import FLOATS
from workbench.ir.expr import Binary, Cast, Expr, Unary, walk
from workbench.ir.program import Program
from workbench.reference.noise import LARGEST, SMALLEST_NORMAL, UNIT_ROUNDOFF, Noise, Terms, fits, truncates

_HEADROOM = 64  # for the partial sums of another order


class HazardError(Exception):
    """Right kernels need not agree on these inputs."""


def hides_products(program: Program) -> bool:
    """Whether a product may overflow unwatched, as `a * b` in a sum of `a * b * c`, which is evaluated in float64."""
    sums = [site.block for site in program.sites if site.block.reducer == "sum"]
    for block in sums:
        for node in walk(block.value):
            match node:
                case Binary("*", Binary("*"), _) | Binary("*", _, Binary("*")) | Cast(Binary("*")):
                    if node.dtype in FLOATS:
                        return True
    return False


@dataclass(frozen=True, slots=True)
class Watch(Noise):
    """Changes no value, and raises `HazardError` at the first hazard."""

    def disturb(self, expr: Expr, result: Any, operands: list[Any]) -> Any:
        if isinstance(expr, Cast | Unary | Binary) and np.any(self._hazards(expr, result, operands)):
            raise HazardError
        return result

    def for_scalars(self, expr: Expr) -> Callable[[Any, list[Any]], Any]:
        if truncates(expr) or (isinstance(expr, Binary) and expr.operator == "%"):
            return lambda result, operands: self.disturb(expr, result, operands)
        if expr.dtype not in FLOATS:
            return lambda result, _: result
        low = SMALLEST_NORMAL[expr.dtype]
        high = LARGEST[expr.dtype] / _HEADROOM

        def watch(result: Any, operands: list[Any]) -> Any:
            size = abs(float(result))
            if 0 < size < low or size > high:
                return self.disturb(expr, result, operands)
            return result

        return watch

    def disturb_sums(self, sums: Any, terms: Terms, dtype: str) -> Any:
        # A partial sum may overflow, and a tensor core may split an infinite factor into parts that are NaN.
        # By Cauchy-Schwarz, no partial sum in any order exceeds sqrt(count · sum of squares).
        largest_partial_sum = np.sqrt(terms.squares * terms.count)
        if np.any(largest_partial_sum > LARGEST[dtype] / 2):
            raise HazardError
        return sums

    def _hazards(self, expr: Cast | Unary | Binary, result: Any, operands: list[Any]) -> Any:
        if truncates(expr):
            return ~fits(operands[0], expr.dtype)
        if expr.dtype not in FLOATS:
            return False
        operator = "cast" if isinstance(expr, Cast) else expr.operator
        size = np.abs(result.astype(np.float64))
        first = np.abs(operands[0].astype(np.float64))
        last = np.abs(operands[-1].astype(np.float64))
        # A device may flush what is too small to be normal, but not a float16.
        found = (size > 0) & (size < SMALLEST_NORMAL[expr.dtype]) & (expr.dtype != "float16")
        if operator in ("+", "-") and self.regroups:
            return found | (size > LARGEST[expr.dtype] / _HEADROOM)
        if operator in ("+", "-", "*", "cast"):  # inside a fused multiply-add, a product does not overflow
            return found | (np.isinf(size) & np.isfinite(first) & np.isfinite(last))
        if operator == "%":  # one rounding of the dividend may give any remainder
            return found | (np.isfinite(first) & (last > 0) & (first * UNIT_ROUNDOFF[expr.dtype] > last))
        return found
