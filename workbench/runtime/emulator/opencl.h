// OpenCL C, in terms of the emulator's CUDA. A sub-group is half a warp.
#pragma once
#include "device.h"
#include "cuda_fp16.h"

#define __kernel extern "C"
#define __global
#define __local __shared__
#define local  // generated source spells it so in a pointer's type, and `__local` where it declares an array
#define __constant const
#define restrict
#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")

enum { CLK_LOCAL_MEM_FENCE = 1, CLK_GLOBAL_MEM_FENCE = 2 };
#define barrier(fences) ((void)(fences), (emu_host->barrier)(__LINE__))

__forceinline__ unsigned long emu_along(emu_dim3 index, int axis) {
  return axis == 0 ? index.x : axis == 1 ? index.y : index.z;
}
__forceinline__ unsigned long get_group_id(int axis) { return emu_along(blockIdx, axis); }
__forceinline__ unsigned long get_local_id(int axis) { return emu_along(threadIdx, axis); }
__forceinline__ unsigned get_sub_group_local_id() { return emu_lane() % 16; }
__forceinline__ unsigned get_sub_group_id() {
  return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) / 16;
}

template <class T> T intel_sub_group_shuffle(T value, unsigned lane) {
  static_assert(sizeof(T) >= 4, "cl_intel_subgroups shuffles nothing narrower than 32 bits");
  if (lane >= 16) emu_host->fail(0, "a shuffle reads lane %lld of a sub-group of 16", lane);
  return __shfl_sync(0xffffu << (emu_lane() & 16), value, lane, 16);
}
template <class T> T intel_sub_group_shuffle_xor(T value, unsigned distance) {
  return intel_sub_group_shuffle(value, get_sub_group_local_id() ^ distance);
}

// OpenCL overloads these, where C has a name for each type.
#define EMU_UNARY(name) \
  __forceinline__ float name(float x) { return name##f(x); }
EMU_UNARY(exp) EMU_UNARY(log) EMU_UNARY(sqrt) EMU_UNARY(tanh) EMU_UNARY(fabs) EMU_UNARY(floor)
EMU_UNARY(erf) EMU_UNARY(sin) EMU_UNARY(cos) EMU_UNARY(rint)
#undef EMU_UNARY
__forceinline__ float pow(float a, float b) { return powf(a, b); }
__forceinline__ float fmod(float a, float b) { return fmodf(a, b); }
__forceinline__ float copysign(float a, float b) { return copysignf(a, b); }

typedef __half half;
__forceinline__ float vload_half(unsigned long at, const half* from) { return __half2float(from[at]); }
__forceinline__ void vstore_half_rte(double value, unsigned long at, half* to) { to[at] = __double2half(value); }

template <class T, int lanes> struct emu_lanes {
  T emu_values[lanes];
};
#define EMU_VECTOR_ACCESS(lanes)                                                                       \
  template <class T> __forceinline__ emu_lanes<T, lanes> vload##lanes(unsigned long at, const T* from) { \
    emu_lanes<T, lanes> vector;                                                                        \
    emu_move<sizeof vector>(&vector, from + at * lanes);                                               \
    return vector;                                                                                     \
  }                                                                                                    \
  template <class T> __forceinline__ void vstore##lanes(emu_lanes<T, lanes> vector, unsigned long at, T* to) { \
    emu_move<sizeof vector>(to + at * lanes, &vector);                                                 \
  }
EMU_VECTOR_ACCESS(2) EMU_VECTOR_ACCESS(4) EMU_VECTOR_ACCESS(8) EMU_VECTOR_ACCESS(16)
#undef EMU_VECTOR_ACCESS
