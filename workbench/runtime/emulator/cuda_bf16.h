// bfloat16 as a storage type: the upper half of a float.
#pragma once
#include "pairs.h"

struct __nv_bfloat16 {
  unsigned short emu_value;
};

inline float __bfloat162float(__nv_bfloat16 half) { return emu_bits<float>((unsigned)half.emu_value << 16); }

inline __nv_bfloat16 __float2bfloat16(float value) {
  unsigned bits = emu_bits<unsigned>(value);
  if (value != value) return {(unsigned short)(bits >> 16 | 0x40)};
  return {(unsigned short)((bits + 0x7fff + (bits >> 16 & 1)) >> 16)};  // to nearest, ties to even
}

EMU_PAIR(__nv_bfloat162, __nv_bfloat16, __bfloat162float, __float2bfloat16, __bfloat162bfloat162)
