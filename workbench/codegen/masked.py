"""Loads and stores that touch memory only in the lanes of a mask.

AVX-512 and AVX2 have instructions for them. GCC and clang spell the builtins alike, and those need no header. Other
processors take a lane at a time, which costs no test where the mask is a constant.
"""

from __future__ import annotations

HELPERS = ("masked_load", "masked_store")

# As in `vectors.py`, {v} is the vector type and {m} that of its masks.
_HEADS = {
    "masked_load": "{v} {name}(const {v}* at, {m} mask) {{",
    "masked_store": "void {name}({v}* at, {m} mask, {v} x) {{",
}
_AVX512 = {
    "masked_load": "  return ({v})__builtin_ia32_loaddqu$mode$bits_mask((const void*)at, ({m}){{0}}, $register);",
    "masked_store": "  __builtin_ia32_storedqu$mode$bits_mask((void*)at, ({m})x, $register);",
}
_AVX2 = {
    "masked_load": "  return ({v})__builtin_ia32_maskload$letter$suffix((const void*)at, mask);",
    "masked_store": "  __builtin_ia32_maskstore$letter$suffix((void*)at, mask, ({m})x);",
}
_EACH_LANE = "  #pragma GCC unroll {lanes}\n  for (int lane = 0; lane < {lanes}; ++lane) if (mask[lane]) "
_PORTABLE = {
    "masked_load": "  {v} x = {{0}};\n" + _EACH_LANE + "x[lane] = ((const __typeof__(x[0])*)at)[lane];\n  return x;",
    "masked_store": _EACH_LANE + "((__typeof__(x[0])*)at)[lane] = x[lane];",
}


def template(helper: str, lane_bytes: int, vector_bytes: int) -> str:
    """The helper's definition, for lanes of 4 or 8 bytes."""
    bits = 8 * vector_bytes
    mode, letter = ("si", "d") if lane_bytes == 4 else ("di", "q")
    lines = []
    if bits >= 128:
        lines += ["#if defined(__AVX512DQ__) && defined(__AVX512VL__)", _AVX512[helper]]
    if bits in (128, 256):
        lines += ["#elif defined(__AVX2__)", _AVX2[helper]]
    lines = [*lines, "#else", _PORTABLE[helper], "#endif"] if lines else [_PORTABLE[helper]]
    text = "\n".join([_HEADS[helper], *lines, "}}"])
    spellings = {
        "$register": "__builtin_ia32_cvt$letter2mask$bits(mask)",
        "$mode": mode,
        "$letter": letter,
        "$bits": str(bits),
        "$suffix": "256" if bits == 256 else "",
    }
    for blank, spelling in spellings.items():
        text = text.replace(blank, spelling)
    return text
