"""The arithmetic functions that generated code calls. A source gets only those that it uses."""

from __future__ import annotations

from workbench.ir.dtypes import FLOATS

# Each takes the function qualifier as {inline}, the element type as {type}, and its own name as {name}.
# {f} ends the name of a library function of that type, and {literal} ends a number.
ARITHMETIC = {
    "maximum": "{inline} {type} {name}({type} a, {type} b) {{ return a > b || a != a ? a : b; }}  // keeps NaN",
    "minimum": "{inline} {type} {name}({type} a, {type} b) {{ return a < b || a != a ? a : b; }}  // keeps NaN",
    "floor_div": """\
{inline} {type} {name}({type} a, {type} b) {{
  if (b == 0) return a / b;
  const {type} rest = fmod{f}(a, b);
  const {type} quotient = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0));
  const {type} whole = floor{f}(quotient);
  return quotient == 0 ? copysign{f}(0.0{literal}, a / b) : whole + (quotient - whole > 0.5{literal});
}}""",
    "floor_mod": """\
{inline} {type} {name}({type} a, {type} b) {{
  const {type} rest = fmod{f}(a, b);
  return rest == 0 ? copysign{f}(0.0{literal}, b) : (rest < 0) != (b < 0) ? rest + b : rest;
}}""",
    "rsqrt": "{inline} {type} {name}({type} x) {{ return 1 / sqrt{f}(x); }}",
    "sort_key": """\
{inline} int {name}(float x) {{  // in the order of the floats, with NaN least and -0 as 0
  const union {{ float value; int bits; }} both = {{x}};
  const int size = both.bits & 0x7fffffff;
  return size > 0x7f800000 ? -0x7fffffff - 1 : both.bits < 0 ? -size : size;
}}""",
    "sigmoid": """\
{inline} {type} {name}({type} x) {{
  const {type} small = exp{f}(-fabs{f}(x)), share = small / (1 + small);
  return x < 0 ? share : 1 - share;
}}""",
}

# Signed arithmetic that may overflow is done in the type {unsigned}, which has {bits} bits.
INTEGER_ARITHMETIC = {
    "maximum": "{inline} {type} {name}({type} a, {type} b) {{ return a > b ? a : b; }}",
    "minimum": "{inline} {type} {name}({type} a, {type} b) {{ return a < b ? a : b; }}",
    "absolute": "{inline} {type} {name}({type} a) {{ return a < 0 ? 0 - ({unsigned})a : a; }}",
    "floor_div": """\
{inline} {type} {name}({type} a, {type} b) {{
  if (b == 0 || b == -1) return b * ({unsigned})a;
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
}}""",
    "floor_mod": """\
{inline} {type} {name}({type} a, {type} b) {{
  const {type} rest = b == 0 || b == -1 ? 0 : a % b;
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}}""",
    "shift_left": """\
{inline} {type} {name}({type} a, {type} n) {{ return ({unsigned})n < {bits} ? ({unsigned})a << n : 0; }}""",
    "shift_right": """\
{inline} {type} {name}({type} a, {type} n) {{ return a >> (({unsigned})n < {bits} ? n : {bits} - 1); }}""",
    "power": """\
{inline} {type} {name}({type} a, {type} n) {{
  if (n < 0 && a != 1 && a != -1) return 0;
  {unsigned} result = 1, square = a;
  for ({unsigned} rest = n; rest; rest >>= 1, square *= square) result *= rest & 1 ? square : 1;
  return result;
}}""",
}

UNSIGNED_ARITHMETIC = {
    **INTEGER_ARITHMETIC,
    "absolute": "{inline} {type} {name}({type} a) {{ return a; }}",
    "floor_div": "{inline} {type} {name}({type} a, {type} b) {{ return b ? a / b : 0; }}",
    "floor_mod": "{inline} {type} {name}({type} a, {type} b) {{ return b ? a % b : 0; }}",
    "shift_right": "{inline} {type} {name}({type} a, {type} n) {{ return n < {bits} ? a >> n : 0; }}",
    "power": """\
{inline} {type} {name}({type} a, {type} n) {{
  {type} result = 1;
  for (; n; n >>= 1, a *= a) result *= n & 1 ? a : 1;
  return result;
}}""",
}

CHECKED_INDEX = """\
// An index that is out of range sets the alarm, and the nearest element is read in its place.
{inline} {long} checked_index({long} index, {long} size, {space}int* alarm) {{
  if ((unsigned {long})index < (unsigned {long})size) return index;
  *alarm = 1;
  return index < 0 ? 0 : size - 1;
}}"""


def template(family: str, dtype: str) -> str:
    """The definition of a function on `dtype`, which is a type that C does arithmetic in."""
    if dtype in FLOATS:
        return ARITHMETIC[family]
    return (UNSIGNED_ARITHMETIC if dtype == "uint32" else INTEGER_ARITHMETIC)[family]
