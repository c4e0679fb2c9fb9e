"""The real functions, powers and roundings on whole vectors, in plain arithmetic that suits any processor.

Each is within 2 ulp, with or without fused multiply-adds, and has NumPy's results for NaN, infinities, zeros and
subnormals. `python -m benchmarks.vector_maths` tries every float32. In float64, those that have no template for it
call the C library lane by lane.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from functools import cache, partial
from string import Template

import numpy as np

from workbench.codegen.polynomials import (
    Polynomial,
    economized,
    erf_series,
    erfc_fourth_root,
    exp_series,
    log_series,
    sin_series,
    tanh_series,
)
from workbench.ir.printer import format_number

_LN2 = Fraction(Decimal(2).ln())
_EXP_REACH = 0.347  # half of log(2)
_LOG_REACH = 0.0295  # the most that s² can be
_TANH_SMALL = 0.625  # below it, 1 - 2 / (e + 1) would lose digits
_ERF_SMALL = 1.0625  # below it, 1 - erfc would lose digits
_ERF_SATURATED = 4.0
_PI = Fraction("3.14159265358979323846264338327950288")
_LARGEST_ANGLE = 2**24  # up to here, a count of quarter turns times the high part of pi is exact in float64
_SIN_REACH = 2.468  # the square of half of pi
_POW_REACH = 200  # past 2 to this power or its opposite, a float32 is infinite or 0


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
    # Both forms subtract what is at most half of the result, so that the division's rounding hardly counts.
    "sigmoid": """\
{v} {name}({v} x) {{
  const {v} small = exp_{v}(({v})(({m})x | ({m})-({v}){{0}}));
  const {v} whole = choose_{v}(({m})(x < 0), small, 1 - ({v}){{0}});
  return whole - whole * (small / (1 + small));
}}""",
    "rsqrt": "{v} {name}({v} x) {{ return 1 / sqrt_{v}(x); }}",
    # From $scale on, a float has no bits left for a fraction.
    "round": """\
{v} {name}({v} x) {{  // ties to even
  const {m} sign = ({m})x & ({m})-({v}){{0}};
  const {v} a = ({v})(({m})x ^ sign);
  return choose_{v}(({m})(a < $scale), ({v})(({m})(a + $scale - $scale) | sign), x);
}}""",
    "floor": """\
{v} {name}({v} x) {{
  const {v} nearest = round_{v}(x);
  return choose_{v}(({m})(nearest > x), nearest - 1, nearest);
}}""",
}

# x is r plus n times pi, where n is whole for a sine, and half past a whole number for a cosine.
_SINE = """\
{v} {name}({v} x) {{
  const {w} wide = __builtin_convertvector(x, {w});
  const {w} shifted = wide * $$inverse_pi$shift + $$wide_round, n = shifted - $$wide_round$unshift;
  const {w} r = wide - n * $$pi_high - n * $$pi_low, z = r * r;
  {v} y = __builtin_convertvector(({w})(({l})(r * $$sin_of_z) ^ ({l})shifted << 63), {v});
  const {m} huge = ({m})(({v})(({m})x & ~({m})-({v}){{0}}) > $$largest_angle), none = {{0}};
  if (__builtin_expect(__builtin_memcmp(&huge, &none, sizeof huge) != 0, 0))
    for (int lane = 0; lane < {lanes}; ++lane) if (huge[lane]) y[lane] = __builtin_${function}f(x[lane]);
  return $result;
}}"""
_sine = Template(_SINE).substitute

# {w} is a vector of as many doubles, and {l} that of their bits. It fits no register, so it is never compared: GCC
# would do that lane by lane.
_FLOAT32_TEMPLATES = {
    "sin": _sine(function="sin", shift="", unshift="", result="choose_{v}(({m})(x == 0), x, y)"),
    "cos": _sine(function="cos", shift=" + 0.5", unshift=" - 0.5", result="y"),
    "erf": """\
{v} {name}({v} x) {{
  const {m} sign = ({m})x & ({m})-({v}){{0}};
  {v} a = ({v})(({m})x ^ sign);
  a = choose_{v}(({m})(a > $erf_saturated), $erf_saturated - ({v}){{0}}, a);
  const {v} z = a * a, small = a + a * $erf_of_z;
  const {v} t = a - $erf_small, root = $root_of_t, square = root * root, large = 1 - square * square;
  return ({v})(({m})choose_{v}(({m})(a < $erf_small), small, large) | sign);
}}""",
    # |x| is m times 2 to the n, and the result is 2 to the t. A zero, an infinity or a NaN goes through n.
    "pow": """\
{v} {name}({v} x, {v} y) {{
  const {m} sign = ({m})-({v}){{0}};
  const {v} a = ({v})(({m})x & ~sign), one = 1 - ({v}){{0}}, infinity = $infinity - ({v}){{0}};
  const {m} subnormal = ({m})(a < $smallest_normal), regular = ({m})((a > 0) & (a < infinity));
  const {m} bits = ({m})choose_{v}(subnormal, a * $scale, a), power = (bits - $sqrt_half_bits) >> $digits;
  const {v} exponent = __builtin_convertvector(power - (subnormal & $digits), {v});
  const {v} n = choose_{v}(regular, exponent, choose_{v}(({m})(a == 0), -infinity, a));
  const {w} m = __builtin_convertvector(({v})(bits - power * (1 << $digits)), {w});
  const {w} s = (m - 1) / (m + 1), z = s * s;
  const {w} t = __builtin_convertvector(y, {w}) * (__builtin_convertvector(n, {w}) + s * $log2_of_z);
  const {w} shifted = t + $wide_round, r = t - (shifted - $wide_round);
  {v} size = __builtin_convertvector((1 + r * $exp2_of_r) * ({w})((({l})shifted + 1023) << 52), {v});
  const {v} rough = __builtin_convertvector(t, {v});
  size = choose_{v}(({m})(rough > $pow_reach), infinity, ({v})(({m})size & ~({m})(rough < -$pow_reach)));
  size = choose_{v}(({m})((y == 0) | (x == 1) | ((a == 1) & (y == y))), one, size);
  const {m} whole = ({m})(round_{v}(y) == y), odd = whole & ({m})(round_{v}(y * 0.5f) != y * 0.5f);
  return ({v})(({m})size | (({m})x & sign & odd) | (({m})(x < 0) & regular & ~whole));
}}""",
}
_BY_LIBRARY = """\
{v} {name}($parameters) {{
  for (int lane = 0; lane < {lanes}; ++lane) x[lane] = __builtin_$function($arguments);
  return x;
}}"""

HELPERS = (*_TEMPLATES, *_FLOAT32_TEMPLATES)
CALLS = {
    **dict.fromkeys(("log", "round", "erf", "sin"), ("choose",)),
    **dict.fromkeys(("exp", "tanh"), ("choose", "exp_parts")),
    **dict.fromkeys(("floor", "pow"), ("round",)),
    "sigmoid": ("exp",),
    "rsqrt": ("sqrt",),
}
"""The helpers that must be defined before each."""


def template(helper: str, dtype: str) -> str:
    """The definition of one of `HELPERS`, for lanes that are computed in float32 or in float64."""
    if helper in _TEMPLATES:
        return Template(_TEMPLATES[helper]).substitute(_constants(dtype))
    if dtype == "float32":
        return Template(_FLOAT32_TEMPLATES[helper]).substitute(_constants(dtype) | _float32_constants())
    names = "xy" if helper == "pow" else "x"
    parameters = ", ".join(f"{{v}} {name}" for name in names)
    arguments = ", ".join(f"{name}[lane]" for name in names)
    return Template(_BY_LIBRARY).substitute(function=helper, parameters=parameters, arguments=arguments)


def _literal(value: float | Fraction, dtype: str) -> str:
    suffix = "f" if dtype == "float32" else ""
    return format_number(float(np.array(float(value), dtype)), dtype) + suffix


def _horner(polynomial: Polynomial, variable: str, dtype: str) -> str:
    first, *rest = polynomial
    text = _literal(first, dtype)
    return f"({text} + {variable} * {_horner(rest, variable, dtype)})" if rest else text


@cache
def _float32_constants() -> dict[str, str]:
    narrow, wide = partial(_literal, dtype="float32"), partial(_literal, dtype="float64")
    pi_high = Fraction(round(_PI * 2**26), 2**26)
    first, *rest = erf_series()
    log2 = [coefficient / _LN2 for coefficient in (Fraction(2), *log_series())]
    exp2 = [coefficient * _LN2 ** (n + 1) for n, coefficient in enumerate((Fraction(1), *exp_series()))]
    return {
        "erf_small": narrow(_ERF_SMALL),
        "erf_saturated": narrow(_ERF_SATURATED),
        "erf_of_z": _horner(economized([first - 1, *rest[:20]], 0, _ERF_SMALL**2, 6), "z", "float32"),
        "root_of_t": _horner(erfc_fourth_root(_ERF_SMALL, _ERF_SATURATED, 7), "t", "float32"),
        "wide_round": wide(1.5 * 2**52),
        "inverse_pi": wide(1 / _PI),
        "pi_high": wide(pi_high),
        "pi_low": wide(_PI - pi_high),
        "largest_angle": narrow(_LARGEST_ANGLE),
        "sin_of_z": _horner(economized(sin_series(), 0, _SIN_REACH, 4), "z", "float64"),
        "pow_reach": narrow(_POW_REACH),
        "log2_of_z": _horner(economized(log2, 0, _LOG_REACH, 4), "z", "float64"),
        "exp2_of_r": _horner(economized(exp2, -0.5, 0.5, 5), "r", "float64"),
    }


@cache
def _constants(dtype: str) -> dict[str, str]:
    form, limits = _FORMATS[dtype], np.finfo(dtype)
    suffix = "f" if dtype == "float32" else ""
    literal, horner = partial(_literal, dtype=dtype), partial(_horner, dtype=dtype)

    def bits(value: float) -> str:
        return hex(np.array(value, dtype).view(f"i{limits.bits // 8}"))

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
