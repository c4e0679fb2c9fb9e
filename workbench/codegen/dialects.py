"""How the languages of the C family differ in types, literals and declarations."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from workbench.codegen.identifiers import Vocabulary

_COMMON_TYPES = {
    "float32": "float",
    "float64": "double",
    "int8": "signed char",
    "uint8": "unsigned char",
    "int16": "short",
    "int32": "int",
    "uint32": "unsigned",
    "int64": "long long",
    "bool": "int",
}


@dataclass(frozen=True, slots=True)
class Half:
    """A 16-bit float is only stored; arithmetic widens it to float and rounds each result."""

    type: str
    widen: str
    narrow: str
    narrow_double: str
    preamble: str = ""
    double_preamble: str = ""


_BFLOAT16 = """\
typedef unsigned short bfloat16;
static inline float from_bfloat16(bfloat16 x) {
  union { unsigned bits; float value; } wide = {(unsigned)x << 16};
  return wide.value;
}
static inline bfloat16 to_bfloat16(float x) {
  union { float value; unsigned bits; } wide = {x};
  return x != x ? 0x7fc0 : (wide.bits + 0x7fff + (wide.bits >> 16 & 1)) >> 16;  // to nearest, ties to even
}"""
BFLOAT16_AS_BITS = Half("bfloat16", "from_bfloat16", "to_bfloat16", "to_bfloat16", _BFLOAT16)


@dataclass(frozen=True, slots=True)
class Dialect:
    """`float_suffix` tells `expf` from `exp`. `types` has its own spellings, and `preambles` what precedes a type.

    `constant_symbol` declares a constant buffer at file scope. Where there is none, such a buffer is a parameter.
    `array_space` stands before the type of a pointer to an array. `small_int_to_float` is a faster way than a cast
    to convert the int in its braces, which is at most 2048 in magnitude.
    """

    halves: Mapping[str, Half]
    inline: str
    table: str
    restrict: str
    aligned: str
    unroll: str
    infinity: str
    nan: str
    math_header: str
    wraps_signed: bool
    float_suffix: str = "f"
    has_rsqrt: bool = False
    array_space: str = ""
    small_int_to_float: str = ""
    constant_symbol: str = ""
    types: Mapping[str, str] = field(default_factory=dict)
    preambles: Mapping[str, str] = field(default_factory=dict)
    vocabulary: Vocabulary = field(default_factory=Vocabulary)

    def type(self, dtype: str) -> str:
        if dtype in self.halves:
            return self.halves[dtype].type
        return self.types.get(dtype, _COMMON_TYPES[dtype])

    def preamble(self, dtype: str) -> str:
        if dtype in self.halves:
            return self.halves[dtype].preamble
        return self.preambles.get(dtype, "")

    def math_suffix(self, dtype: str) -> str:
        return "" if dtype == "float64" else self.float_suffix
