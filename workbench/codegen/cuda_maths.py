"""Functions that are one instruction of an NVIDIA GPU. Between matmuls, each other instruction delays the next."""

from __future__ import annotations

from workbench.codegen.exponents import uncontracted
from workbench.codegen.expressions import ATOM, Expressions, Text
from workbench.ir.expr import Binary, Expr, operands

_APPROXIMATE_EXP = """\
#ifdef __CUDACC__
// exp(x - y), to within 2 + 1.2 * |x - y| ulp. A subnormal result is 0.
__device__ __forceinline__ float approximate_exp(float x, float y = 0.0f) {
  float power;  // x is rounded first, as its maximum y was, so it must not be fused into the subtraction
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(__fsub_rn(x, y) * 1.44269504f));
  return power;
}
#endif"""

_APPROXIMATE_QUOTIENT = """\
#ifdef __CUDACC__
// x / y, to within 2 ulp. Quotients with one divisor share its reciprocal.
__device__ __forceinline__ float approximate_quotient(float x, float y) {
  float quotient;
  asm("div.full.f32 %0, %1, %2;" : "=f"(quotient) : "f"(x), "f"(y));
  return quotient;
}
#endif"""

_EXTREME = """\
#ifdef __CUDACC__
__device__ __forceinline__ float {0}_or_nan(float a, float b) {{
  float extreme;
  asm("{0}.NaN.f32 %0, %1, %2;" : "=f"(extreme) : "f"(a), "f"(b));
  return extreme;
}}
#endif"""
_EXTREMES = {operator: _EXTREME.format(operator) for operator in ("max", "min")}

SOURCES = (_APPROXIMATE_EXP, _APPROXIMATE_QUOTIENT, *_EXTREMES.values())


class CudaExpressions(Expressions):
    """The printer says whether a reduction `has_extremes` as instructions, and a statement has `fast_math`."""

    has_extremes = False
    fast_math = False

    def _unary(self, operator: str, value: Expr) -> Text:
        if operator != "exp" or value.dtype != "float32" or not self.fast_math:
            return super()._unary(operator, value)
        self.preamble.need(_APPROXIMATE_EXP)
        is_difference = isinstance(value, Binary) and value.operator == "-"
        arguments = operands(value) if is_difference else (uncontracted(value),)
        return f"approximate_exp({', '.join(map(self.value, arguments))})", ATOM

    def _binary(self, operator: str, left: Expr, right: Expr) -> Text:
        if operator != "/" or left.dtype != "float32" or not self.fast_math:
            return super()._binary(operator, left, right)
        self.preamble.need(_APPROXIMATE_QUOTIENT)
        return f"approximate_quotient({self.value(left)}, {self.value(right)})", ATOM

    def _helper_name(self, operator: str, operand_type: str) -> str:
        if operator not in _EXTREMES or operand_type != "float32" or not self.has_extremes:
            return super()._helper_name(operator, operand_type)
        self.preamble.need(_EXTREMES[operator])
        return f"{operator}_or_nan"
