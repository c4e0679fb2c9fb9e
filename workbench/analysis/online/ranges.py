"""Whether a sum keeps its range while a factor waits, and its term in float64 where it would not.

`((x - mean) / sigma) ** 4` is near 1 at any scale of x. Without sigma, it leaves float32 at 1e10, and at 1e-10.
"""

from __future__ import annotations

from workbench.analysis.online.algebra import as_type, without_casts
from workbench.analysis.online.norms import norm_of
from workbench.analysis.online.setting import Setting
from workbench.ir.dtypes import FLOATS
from workbench.ir.expr import Binary, Cast, Const, Expr, Select, Unary, map_operands, operands

MOST_WIDENED_FACTORS = 6  # a product of that many float32 numbers is a normal float64
_MODEST = 2.0**16  # float16 ends there


def large_factors(setting: Setting, expr: Expr) -> int:
    """How many numbers of any size a term multiplies together once its shared late factors are gone."""
    if not setting.is_late(expr):
        return 0 if _is_modest(expr) else 1
    if not setting.varies(expr):
        return -1 if norm_of(setting, expr) else 0
    match expr:
        case Binary("*" | "/"):
            return sum(large_factors(setting, operand) for operand in operands(expr))
        case Select(_, then, otherwise):
            return max(large_factors(setting, then), large_factors(setting, otherwise))
    return max(large_factors(setting, operand) for operand in operands(expr))


def _is_modest(expr: Expr) -> bool:
    while isinstance(expr, Cast) and expr.dtype != "float16":
        expr = expr.value
    if isinstance(expr, Const):
        return expr.value == 0 or 1 / _MODEST <= abs(expr.value) <= _MODEST
    return expr.dtype == "float16" or expr.dtype not in FLOATS


def widened(setting: Setting, expr: Expr) -> Expr:
    """`expr` with float64 for the arithmetic that joins its late values to the rest."""
    if expr.dtype != "float32":
        return as_type(expr, "float64")
    if isinstance(expr, Const):
        return Const(expr.value, "float64")
    if setting.is_late(expr) and setting.varies(expr):
        match expr:
            case Binary("+" | "-" | "*" | "/") | Unary("-" | "abs"):
                return map_operands(expr, lambda operand: widened(setting, operand))
            case Select(condition, then, otherwise):
                return Select(condition, widened(setting, then), widened(setting, otherwise))
    return Cast(expr, "float64")


def narrows(setting: Setting, expr: Expr) -> bool:
    """Whether a widened term still multiplies by a late value in a narrower type, as under a rounding to bfloat16."""
    if not setting.is_late(expr) or not setting.varies(expr):
        return False
    if expr.dtype in FLOATS and expr.dtype != "float64":
        return large_factors(setting, without_casts(expr)) > 1
    return any(narrows(setting, operand) for operand in operands(expr))
