// IEEE half precision as a storage type. Not every host compiler has _Float16 in C++, so this works on the bits.
#pragma once
#include "pairs.h"

struct __half {
  unsigned short emu_value;
};

inline float __half2float(__half half) {
  unsigned sign = (half.emu_value & 0x8000u) << 16, magnitude = (half.emu_value & 0x7fffu) << 13;
  if (magnitude >= 0x7c00u << 13) return emu_bits<float>(sign | 0x7f800000u | magnitude);
  return emu_bits<float>(sign | magnitude) * 0x1p112f;  // corrects the exponent's bias, for subnormals too
}

inline __half __double2half(double value) {
  unsigned short sign = emu_bits<unsigned long long>(value) >> 48 & 0x8000;
  double size = fabs(value);
  if (!(size < 65520)) return {(unsigned short)(sign | (size == size ? 0x7c00 : 0x7fff))};
  int exponent = size < 0x1p-14 ? -14 : (int)(emu_bits<unsigned long long>(size) >> 52) - 1023;
  // Next to 2^(exponent + 42), a double's last bit is worth the same as the half's, so adding rounds to even.
  unsigned long long anchor = (unsigned long long)(exponent + 42 + 1023) << 52;
  unsigned long long steps = emu_bits<unsigned long long>(emu_bits<double>(anchor) + size) - anchor;
  return {(unsigned short)(sign | (((exponent + 14) << 10) + steps))};
}

inline __half __float2half(float value) { return __double2half(value); }

EMU_PAIR(__half2, __half, __half2float, __float2half, __half2half2)
