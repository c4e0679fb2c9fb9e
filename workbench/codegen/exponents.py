"""Keeps a compiler from contracting a product and a subtraction in an exponent to one FMA.

In `exp(x * scale - m)`, m is the largest of the rounded products. An FMA would leave that product's rounding error in
place of 0, which for large x overflows the exponential. `x * scale + 0.0` is the rounded product, contracted or not.
"""

from __future__ import annotations

from workbench.ir.expr import Binary, Const, Expr, Load, Select, Unary, rewrite

_CONTRACTED = ("float32", "float64")


def uncontracted(exponent: Expr) -> Expr:
    """The same value, but for the sign of a zero."""
    return rewrite(exponent, _with_rounded_operands)


def _with_rounded_operands(node: Expr) -> Expr:
    if not isinstance(node, Binary) or node.operator != "-" or node.dtype not in _CONTRACTED:
        return node
    # The compiler sees through a buffer in registers to the product that filled it.
    is_in_registers = isinstance(node.left, Load) and node.left.buffer.scope == "local"
    left = _rounded(node.left) if is_in_registers or _is_product(node.left) else node.left
    right = _rounded(node.right) if _is_product(node.right) else node.right
    return Binary("-", left, right)


def _is_product(expr: Expr) -> bool:
    match expr:
        case Unary("-", value):
            return _is_product(value)
        case Select(_, then, otherwise):
            return _is_product(then) or _is_product(otherwise)
    return isinstance(expr, Binary) and expr.operator == "*"


def _rounded(expr: Expr) -> Expr:
    return Binary("+", expr, Const(0.0, expr.dtype))
