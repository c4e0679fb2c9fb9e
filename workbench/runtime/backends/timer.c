/* Times CPU kernels without Python in the loop. Built once; loading it also shows whether OpenMP works. */
#include <time.h>

#define EXPORT __attribute__((visibility("default")))

typedef void launcher(long long number, void** arrays, const long long* counters);

/* Microseconds that `rounds` passes over `plan` take. Each row is a launch's number, then its counters. */
EXPORT double time_plan(launcher* launch, void** arrays, const long long* plan, long long rows, long long width,
                        long long rounds) {
  struct timespec start, end;
  clock_gettime(CLOCK_MONOTONIC, &start);
  for (long long round = 0; round < rounds; ++round)
    for (const long long* row = plan; row < plan + rows * width; row += width) launch(row[0], arrays, row + 1);
  clock_gettime(CLOCK_MONOTONIC, &end);
  return (end.tv_sec - start.tv_sec) * 1e6 + (end.tv_nsec - start.tv_nsec) * 1e-3;
}

/* Ask for `wanted` threads in later parallel loops, and return how many there really are. */
EXPORT int use_threads(int wanted) {
  int started = 0;
#ifdef _OPENMP
  void omp_set_num_threads(int);
  omp_set_num_threads(wanted);
#endif
#pragma omp parallel reduction(+ : started)
  started += 1;
  return started;
}
