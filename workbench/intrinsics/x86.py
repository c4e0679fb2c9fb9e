"""Sixteen sums of four uint8 × int8 products, with VNNI, AVX-512 and AVX2. All are exact for every value."""

from __future__ import annotations

from workbench.intrinsics.dot_products import dot_product
from workbench.ir.intrinsic import Form, Intrinsic

# In both, {mm} and {bits} select the width. The sums are a vector of ints, and not the headers' vector of long longs:
# gcc would keep both forms of each in registers.
_VNNI = "*sums = (lanes){mm}_dpbusd_epi32((__m{bits}i)*sums, left, right);"

_WIDENING = """\
// vpmaddubsw would saturate, so the even and the odd bytes are widened to 16 bits and multiplied apart.
const __m{bits}i left_even = {mm}_and_si{bits}(left, {mm}_set1_epi16(0xff)), left_odd = {mm}_srli_epi16(left, 8);
const __m{bits}i right_even = {mm}_srai_epi16({mm}_slli_epi16(right, 8), 8), right_odd = {mm}_srai_epi16(right, 8);
*sums += (lanes){mm}_madd_epi16(left_even, right_even) + (lanes){mm}_madd_epi16(left_odd, right_odd);"""


def _dot_16x4(function: str, bits: int, arithmetic: str, feature: str) -> Form:
    """The 16 sums are one vector of 512 `bits`, or two halves of 256."""
    vector = f"__m{bits}i"
    mm = f"_mm{bits}"
    in_halves = bits == 256
    offset = " + half" if in_halves else ""
    lines = [
        f"const {vector} right = {mm}_loadu_si{bits}((const {vector}*)b{offset});",
        f"lanes* const sums = (lanes*)c{offset};",
        *arithmetic.format(mm=mm, bits=bits).splitlines(),
    ]
    if in_halves:
        lines = [
            "#pragma GCC unroll 2",
            "for (int half = 0; half < 2; ++half) {",
            *(f"  {line}" for line in lines),
            "}",
        ]
    lanes = f"typedef int lanes __attribute__((vector_size({bits // 8}), aligned(4)));"
    body = "\n".join([lanes, f"const {vector} left = {mm}_set1_epi32(word);", *lines])
    return dot_product(function, 16, ("uint8", "int8"), body, "#include <immintrin.h>", "cpu", (feature,))


INTRINSICS = (
    Intrinsic(
        "dot_16x4_vnni",
        (_dot_16x4("dot_16x4_vnni", 512, _VNNI, "avx512vnni"), _dot_16x4("dot_16x4_vnni", 256, _VNNI, "avxvnni")),
        "16 int32 sums of 4 uint8 × int8 products: one `vpdpbusd` with AVX-512 VNNI, or two with AVX-VNNI.",
    ),
    Intrinsic(
        "dot_16x4_avx512",
        (_dot_16x4("dot_16x4_avx512", 512, _WIDENING, "avx512bw"),),
        "16 int32 sums of 4 uint8 × int8 products, by `vpmaddwd` on 512 bits.",
    ),
    Intrinsic(
        "dot_16x4_avx2",
        (_dot_16x4("dot_16x4_avx2", 256, _WIDENING, "avx2"),),
        "16 int32 sums of 4 uint8 × int8 products, by `vpmaddwd` on 256 bits.",
    ),
)
