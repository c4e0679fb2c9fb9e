// Two 16-bit floats in one register. A float has over twice their digits, so rounding its result is rounding once.
#pragma once

#define EMU_PAIR_OPERATION(pair, widen, narrow, name, result)                                      \
  inline pair name(pair left, pair right) {                                                        \
    auto of = [](float a, float b) { return result; };                                             \
    return {narrow(of(widen(left.x), widen(right.x))), narrow(of(widen(left.y), widen(right.y)))}; \
  }

#define EMU_PAIR(pair, scalar, widen, narrow, both)                                                \
  struct alignas(4) pair {                                                                         \
    scalar x, y;                                                                                   \
  };                                                                                               \
  inline pair both(scalar value) { return {value, value}; }                                        \
  inline pair __hneg2(pair a) { return emu_bits<pair>(emu_bits<unsigned>(a) ^ 0x80008000u); }      \
  inline pair __habs2(pair a) { return emu_bits<pair>(emu_bits<unsigned>(a) & 0x7fff7fffu); }      \
  EMU_PAIR_OPERATION(pair, widen, narrow, __hadd2_rn, a + b)                                       \
  EMU_PAIR_OPERATION(pair, widen, narrow, __hsub2_rn, a - b)                                       \
  EMU_PAIR_OPERATION(pair, widen, narrow, __hmul2_rn, a * b)                                       \
  EMU_PAIR_OPERATION(pair, widen, narrow, __hmax2_nan, a > b || a != a ? a : b)                    \
  EMU_PAIR_OPERATION(pair, widen, narrow, __hmin2_nan, a < b || a != a ? a : b)
