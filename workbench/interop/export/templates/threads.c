#ifndef WORKBENCH_THREADS
#define WORKBENCH_THREADS $cores
#endif

#include <sched.h>
#include <unistd.h>

#undef EXPORT
#define EXPORT static
$pool
static void workbench_start_threads(void) {
#ifdef __linux__
  cpu_set_t allowed;
  const long cores = sched_getaffinity(0, sizeof allowed, &allowed) ? sysconf(_SC_NPROCESSORS_ONLN) : CPU_COUNT(&allowed);
#else
  const long cores = sysconf(_SC_NPROCESSORS_ONLN);
#endif
  start_threads(cores < WORKBENCH_THREADS ? cores : WORKBENCH_THREADS, 8 << 20);
}

// A loop that finds the threads busy with another call runs on its caller's.
static void workbench_parallel_for(
    workbench_task* run, const workbench_argument* arguments, long long start, long long stop, int threads) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, workbench_start_threads);
  parallel_for((task*)run, arguments, start, stop, threads);
}
