"""The dialect for Hexagon: freestanding C with clang's vector types, which become HVX."""

from __future__ import annotations

from dataclasses import replace

from workbench.codegen.c import CPrinter
from workbench.codegen.expressions import Expressions, Text
from workbench.codegen.freestanding import C99
from workbench.codegen.identifiers import Vocabulary
from workbench.ir.dtypes import FLOATS
from workbench.ir.expr import Expr, Gather, Lookup, Select, walk
from workbench.lower.statements import For, Let, Store, stores
from workbench.targets.cpus import HVX_BYTES

_OPAQUE = """\
// clang turns a choice by a plain comparison into sfmax or sfmin, which drop a NaN.
static inline int opaque(int truth) {
  __asm__("" : "+r"(truth));
  return truth;
}"""
_EXTREME = "static inline {type} {name}({type} a, {type} b) {{ return opaque(a {order} b || a != a) ? a : b; }}"

HEXAGON = replace(
    C99,
    aligned=f"_Alignas({HVX_BYTES})",
    wraps_signed=True,  # by -fwrapv
    vocabulary=Vocabulary(rf"{C99.vocabulary.reserved} | (Q6|HVX|HEXAGON)_\w+ | hexagon | qdsp6 | opaque"),
)


class _NanSafeExpressions(Expressions):
    def _binary(self, operator: str, left: Expr, right: Expr) -> Text:
        text, binding = super()._binary(operator, left, right)
        if left.dtype in FLOATS and operator in ("<", "<="):
            self.preamble.need(_OPAQUE)
            return f"opaque({text})", binding
        return text, binding

    def _helper_name(self, operator: str, operand_type: str) -> str:
        if operand_type not in FLOATS or operator not in ("max", "min"):
            return super()._helper_name(operator, operand_type)
        scalar = "double" if operand_type == "float64" else "float"
        family, order = ("maximum", ">") if operator == "max" else ("minimum", "<")
        name = f"{family}_{scalar}"
        self.preamble.need(_OPAQUE)
        self.preamble.need(_EXTREME.format(type=scalar, name=name, order=order))
        return name


class HexagonPrinter(CPrinter):
    dialect = HEXAGON
    aligned_from = HVX_BYTES
    expressions = _NanSafeExpressions

    def _pragma(self, loop: For) -> str:
        if loop.kind != "simd":
            return super()._pragma(loop)
        return "#pragma clang loop vectorize(enable)" if _runs_straight(loop) else ""


def _runs_straight(loop: For) -> bool:
    """Whether it has no branch, and steps through memory in order. On others, clang can hang."""
    if not all(isinstance(statement, Store | Let) for statement in loop.body):
        return False
    moving = {loop.var} | {statement.var for statement in loop.body if isinstance(statement, Let)}
    for store in stores(loop):
        if any(isinstance(node, Select | Lookup | Gather) for node in walk(store.value)):
            return False
        for load in store.elements:
            (offset,) = load.indices
            start = offset - loop.var.index if loop.var in offset.vars else offset
            if not start.vars.isdisjoint(moving):
                return False
    return True
