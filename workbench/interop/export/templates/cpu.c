// From Loop Workbench. $header describes the functions.
#ifdef __cplusplus
#error "This file is C. Compile it with cc -c, or put -x c before it and -x none after it. C++ can include the header."
#endif
#if defined(__FAST_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "This kernel relies on IEEE arithmetic. Compile it with -fno-fast-math, and not with -Ofast."
#endif
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
typedef char workbench_needs_32_bit_int[sizeof(int) == 4 ? 1 : -1];

// All that right results need is set here, and not left to the command line.
#if defined(__clang__)
#pragma float_control(precise, on)
#pragma clang fp contract(fast)
#elif defined(__GNUC__)
#pragma GCC optimize("wrapv", "no-strict-aliasing", "no-unsafe-math-optimizations", "no-associative-math")
#pragma GCC optimize("no-reciprocal-math", "signed-zeros", "no-math-errno", "fp-contract=fast")
$pragmas
#endif

#ifdef __GNUC__
#pragma GCC diagnostic ignored "-Wpragmas"
#pragma GCC diagnostic ignored "-Wunknown-pragmas"
#pragma GCC diagnostic ignored "-Wpsabi"
#pragma GCC diagnostic ignored "-Wparentheses"
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wunused-function"
#pragma GCC diagnostic ignored "-Wunused-parameter"
#pragma GCC diagnostic ignored "-Wunused-variable"
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"
// Launches that were inlined would have their arrays on the stack together.
#define workbench_noinline __attribute__((noinline))
#define workbench_copy __builtin_memcpy
#else
#define workbench_noinline
static void workbench_copy(void* to, const void* from, unsigned long long bytes) {
  while (bytes--) ((char*)to)[bytes] = ((const char*)from)[bytes];
}
#endif

#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

// GCC 12 misaligns arrays in x86's red zone. Only a function that calls no other uses that zone.
#if defined(__GNUC__) && !defined(__clang__) && defined(__x86_64__)
static __attribute__((noipa)) void workbench_no_red_zone(void) {}
#else
#define workbench_no_red_zone()
#endif

$launches
#include "$header"

$functions
$threads
