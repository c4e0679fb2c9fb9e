"""`exp`, `log` and `tanh` on whole vectors, in plain arithmetic that suits any processor.

Each is within 2 ulp, with or without fused multiply-adds, and has NumPy's results for NaN, infinities, zeros and
subnormals. `python -m benchmarks.vector_maths` tries every float32.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from functools import cache
from string import Template

import numpy as np

from workbench.codegen.polynomials import Polynomial, economized, exp_series, log_series, tanh_series
from workbench.ir.printer import format_number

_LN2 = Fraction(Decimal(2).ln())
_EXP_REACH = 0.347  # half of log(2)
_LOG_REACH = 0.0295  # the most that s² can be
_TANH_SMALL = 0.625  # below it, 1 - 2 / (e + 1) would lose digits


@dataclass(frozen=True, slots=True)
class _Format:
    """The degrees of the three polynomials, and the powers of e past which `exp` is 0 and infinity."""

    exp_degree: int
    log_degree: int
    tanh_degree: int
    underflow: int
    overflow: int


_FORMATS = {"float32": _Format(4, 2, 4, -104, 89), "float64": _Format(9, 6, 11, -746, 710)}

# As in `vectors.py`, {v} is the vector type and {m} that of its masks. A $name is filled in here.
_TEMPLATES = {
    # Adding $round leaves the nearest integer in the low bits. n times the high part of log(2) is exact.
    "exp_parts": """\
{v} {name}({v} x, {m}* power) {{  // exp(x) is the result times 2 to the power
  const {v} shifted = x * $log2_e + $round, n = shifted - $round;
  const {v} r = x - n * $ln2_high - n * $ln2_low;
  *power = ({m})shifted - $round_bits;
  return 1 + (r + r * r * $exp_of_r);
}}""",
    # Lanes that underflow are left out of the arithmetic, where some processors would take a slow path for them.
    "exp": """\
{v} {name}({v} x) {{
  const {m} vanishes = ({m})(x < $underflow);
  x = choose_{v}(({m})(x > $overflow), $overflow - ({v}){{0}}, ({v})(({m})x & ~vanishes));
  {m} power;
  const {v} y = exp_parts_{v}(x, &power);
  const {m} half = power >> 1;  // either half is a normal number, even where the result is not
  return ({v})(({m})(y * ({v})((half + $bias) << $digits) * ({v})((power - half + $bias) << $digits)) & ~vanishes);
}}""",
    "log": """\
{v} {name}({v} x) {{
  const {m} subnormal = ({m})(x < $smallest_normal);
  const {m} bits = ({m})choose_{v}(subnormal, x * $scale, x);
  const {m} power = (bits - $sqrt_half_bits) >> $digits;
  const {v} f = ({v})(bits - (power << $digits)) - 1;  // x is 1 + f times 2 to the power
  const {v} n = ({v})(power - (subnormal & $digits) + $round_bits) - $round;
  const {v} s = f / (2 + f), z = s * s;
  const {v} y = n * $ln2_high + (f - (s * (f - z * $log_of_z) - n * $ln2_low));
  const {v} special = choose_{v}(({m})(x == 0), -$infinity - ({v}){{0}}, ({v})(({m})x | ({m})(x < 0)));
  return choose_{v}(({m})((x > 0) & (x < $infinity)), y, special);
}}""",
    "tanh": """\
{v} {name}({v} x) {{
  const {m} sign = ({m})x & ({m})-({v}){{0}};
  {v} a = ({v})(({m})x ^ sign);
  a = choose_{v}(({m})(a > $saturated), $saturated - ({v}){{0}}, a);
  {m} power;
  const {v} y = exp_parts_{v}(a + a, &power), z = a * a;
  const {v} large = 1 - 2 / (y * ({v})((power + $bias) << $digits) + 1);
  const {v} small = a + a * z * $tanh_of_z;
  return ({v})(({m})choose_{v}(({m})(a < $small), small, large) | sign);
}}""",
}
HELPERS = tuple(_TEMPLATES)
CALLS = {"exp": ("choose", "exp_parts"), "log": ("choose",), "tanh": ("choose", "exp_parts")}
"""The helpers that must be defined before each."""


def template(helper: str, dtype: str) -> str:
    """The definition of one of `HELPERS`, for lanes that are computed in float32 or in float64."""
    return Template(_TEMPLATES[helper]).substitute(_constants(dtype))


@cache
def _constants(dtype: str) -> dict[str, str]:
    form, limits = _FORMATS[dtype], np.finfo(dtype)
    suffix = "f" if dtype == "float32" else ""

    def literal(value: float | Fraction) -> str:
        return format_number(float(np.array(float(value), dtype)), dtype) + suffix

    def bits(value: float) -> str:
        return hex(np.array(value, dtype).view(f"i{limits.bits // 8}"))

    def horner(polynomial: Polynomial, variable: str) -> str:
        first, *rest = polynomial
        return f"({literal(first)} + {variable} * {horner(rest, variable)})" if rest else literal(first)

    rounder = 1.5 * 2**limits.nmant
    exact_unit = 2 ** (limits.nmant - limits.nexp)
    ln2_high = Fraction(round(_LN2 * exact_unit), exact_unit)
    return {
        "digits": str(limits.nmant),
        "bias": str(limits.maxexp - 1),
        "infinity": f"__builtin_inf{suffix}()",
        "smallest_normal": literal(float(limits.smallest_normal)),
        "scale": literal(2**limits.nmant),
        "round": literal(rounder),
        "round_bits": bits(rounder),
        "sqrt_half_bits": bits(math.sqrt(0.5)),
        "log2_e": literal(1 / _LN2),
        "ln2_high": literal(ln2_high),
        "ln2_low": literal(_LN2 - ln2_high),
        "underflow": literal(form.underflow),
        "overflow": literal(form.overflow),
        "small": literal(_TANH_SMALL),
        "saturated": literal(limits.nmant // 2),
        "exp_of_r": horner(economized(exp_series(), -_EXP_REACH, _EXP_REACH, form.exp_degree), "r"),
        "log_of_z": horner(economized(log_series(), 0, _LOG_REACH, form.log_degree), "z"),
        "tanh_of_z": horner(economized(tanh_series(), 0, _TANH_SMALL**2, form.tanh_degree), "z"),
    }
