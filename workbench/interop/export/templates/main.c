// Checks $name against values from the reference evaluator, and then times it. It is both C and C++.
//
//   $command
//   ./${name}_main [--check]
//
// It exits with 0 if the results are right, 1 if they are wrong, and 2 if the kernel cannot run.
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "$header"

enum { POOL = $pool, FENCE = 256, POISON = 0xff, SAMPLES = 7 };
enum dtype { FLOAT16, BFLOAT16, FLOAT32, FLOAT64, INT8, UINT8, INT16, INT32, UINT32, INT64 };

// Some adjacent elements of an output. With a negative tolerance, no value is wrong.
struct span {
  double sum, tolerance;
};

struct array {
  const char* name;
  enum dtype dtype;
  size_t item_bytes, size;
  const uint64_t* pool;  // if it is read; `fill` uses it and the next three
  uint64_t seed, low_bits, side;
  const struct span* spans;  // if it is written
  size_t span_size;
  void* memory;
};

#include "$expected"

static const size_t array_count = sizeof arrays / sizeof *arrays;
static void *workspace, *weights;

static int run_kernel(void);

static void stop(const char* reason) {
  printf("FAILED: %s\n", reason);
  exit(2);
}

// A bad index leaves results that can still be checked, and made-up inputs cannot always avoid one.
static void require(int status) {
  if (status && status != WORKBENCH_BAD_INDEX) stop(${name}_error(status));
}

$device

static int set_up(void) {
$setup
}

static int run_kernel(void) {
$run
}

// Host memory, with a fence of FENCE bytes after it.
static unsigned char* poisoned(size_t bytes) {
  void* memory = malloc(bytes + FENCE);
  if (!memory) stop("there is too little memory");
  return (unsigned char*)memset(memory, POISON, bytes + FENCE);
}

static uint64_t hash_of(uint64_t position, uint64_t seed) {
  uint64_t bits = position + (seed << 48) + 1;
  for (int turn = 0; turn < 3; ++turn) {
    bits *= 0x9e3779b97f4a7c15u;
    bits ^= bits >> 29;
  }
  return bits;
}

// An input gets values from its pool, with other ones on its diagonal if a solver needs that. An output gets NaN.
static void fill(const struct array* array) {
  const size_t bytes = array->size * array->item_bytes;
  unsigned char* host = poisoned(bytes);
  for (size_t at = 0; array->pool && at < array->size; ++at) {
    const uint64_t hash = hash_of(at, array->seed), side = array->side;
    uint64_t pick = array->size <= POOL ? at : (hash >> 48) % POOL;
    if (side) pick = pick % (POOL / 2) + (at / side % side == at % side ? POOL / 2 : 0);
    const uint64_t bits = array->pool[pick] ^ (hash & array->low_bits);
    memcpy(host + at * array->item_bytes, &bits, array->item_bytes);  // little-endian
  }
  copy(array->memory, host, bytes + FENCE);
  free(host);
}

static double from_float16(unsigned bits) {
  const int exponent = bits >> 10 & 31, fraction = bits & 1023;
  double size = exponent ? ldexp(1024.0 + fraction, exponent - 25) : ldexp((double)fraction, -24);
  if (exponent == 31) size = fraction ? NAN : INFINITY;
  return bits >> 15 ? -size : size;
}

static double element(const struct array* array, const unsigned char* host, size_t at) {
  uint64_t bits = 0;
  memcpy(&bits, host + at * array->item_bytes, array->item_bytes);
  if (array->dtype == BFLOAT16) bits <<= 16;
  float single;
  double wide;
  memcpy(&single, &bits, sizeof single);
  memcpy(&wide, &bits, sizeof wide);
  switch (array->dtype) {
    case FLOAT16: return from_float16((unsigned)bits);
    case BFLOAT16: case FLOAT32: return single;
    case FLOAT64: return wide;
    case INT8: return (int8_t)bits;
    case INT16: return (int16_t)bits;
    case INT32: return (int32_t)bits;
    default: return (double)(int64_t)bits;
  }
}

static double sign_at(size_t at) { return hash_of(at, 0) >> 63 ? -1 : 1; }

// A number stands in for what is not one, which would hide the rest of its span.
static double summand(double value) {
  if (isnan(value)) return $nan;
  return isinf(value) ? (value > 0 ? $posinf : $neginf) : value;
}

static int is_fenced(const char* name, const void* memory, size_t bytes) {
  unsigned char fence[FENCE];
  copy(fence, (const char*)memory + bytes, FENCE);
  for (int at = 0; at < FENCE; ++at) {
    if (fence[at] == POISON) continue;
    printf("FAILED: the kernel wrote past the end of %s\n", name);
    return 0;
  }
  return 1;
}

static int is_right(const struct array* array) {
  const size_t bytes = array->size * array->item_bytes;
  unsigned char* host = poisoned(bytes);
  copy(host, array->memory, bytes);
  int is_wrong = 0;
  for (size_t first = 0; first < array->size && !is_wrong; first += array->span_size) {
    const struct span span = array->spans[first / array->span_size];
    const size_t last = first + array->span_size < array->size ? first + array->span_size : array->size;
    double sum = 0;
    for (size_t at = first; at < last; ++at) sum += sign_at(at) * summand(element(array, host, at));
    is_wrong = span.tolerance >= 0 && !(fabs(sum - span.sum) <= span.tolerance);
    if (is_wrong && last - first == 1) {
      printf("FAILED: element %zu of %s is %.10g, and should be %.10g within %.2g\n", first, array->name,
             element(array, host, first), sign_at(first) * span.sum, span.tolerance);
    } else if (is_wrong) {
      printf("FAILED: elements %zu to %zu of %s have the checksum %.10g, and should have %.10g within %.2g\n", first,
             last - 1, array->name, sum, span.sum, span.tolerance);
    }
  }
  free(host);
  return !is_wrong && is_fenced(array->name, array->memory, bytes);
}

static int runs_right(void) {
  for (size_t at = 0; at < array_count; ++at) {
    if (arrays[at].spans) fill(&arrays[at]);
  }
  const int status = run_kernel();
  require(status);
  if (status) printf("note: %s\n", ${name}_error(status));
  for (size_t at = 0; at < array_count; ++at) {
    if (arrays[at].spans && !is_right(&arrays[at])) return 0;
  }
  return is_fenced("the workspace", workspace, ${name}_workspace_bytes());
}

// From beside the program, or else from the current folder.
static void* read_weights(const char* program, size_t bytes) {
  const char* slash = strrchr(program, '/');
  char path[4096];
  snprintf(path, sizeof path, "%.*s$weights", slash ? (int)(slash + 1 - program) : 0, program);
  FILE* file = fopen(path, "rb");
  if (!file) file = fopen("$weights", "rb");
  if (!file) stop("$weights is neither beside the program nor in the current folder");
  void* contents = poisoned(bytes);
  if (fread(contents, 1, bytes + 1, file) != bytes) stop("$weights has the wrong size");
  fclose(file);
  return contents;
}

static int ascending(const void* left, const void* right) {
  return (*(const double*)left > *(const double*)right) - (*(const double*)left < *(const double*)right);
}

static void print_time(void) {
  int runs = 1;
  while (runs < 1 << 20 && microseconds_for(runs) < 5e3) runs *= 2;  // doubles as the warm-up
  double samples[SAMPLES];
  for (int sample = 0; sample < SAMPLES; ++sample) samples[sample] = microseconds_for(runs) / runs;
  qsort(samples, SAMPLES, sizeof *samples, ascending);
  printf("%.3f us for a run (the median of %d samples of %d)\n", samples[SAMPLES / 2], SAMPLES, runs);
}

int main(int argc, char** argv) {
  const int only_checks = argc == 2 && !strcmp(argv[1], "--check");
  if (argc > 1 && !only_checks) stop("the only option is --check");
  const size_t weights_bytes = $weights_bytes, workspace_bytes = ${name}_workspace_bytes();
  if (weights_bytes) weights = read_weights(argv[0], weights_bytes);

  open_device();
  for (size_t at = 0; at < array_count; ++at) {
    arrays[at].memory = allocate(arrays[at].size * arrays[at].item_bytes + FENCE);
    fill(&arrays[at]);
  }
  unsigned char* junk = poisoned(workspace_bytes);
  workspace = allocate(workspace_bytes + FENCE);
  copy(workspace, junk, workspace_bytes + FENCE);
  free(junk);
  require(set_up());
  free(weights);

  int is_passed = runs_right();
  if (is_passed) is_passed = runs_right();  // on what the first run left in the workspace
  if (is_passed) printf("PASSED: $name agrees with the reference evaluator\n");
  if (is_passed && !only_checks) print_time();

  for (size_t at = 0; at < array_count; ++at) release(arrays[at].memory);
  release(workspace);
  return !is_passed;
}
