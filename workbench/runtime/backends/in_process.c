/* Runs a CPU kernel in the process that calls it. This follows timer.c, threads.c and the emulator's fiber.h.

   Kernels keep local arrays on the stack, and a caller's thread may have little. So every thread that runs kernel code
   first moves to a large stack of its own.

   Long kernels give their parallel loops to the process's OpenMP threads, if it has any: those spin for a while after
   their owner's loops, and would keep our pool off the cores. Short ones use the pool, which unlike OpenMP never waits
   for a thread to turn up. So do all kernels for a while once OpenMP has waited long, as it does on a busy machine.
   And so does a forked child, where OpenMP would hang. */
#include <string.h>
#include <sys/mman.h>

enum {
  GUARD_BYTES = 1 << 20,
  LONG_WAIT_NS = 500000, /* far more than waking takes, and less than a turn on a shared core */
  PAUSE_PER_WAIT = 20,   /* so such waits cost about a twentieth of the time at most */
  LONGEST_PAUSE_NS = 2000000000,
};

/* GOMP_parallel and omp_get_thread_num, which the libraries of GNU, LLVM and Intel all have. */
static void (*openmp_parallel)(void (*function)(void*), void* data, unsigned threads, unsigned flags);
static int (*openmp_thread)(void);

static _Atomic long long openmp_paused_until;

static size_t large_stack_bytes;
static pthread_key_t stack_key;
static pthread_mutex_t starting = PTHREAD_MUTEX_INITIALIZER;

static _Thread_local struct {
  char* stack;
  void* way_back; /* set while this thread is on `stack` */
  void (*function)(void*);
  void* data;
  int most_threads, is_long;
} own;

static void enter(void) {
  void* finished;
  own.function(own.data);
  switch_fiber(&finished, own.way_back);
}

/* Returns 0 if there is no memory for a stack, and then has run nothing. */
static int on_large_stack(void (*function)(void*), void* data) {
  if (own.way_back) {
    function(data);
    return 1;
  }
  if (!own.stack) {
    char* stack = mmap(0, large_stack_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON | MAP_NORESERVE, -1, 0);
    if (stack == MAP_FAILED) return 0;
    mprotect(stack, GUARD_BYTES, PROT_NONE);
    pthread_setspecific(stack_key, own.stack = stack);
  }
  own.function = function;
  own.data = data;
  switch_fiber(&own.way_back, new_fiber(own.stack + large_stack_bytes, enter));
  own.way_back = 0;
  return 1;
}

static void free_stack(void* stack) { munmap(stack, large_stack_bytes); }

/* As in the pool, each thread starts on the same iterations in every run, and then helps the others. */
struct team_loop {
  task* run;
  const void* arguments;
  int threads;
  struct share {
    _Alignas(APART) _Atomic long long next;
    long long stop, least;
  }* shares;
  _Atomic long long began, ended; /* about when the first iteration began and the last one ended */
};

static void take_shares(void* data) {
  struct team_loop* it = data;
  const int self = openmp_thread();
  int has_worked = 0;
  for (int step = 0; step < it->threads; ++step) {
    struct share* share = &it->shares[(self + step) % it->threads];
    for (long long first = share->next; first < share->stop;) {
      const long long left = share->stop - first;
      const long long wanted = left / 3 > share->least ? left / 3 : share->least;
      const long long last = first + (wanted < left ? wanted : left);
      if (!atomic_compare_exchange_weak(&share->next, &first, last)) continue;
      if (!it->began) it->began = now_ns();
      it->run(it->arguments, first, last, self);
      has_worked = 1;
      first = share->next;
    }
  }
  if (has_worked) it->ended = now_ns();
}

/* A thread that gets no stack leaves its share to the others. The caller has one already. */
static void join_team(void* data) { on_large_stack(take_shares, data); }

static void on_openmp(task* run, const void* arguments, long long start, long long iterations, int threads) {
  struct share shares[threads];
  for (int each = 0; each < threads; ++each) {
    atomic_init(&shares[each].next, start + iterations * each / threads);
    shares[each].stop = start + iterations * (each + 1) / threads;
    shares[each].least = iterations / (threads * PIECES_PER_THREAD) + 1;
  }
  struct team_loop it = {run, arguments, threads, shares};
  const long long called = now_ns();
  openmp_parallel(join_team, &it, threads, 0);
  const long long returned = now_ns();

  const long long waited = (returned - called) - (it.ended - it.began);
  const long long pause = waited * PAUSE_PER_WAIT;
  if (waited > LONG_WAIT_NS) openmp_paused_until = returned + (pause < LONGEST_PAUSE_NS ? pause : LONGEST_PAUSE_NS);
}

EXPORT void parallel_for_here(task* run, const void* arguments, long long start, long long stop, int threads) {
  const long long iterations = stop - start;
  if (threads > own.most_threads) threads = own.most_threads;
  if (threads > iterations) threads = iterations > 0 ? iterations : 0;
  if (threads > 1 && own.is_long && openmp_parallel && now_ns() > openmp_paused_until) {
    on_openmp(run, arguments, start, iterations, threads);
    return;
  }
  if (threads > 1) {
    pthread_mutex_lock(&starting);
    if (threads > started) start_threads(threads, large_stack_bytes);
    pthread_mutex_unlock(&starting);
  }
  parallel_for(run, arguments, start, stop, threads);
}

static void run_given(void* plan) { run_plan(plan); }

/* Run `plan` on `arrays`, with at most `threads` threads. Returns 0 if there is no memory for a stack. */
EXPORT int run_here(const struct plan* plan, void** arrays, int threads, int is_long) {
  struct plan given = *plan;
  given.arrays = arrays;
  own.most_threads = threads;
  own.is_long = is_long;
  return on_large_stack(run_given, &given);
}

/* A child has only the thread that forked, whatever the others were doing. */
static void forget_threads(void) {
  openmp_parallel = 0;
  memset(pool, 0, started * sizeof *pool);
  started = 0;
  atomic_flag_clear(&in_use);
  pthread_mutex_init(&starting, 0);
}

static void prepare(void) {
  pthread_key_create(&stack_key, free_stack);
  pthread_atfork(0, 0, forget_threads);
}

/* Call this first. The two functions of OpenMP may be null. */
EXPORT void set_up(size_t stack_bytes, void* parallel, void* thread) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, prepare);
  large_stack_bytes = stack_bytes;
  openmp_thread = thread;
  openmp_parallel = parallel;
}
