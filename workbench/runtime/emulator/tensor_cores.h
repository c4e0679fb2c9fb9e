// mma.sync and ldmatrix. The layouts are spelled as the PTX manual spells them, and share nothing with the compiler's.
#pragma once
#include "cuda_fp16.h"

struct emu_f32 {
  typedef float stored;
  static float read(float x) { return x; }
  static float write(float x) { return x; }
};
struct emu_tf32 {  // the hardware ignores the last 13 bits
  typedef unsigned stored;
  static float read(unsigned bits) { return emu_bits<float>(bits & ~0x1fffu); }
};
struct emu_bf16 {
  typedef unsigned short stored;
  static float read(unsigned short bits) { return emu_bits<float>((unsigned)bits << 16); }
};
struct emu_f16 {
  typedef __half stored;
  static float read(__half x) { return __half2float(x); }
  static __half write(float x) { return __double2half(x); }
};
template <class T> struct emu_integer {  // sums wrap
  typedef T stored;
  static unsigned read(T x) { return x; }
  static T write(unsigned x) { return x; }
};
typedef emu_integer<signed char> emu_s8;
typedef emu_integer<unsigned char> emu_u8;
typedef emu_integer<int> emu_s32;

// Lane 4 * group + place has, in register r of A: row group + 8 * (r % 2), from column (place + 4 * (r / 2)) * packed;
// in register r of B: column group, from row (place + 4 * r) * packed; and in element i of C: row group + 8 * (i / 2),
// column 2 * place + i % 2. With only 8 rows, A has one register.
template <int m, int k, class A, class B, class C> void emu_mma(void* sums, const void* a, const void* b, int line) {
  enum { packed = 4 / sizeof(typename A::stored), a_bytes = m * k / packed / 8, b_bytes = k / packed };
  char offer[EMU_OFFER];
  __builtin_memcpy(offer, a, a_bytes);
  __builtin_memcpy(offer + a_bytes, b, b_bytes);
  const char* lanes = emu_host->gather(offer, a_bytes + b_bytes, line);
  const int group = emu_lane() / 4, place = emu_lane() % 4;
  for (int i = 0; i < m / 4; ++i) {
    typename C::stored& element = ((typename C::stored*)sums)[i];
    auto total = C::read(element);
    for (int term = 0; term < k; ++term) {
      const int holder = term / packed % 4, half = term / packed / 4, column = 2 * place + i % 2;
      const char* left = lanes + (4 * group + holder) * EMU_OFFER + 4 * (i / 2 + 2 * half);
      const char* right = lanes + (4 * column + holder) * EMU_OFFER + a_bytes + 4 * half;
      total += A::read(((const typename A::stored*)left)[term % packed]) *
               B::read(((const typename B::stored*)right)[term % packed]);
    }
    element = C::write(total);
  }
}

#define EMU_MMA(name, m, k, A, B, C)                                                                    \
  __forceinline__ void name(void* c, const void* a, const void* b, int line = __builtin_LINE()) {       \
    emu_check_room(c, m / 4 * sizeof(emu_##C::stored), line);                                           \
    emu_mma<m, k, emu_##A, emu_##B, emu_##C>(c, a, b, line);                                            \
  }
#define EMU_MMA_BYTES(shape, m, k)           \
  EMU_MMA(shape##_s8_s32, m, k, s8, s8, s32) \
  EMU_MMA(shape##_u8_s32, m, k, u8, u8, s32) \
  EMU_MMA(shape##_s8_u8_s32, m, k, s8, u8, s32) EMU_MMA(shape##_u8_s8_s32, m, k, u8, s8, s32)
EMU_MMA(mma_m16n8k16_f16_f32, 16, 16, f16, f16, f32)
EMU_MMA(mma_m16n8k16_f16_f16, 16, 16, f16, f16, f16)
EMU_MMA(mma_m16n8k8_f16_f32, 16, 8, f16, f16, f32)
EMU_MMA(mma_m16n8k8_f16_f16, 16, 8, f16, f16, f16)
EMU_MMA(mma_m16n8k16_bf16_f32, 16, 16, bf16, bf16, f32)
EMU_MMA(mma_m16n8k8_bf16_f32, 16, 8, bf16, bf16, f32)
EMU_MMA(mma_m16n8k8_tf32_f32, 16, 8, tf32, tf32, f32)
EMU_MMA_BYTES(mma_m16n8k32, 16, 32)
EMU_MMA_BYTES(mma_m8n8k16, 8, 16)
#undef EMU_MMA_BYTES
#undef EMU_MMA

// cvt.rna: to nearest, with ties away from zero.
inline float mma_widen_f16(unsigned short bits) { return __half2float(emu_bits<__half>(bits)); }
inline float mma_round_tf32(float x) { return x != x ? x : emu_bits<float>((emu_bits<unsigned>(x) + 0x1000) & ~0x1fffu); }

// Lanes 8 * r to 8 * r + 7 give the rows of matrix r. In register r, lane 4 * group + place gets the elements
// 2 * place and 2 * place + 1 of that matrix's row `group`, or if transposed of its column.
template <int count, bool transposed> void emu_ldmatrix(void* fragment, const void* row, int line) {
  unsigned short offer[8] = {};
  if (emu_lane() < 8 * count) {
    if ((unsigned long long)row % 16) emu_host->fail(line, "a row of ldmatrix is not aligned to 16 bytes", 0);
    if (!emu_host->is_shared(row, 16)) emu_host->fail(line, "a row of ldmatrix is outside shared memory", 0);
    __builtin_memcpy(offer, row, 16);
  }
  const char* lanes = emu_host->gather(offer, 16, line);
  for (int i = 0; i < 2 * count; ++i) {
    const int group = emu_lane() / 4, along = emu_lane() % 4 * 2 + i % 2;
    const unsigned short* own = (const unsigned short*)(lanes + (i / 2 * 8 + (transposed ? along : group)) * EMU_OFFER);
    ((unsigned short*)fragment)[i] = own[transposed ? group : along];
  }
}

#define EMU_LDMATRIX(name, count, transposed)                                               \
  __forceinline__ void name(void* fragment, const void* row, int line = __builtin_LINE()) { \
    emu_check_room(fragment, 4 * count, line);                                              \
    emu_ldmatrix<count, transposed>(fragment, row, line);                                   \
  }
EMU_LDMATRIX(ldmatrix_x1, 1, false)
EMU_LDMATRIX(ldmatrix_x2, 2, false)
EMU_LDMATRIX(ldmatrix_x4, 4, false)
EMU_LDMATRIX(ldmatrix_x1_trans, 1, true)
EMU_LDMATRIX(ldmatrix_x2_trans, 2, true)
EMU_LDMATRIX(ldmatrix_x4_trans, 4, true)
#undef EMU_LDMATRIX
