/* Runs and times a CPU kernel's launches without Python in the loop. */
#include <time.h>

#define EXPORT __attribute__((visibility("default")))

typedef void launcher(long long number, void** arrays, const long long* counters);

/* Each row of `calls` is a launch's number, then its counters. */
struct plan {
  launcher* launch;
  void** arrays;
  const long long* calls;
  long long rows, width;
};

EXPORT void run_plan(const struct plan* plan) {
  const long long* end = plan->calls + plan->rows * plan->width;
  for (const long long* row = plan->calls; row < end; row += plan->width) plan->launch(row[0], plan->arrays, row + 1);
}

/* Microseconds that `rounds` runs of `plan` take. */
EXPORT double time_plan(const struct plan* plan, long long rounds) {
  struct timespec start, end;
  clock_gettime(CLOCK_MONOTONIC, &start);
  for (long long round = 0; round < rounds; ++round) run_plan(plan);
  clock_gettime(CLOCK_MONOTONIC, &end);
  return (end.tv_sec - start.tv_sec) * 1e6 + (end.tv_nsec - start.tv_nsec) * 1e-3;
}
