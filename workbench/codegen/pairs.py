"""Arithmetic on two 16-bit floats at once, in CUDA. The `_rn` forms are never fused, so each result is rounded."""

from __future__ import annotations

from workbench.codegen.expressions import Expressions
from workbench.ir.expr import Binary, Expr, Load, Unary, operands, vars_in
from workbench.ir.index import ZERO
from workbench.lower.statements import VectorStore

_TYPES = {"float16": ("__half2", "__half2half2"), "bfloat16": ("__nv_bfloat162", "__bfloat162bfloat162")}
_UNARY = {"-": "__hneg2", "abs": "__habs2"}
_BINARY = {"+": "__hadd2_rn", "-": "__hsub2_rn", "*": "__hmul2_rn", "max": "__hmax2_nan", "min": "__hmin2_nan"}


def pair_assignment(store: VectorStore, scalars: Expressions) -> str:
    """Each load that differs between the two lanes is an aligned pair of registers."""
    pair, both = _TYPES[store.target.dtype]

    def element(load: Load) -> str:
        first = load.indices[0].substitute({store.lane: ZERO})
        return f"*({pair}*)&{scalars.element(Load(load.buffer, (first,)))}"

    def text(expr: Expr) -> str:
        if store.lane not in vars_in(expr):
            return f"{both}({scalars.stored(expr)})"
        if isinstance(expr, Load):
            return element(expr)
        assert isinstance(expr, Unary | Binary)
        function = (_UNARY if isinstance(expr, Unary) else _BINARY)[expr.operator]
        return f"{function}({', '.join(map(text, operands(expr)))})"

    return f"{element(store.target)} = {text(store.value)};"
