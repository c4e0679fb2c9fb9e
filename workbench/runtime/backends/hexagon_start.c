/* What a Hexagon kernel needs around it to run as a Linux program with no C library.

   The input is 64-bit numbers and raw bytes: the count of arrays; for each, its size, whether it is read-only and its
   contents; the count of calls and their width; each call, as a launch's number and its counters; and last the
   count and positions of the arrays to write out. */
typedef __SIZE_TYPE__ size_t;

enum { READ = 63, WRITE = 64, EXIT = 93, MMAP = 222, MPROTECT = 226 };
enum { PAGE = 1 << 16, GUARD = 4 * PAGE, VECTOR = 128, PRIVATE_AND_ANONYMOUS = 0x22 };
enum { READABLE = 1, WRITABLE = 2 };
enum { NO_MEMORY = 2, BROKEN_PIPE = 3 };

void workbench_launch(long long number, void** arrays, const long long* counters);

static long system_call(long number, long a, long b, long c, long d) {
  register long r0 __asm__("r0") = a, r1 __asm__("r1") = b, r2 __asm__("r2") = c, r3 __asm__("r3") = d;
  register long r4 __asm__("r4") = -1, r5 __asm__("r5") = 0, r6 __asm__("r6") = number;
  __asm__ volatile("trap0(#1)" : "+r"(r0) : "r"(r1), "r"(r2), "r"(r3), "r"(r4), "r"(r5), "r"(r6) : "memory");
  return r0;
}

static void transfer(long direction, void* data, size_t size) {
  for (char* at = data; size;) {
    const long moved = system_call(direction, direction == WRITE, (long)at, size, 0);
    if (moved <= 0) system_call(EXIT, BROKEN_PIPE, 0, 0, 0);
    at += moved, size -= moved;
  }
}

static long long number(void) {
  long long value;
  transfer(READ, &value, sizeof value);
  return value;
}

/* The next `size` bytes of input. An inaccessible page follows the one vector that a kernel may load past them. */
static void* guarded(size_t size, int read_only) {
  const size_t readable = (size + 2 * VECTOR - 1) & -VECTOR, span = (readable + PAGE - 1) & -PAGE;
  const long region = system_call(MMAP, 0, span + 2 * GUARD, 0, PRIVATE_AND_ANONYMOUS), pages = region + GUARD;
  if (region % PAGE || system_call(MPROTECT, pages, span, READABLE | WRITABLE, 0)) system_call(EXIT, NO_MEMORY, 0, 0, 0);
  void* array = (void*)(pages + span - readable);
  transfer(READ, array, size);
  if (read_only) system_call(MPROTECT, pages, span, READABLE, 0);
  return array;
}

void _start(void) {
  const int count = number();
  void* arrays[count];
  size_t sizes[count];
  for (int at = 0; at < count; ++at) {
    sizes[at] = number();
    arrays[at] = guarded(sizes[at], number());
  }
  const int calls = number(), width = number();
  long long call[width];
  for (int done = 0; done < calls; ++done) {
    transfer(READ, call, sizeof call);
    workbench_launch(call[0], arrays, call + 1);
  }
  for (int wanted = number(); wanted; --wanted) {
    const int at = number();
    transfer(WRITE, arrays[at], sizes[at]);
  }
  system_call(EXIT, 0, 0, 0, 0);
}

/* The compiler calls these two unasked. With them here, most kernels link without its runtime library. */
void* memset(void* to, int value, size_t size) {
  while (size--) ((char*)to)[size] = value;
  return to;
}

void* memcpy(void* to, const void* from, size_t size) {
  while (size--) ((char*)to)[size] = ((const char*)from)[size];
  return to;
}

#ifdef WITH_RUNTIME_LIBRARY /* which has every math function that a kernel calls but these */
double exp(double), log(double), fma(double, double, double);

double copysign(double size, double sign) {
  union { double value; unsigned long long bits; } result = {size}, from = {sign};
  result.bits ^= (result.bits ^ from.bits) & 1ull << 63;
  return result.value;
}

float copysignf(float size, float sign) { return copysign(size, sign); }

double tanh(double x) {
  const double size = copysign(x, 1), square = x * x;
  if (!(size < 1)) return copysign(1 - 2 / (exp(2 * size) + 1), x);
  double fraction = 21; /* Lambert's continued fraction, as the formula above would cancel */
  for (int odd = 19; odd > 0; odd -= 2) fraction = odd + square / fraction;
  return x / fraction;
}

float tanhf(float x) { return tanh(x); }

double rint(double x) {
  const double size = copysign(x, 1);
  return size < 0x1p52 ? copysign(size + 0x1p52 - 0x1p52, x) : x;
}

float rintf(float x) { return rint(x); }

double erf(double x) {
  const double size = copysign(x, 1), square = x * x, slope = 1.1283791670955126 * exp(-square);
  if (size < 1.5) { /* x + 2x^3/3 + 4x^5/15 + ..., times the slope */
    double sum = 1;
    for (int odd = 61; odd > 1; odd -= 2) sum = 1 + sum * 2 * square / odd;
    return x * (sum * slope);
  }
  double fraction = size; /* Laplace's continued fraction for 1 - erf */
  for (int n = 120; n > 0; --n) fraction = size + n / (2 * fraction);
  return copysign(1 - slope / (2 * fraction), x);
}

float erff(float x) { return erf(x); }

/* What `high`, which is log(x) rounded, lacks of it. x is m times 2 to the n, and log(m) = 2s + 2s^3/3 + ... */
static double rest_of_log(double x, double high) {
  const double n = rint(high * 1.4426950408889634);
  double m = x, series = 0;
  for (int step = 0; step < n; ++step) m /= 2;
  for (int step = 0; step > n; --step) m *= 2;
  const double s = (m - 1) / (m + 1), lost = fma(-s, m - 1, m - 1 - 2 * s) / (m + 1);
  for (int odd = 27; odd > 1; odd -= 2) series = (series + 2.0 / odd) * s * s;
  return n * 0x1.62e42fee00000p-1 - high + 2 * s + (s * series + 2 * lost + n * 0x1.a39ef35793c76p-33);
}

double pow(double x, double y) {
  const double size = copysign(x, 1), high = log(size), infinity = __builtin_inf();
  const int is_whole = rint(y) == y, is_odd = is_whole && rint(y / 2) != y / 2;
  if (y == 0 || x == 1) return 1;
  if (x < 0 && size < infinity && !is_whole) return __builtin_nan("");
  double result = size == 1 ? 1 : exp(y * high);
  if (size != 1 && result > 0 && result < infinity) /* exp magnifies what the logarithm and the product lost */
    result *= 1 + (fma(y, high, -(y * high)) + y * rest_of_log(size, high));
  return is_odd ? copysign(result, x) : result;
}

float powf(float x, float y) { return pow(x, y); }
#endif
