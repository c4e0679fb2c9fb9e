"""The arithmetic functions that generated code calls. A source gets only those that it uses."""

from __future__ import annotations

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
}

INTEGER_ARITHMETIC = {
    "maximum": "{inline} {type} {name}({type} a, {type} b) {{ return a > b ? a : b; }}",
    "minimum": "{inline} {type} {name}({type} a, {type} b) {{ return a < b ? a : b; }}",
    "absolute": "{inline} {type} {name}({type} a) {{ return a < 0 ? 0 - (unsigned {type})a : a; }}",
    "floor_div": """\
{inline} {type} {name}({type} a, {type} b) {{
  if (b == 0 || b == -1) return b * (unsigned {type})a;
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
}}""",
    "floor_mod": """\
{inline} {type} {name}({type} a, {type} b) {{
  const {type} rest = b == 0 || b == -1 ? 0 : a % b;
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}}""",
}
