"""The dialect for processors with no operating system: plain C99, with no header."""

from __future__ import annotations

from dataclasses import replace

from workbench.codegen.c import C, CPrinter
from workbench.codegen.dialects import BFLOAT16_AS_BITS, Half
from workbench.codegen.identifiers import Vocabulary
from workbench.ir.buffer import Buffer

_FLOAT16 = """\
typedef unsigned short float16;
static inline float from_float16(float16 x) {
  union { unsigned bits; float value; } wide = {(x & 0x7fffu) << 13};
  if ((x & 0x7c00) == 0) wide.value = (x & 0x3ff) * 0x1p-24f;
  else wide.bits += (x & 0x7c00) == 0x7c00 ? 0x70000000 : 0x38000000;
  wide.bits |= (x & 0x8000u) << 16;
  return wide.value;
}
static inline float16 to_float16(float x) {  // to nearest, ties to even
  union { float value; unsigned bits; } wide = {x};
  const unsigned sign = wide.bits >> 16 & 0x8000, size = wide.bits &= 0x7fffffff;
  if (size >= 0x47800000) return sign | (size > 0x7f800000 ? 0x7e00 : 0x7c00);
  if (size >= 0x38800000) return sign | (size - 0x38000000 + 0xfff + (size >> 13 & 1)) >> 13;
  wide.value += 0.5f;  // floats near 0.5 are as far apart as subnormal halves
  return sign | (wide.bits & 0x7ff);
}"""

_DOUBLE_TO_FLOAT16 = """\
static inline float16 double_to_float16(double x) {
  union { float value; unsigned bits; } odd = {(float)x};  // rounded to odd, so that rounding again is harmless
  if (odd.value != x && x == x && !(odd.bits & 1)) odd.bits += (odd.value < x) == (x > 0) ? 1 : -1;
  return to_float16(odd.value);
}"""

_MATH = """\
// A freestanding compiler need not have <math.h>. Only the functions that are called must be linked in.
float expf(float), logf(float), sqrtf(float), tanhf(float), fabsf(float), floorf(float);
double exp(double), log(double), sqrt(double), tanh(double), fabs(double), floor(double);
float erff(float), sinf(float), cosf(float), rintf(float);
double erf(double), sin(double), cos(double), rint(double);
float fmodf(float, float), copysignf(float, float), powf(float, float);
double fmod(double, double), copysign(double, double), pow(double, double);"""

C99 = replace(
    C,
    halves={
        "float16": Half("float16", "from_float16", "to_float16", "double_to_float16", _FLOAT16, _DOUBLE_TO_FLOAT16),
        "bfloat16": BFLOAT16_AS_BITS,
    },
    infinity="(1.0f / 0.0f)",
    nan="(0.0f / 0.0f)",
    math_header=_MATH,
    wraps_signed=False,
    vocabulary=Vocabulary(r"(from|to|double_to)_float16 | workspace | vtcm | WORKBENCH_\w+"),
)


class C99Printer(CPrinter):
    dialect = C99

    def _is_aligned(self, buffer: Buffer) -> bool:
        return False
