// CUDA's device language, for a host C++ compiler. It includes no library header and prefixes its own names,
// because a kernel or a tensor may be called anything.
#pragma once
#include "services.h"

static emu_services* emu_host;

#define __global__
#define __device__
#define __host__
#define __constant__ static
#define __launch_bounds__(...)
#define __forceinline__ inline __attribute__((always_inline))
#define __align__(bytes) __attribute__((aligned(bytes)))
// The host compiler does not know that other threads write during a barrier, and would keep stale values.
#define __restrict__
#define __builtin_assume(fact)

#define threadIdx (emu_host->thread)
#define blockIdx (emu_host->block)
#define blockDim (emu_host->block_shape)
#define gridDim (emu_host->grid_shape)
#define __syncthreads() emu_host->barrier(__LINE__)

// Shared arrays have a section to themselves, so that the scheduler can find and poison them.
#ifdef __APPLE__
#define __shared__ static __attribute__((used, section("__DATA,emu_shared")))
extern char emu_shared_start[] __asm("section$start$__DATA$emu_shared");
extern char emu_shared_stop[] __asm("section$end$__DATA$emu_shared");
#else
#define __shared__ static __attribute__((used, section("emu_shared")))
extern __attribute__((visibility("hidden"))) char emu_shared_start[] __asm("__start_emu_shared");
extern __attribute__((visibility("hidden"))) char emu_shared_stop[] __asm("__stop_emu_shared");
#endif
__shared__ char emu_section_exists;

extern "C" {
float expf(float), logf(float), sqrtf(float), tanhf(float), fabsf(float), floorf(float);
float fmodf(float, float), copysignf(float, float), fmaf(float, float, float);
double exp(double), log(double), sqrt(double), tanh(double), fabs(double), floor(double);
double fmod(double, double), copysign(double, double), fma(double, double, double);
float erff(float), sinf(float), cosf(float), rintf(float), powf(float, float);
double erf(double), sin(double), cos(double), rint(double), pow(double, double);
}
// Some C libraries have functions of these names, and others do not.
#define rsqrt(x) (1 / sqrt(x))
#define rsqrtf(x) ((float)rsqrt((double)(x)))

template <class To, class From> __forceinline__ To emu_bits(From from) {
  To to = To();
  __builtin_memcpy(&to, &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return to;
}
__forceinline__ float __int_as_float(int bits) { return emu_bits<float>(bits); }
__forceinline__ int __float_as_int(float value) { return emu_bits<int>(value); }
__forceinline__ double __longlong_as_double(long long bits) { return emu_bits<double>(bits); }

inline void emu_overrun(int line) {
  emu_host->fail(line, "an access is out of bounds: it runs past the end of a shared or local array", 0);
}

// The bounds sanitizer checks only where a vector starts, and lets it start just past the array.
__forceinline__ void emu_check_room(const void* address, unsigned bytes, int line) {
#if __has_builtin(__builtin_dynamic_object_size)
  if (__builtin_dynamic_object_size(address, 0) < bytes) emu_overrun(line);
#endif
}

template <unsigned bytes> __forceinline__ void emu_move(void* to, const void* from) {
  emu_check_room(to, bytes, 0);
  emu_check_room(from, bytes, 0);
  __asm("" : "+r"(to), "+r"(from));  // forget the alignment, which one of the two runs does not keep
  __builtin_memcpy(to, from, bytes);
}

#define EMU_VECTOR(name, bytes, ...)                                                   \
  struct alignas(bytes) name {                                                         \
    __VA_ARGS__;                                                                       \
    name() = default;                                                                  \
    __forceinline__ name(const name& from) { emu_move<bytes>(this, &from); }           \
    __forceinline__ void operator=(const name& from) { emu_move<bytes>(this, &from); } \
  };
EMU_VECTOR(float2, 8, float x, y)
EMU_VECTOR(float4, 16, float x, y, z, w)
EMU_VECTOR(double2, 16, double x, y)
EMU_VECTOR(int2, 8, int x, y)
EMU_VECTOR(int4, 16, int x, y, z, w)
EMU_VECTOR(uint2, 8, unsigned x, y)
EMU_VECTOR(uint4, 16, unsigned x, y, z, w)
#undef EMU_VECTOR

__forceinline__ int emu_lane() { return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % 32; }

template <class T> T __shfl_sync(unsigned mask, T value, int lane, int width = 32) {
  int source = (emu_lane() & -width) | (lane & (width - 1));
  return emu_bits<T>(emu_host->shuffle(mask, emu_bits<unsigned long long>(value), source));
}

template <class T> T __shfl_xor_sync(unsigned mask, T value, int lane_mask, int width = 32) {
  int lane = emu_lane(), source = lane ^ (lane_mask & 31);
  if (source > (lane | (width - 1))) source = lane;  // a later group of lanes is out of reach
  return emu_bits<T>(emu_host->shuffle(mask, emu_bits<unsigned long long>(value), source));
}

// Generated source defines the functions from here on with inline PTX, for NVIDIA's compiler alone.
__forceinline__ unsigned char* dynamic_shared() { return emu_host->dynamic_shared; }

template <int bytes>
__forceinline__ void copy_async(void* to, const void* from, bool valid = true, int line = __builtin_LINE()) {
  static_assert(bytes == 4 || bytes == 8 || bytes == 16, "cp.async copies 4, 8 or 16 bytes");
  emu_check_room(to, bytes, line);
  emu_host->copy(to, from, bytes, valid, line);
}
__forceinline__ void commit_copies() { emu_host->commit(); }
template <int pending> __forceinline__ void wait_copies() { emu_host->wait(pending); }

__forceinline__ float approximate_exp(float x, float y = 0.0f) {
  volatile float rounded = x;
  const float exponent = (rounded - y) * 1.44269504f;
  return exponent < -126 ? 0.0f : (float)pow(2, exponent);
}
__forceinline__ float approximate_quotient(float x, float y) { return x / y; }
__forceinline__ float max_or_nan(float a, float b) {
  return a > b || a != a || (a == b && __float_as_int(b) < 0) ? a : b;
}
__forceinline__ float min_or_nan(float a, float b) { return -max_or_nan(-a, -b); }

#include "tensor_cores.h"

// The compiler's sanitizers call these with a description of the faulty place.
struct emu_type {
  unsigned short kind, info;  // for an integer, `info` is 2 × log2(bits) + is signed
};
struct emu_place {
  const char* file;
  unsigned line, column;
  const emu_type* type;
  union {
    const emu_type* index_type;
    unsigned char log_alignment;
  };
};

#define EMU_HANDLER extern "C" __attribute__((used, no_sanitize("undefined"))) void

EMU_HANDLER __ubsan_handle_out_of_bounds_abort(void* data, void* at) {
  const emu_place* place = (const emu_place*)data;
  long long index = place->index_type->info >> 1 == 5 ? (int)(long long)at : (long long)at;
  emu_host->fail(place->line, "the index %lld is out of bounds for a shared, local or constant array", index);
  __builtin_trap();
}

EMU_HANDLER __ubsan_handle_local_out_of_bounds_abort() {
  emu_overrun(0);
  __builtin_trap();
}

EMU_HANDLER __ubsan_handle_type_mismatch_v1(void* data, void* at) {
  const emu_place* place = (const emu_place*)data;
  long long alignment = 1LL << place->log_alignment;
  if (((long long)at & (alignment - 1)) == 0) emu_overrun(place->line);
  if (emu_host->checks_alignment)
    emu_host->fail(place->line, "misaligned access: the address is not a multiple of %lld bytes", alignment);
}
#undef EMU_HANDLER

struct emu_pointer {
  void* address;
  template <class T> operator T*() const { return (T*)address; }
};

extern "C" __attribute__((visibility("default"))) void emu_connect(emu_services* host, char** start, char** stop) {
  emu_host = host;
  *start = emu_shared_start;
  *stop = emu_shared_stop;
}
