/* The threads that run parallel loops. It needs only POSIX threads, so it serves every compiler.

   A loop is cut into pieces, and each thread is dealt a range of adjacent ones: the same in every run of the loop, so
   its data stays in one core's cache. A thread works from the front of its own range, then steals from the back of the
   others'. The caller is thread 0. It waits only for pieces that are being run, never for a thread to turn up. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <time.h>

#ifndef EXPORT
#define EXPORT __attribute__((visibility("default")))
#endif

#ifdef __APPLE__ /* which has no unnamed POSIX semaphores */
#include <dispatch/dispatch.h>
typedef dispatch_semaphore_t semaphore;
static void semaphore_init(semaphore* it) { *it = dispatch_semaphore_create(0); }
static void semaphore_post(semaphore* it) { dispatch_semaphore_signal(*it); }
static void semaphore_wait(semaphore* it) { dispatch_semaphore_wait(*it, DISPATCH_TIME_FOREVER); }
#else
#include <semaphore.h>
typedef sem_t semaphore;
static void semaphore_init(semaphore* it) { sem_init(it, 0, 0); }
static void semaphore_post(semaphore* it) { sem_post(it); }
static void semaphore_wait(semaphore* it) { while (sem_wait(it)) continue; }
#endif

enum {
  MOST_THREADS = 1024,
  PIECES_PER_THREAD = 32,
  LONG_SPIN_NS = 50000, /* a few times what sleeping and waking cost */
  BRIEF_SPIN_NS = 2000,
  APART = 128, /* bytes; some processors fetch cache lines in pairs */
};

typedef void task(const void* arguments, long long first, long long last, int worker);

/* The pieces from `first` to `last` that nobody has taken, of a loop for `threads` threads.
   A thread reads `loop` only once it has taken some, and so a late one cannot mistake one loop for the next. */
typedef union {
  struct { uint16_t first, last, threads, unused; };
  uint64_t bits;
} range;

static struct thread {
  _Alignas(APART) _Atomic uint64_t range;
  atomic_int asleep;
  unsigned failed_spins;
  semaphore alarm;
} pool[MOST_THREADS];

static struct {
  _Alignas(APART) task* run;
  const void* arguments;
  long long start, iterations;
  int pieces;
  _Alignas(APART) atomic_int unfinished; /* pieces */
} loop;

static int started;
static atomic_flag in_use = ATOMIC_FLAG_INIT;

static long long now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static void relax(void) {
#if defined(__x86_64__)
  __asm__ volatile("pause");
#elif defined(__aarch64__)
  __asm__ volatile("isb");
#endif
}

static int has_pieces(int self) {
  const range own = {.bits = pool[self].range};
  return own.first < own.last;
}

static int is_finished(int self) { return loop.unfinished == 0; }

/* Spinning is in vain when the awaited thread has no core, and may even keep it off this one. After two such spins in
   a row most are brief, and a long one now and then finds out whether things have changed. */
static int spin_until(int ready(int), int self) {
  unsigned* failures = &pool[self].failed_spins;
  const int allowed_ns = *failures < 2 || *failures % 32 == 0 ? LONG_SPIN_NS : BRIEF_SPIN_NS;
  for (long long deadline = 0;;) {
    for (int spin = 0; spin < 16; ++spin) {
      if (ready(self)) {
        if (spin || deadline) *failures = 0;
        return 1;
      }
      relax();
    }
    const long long now = now_ns();
    if (!deadline) deadline = now + allowed_ns;
    if (now > deadline) {
      ++*failures;
      return 0;
    }
  }
}

/* Whoever clears `asleep` for another thread owes it one post. */
static void wait_until(int ready(int), int self) {
  while (!spin_until(ready, self)) {
    pool[self].asleep = 1;
    if (ready(self) && atomic_exchange(&pool[self].asleep, 0)) return;
    semaphore_wait(&pool[self].alarm);
  }
}

static void wake(int other) {
  if (pool[other].asleep && atomic_exchange(&pool[other].asleep, 0)) semaphore_post(&pool[other].alarm);
}

static long long first_iteration(int piece) { return loop.start + loop.iterations * piece / loop.pieces; }

/* Run what is left of the range of `owner`, a third at a time, so that the last takes are small. */
static void drain(int self, int owner) {
  int done = 0;
  range seen = {.bits = pool[owner].range};
  while (seen.first < seen.last && self < seen.threads) {
    const int count = (seen.last - seen.first + 2) / 3;
    const int first = self == owner ? seen.first : seen.last - count;
    range rest = seen;
    if (self == owner) rest.first += count;
    else rest.last -= count;
    if (!atomic_compare_exchange_weak(&pool[owner].range, &seen.bits, rest.bits)) continue;
    loop.run(loop.arguments, first_iteration(first), first_iteration(first + count), self);
    done += count;
    seen.bits = pool[owner].range;
  }
  if (done && atomic_fetch_sub(&loop.unfinished, done) == done && self) wake(0);
}

static void take_part(int self) {
  const range own = {.bits = pool[self].range};
  drain(self, self);
  for (int step = 1; step < own.threads && !is_finished(self); ++step) drain(self, (self + step) % own.threads);
}

static void* help(void* number) {
  for (const int self = (intptr_t)number;;) {
    wait_until(has_pieces, self);
    take_part(self);
  }
  return 0;
}

/* Start threads until there are `wanted`, the caller included. Returns how many a loop that wants so many will get. */
EXPORT int start_threads(int wanted, size_t stack_bytes) {
  if (!started) semaphore_init(&pool[started++].alarm);
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, stack_bytes);
  for (pthread_t thread; started < wanted && started < MOST_THREADS; ++started) {
    semaphore_init(&pool[started].alarm);
    if (pthread_create(&thread, &attributes, help, (void*)(intptr_t)started)) break;
  }
  pthread_attr_destroy(&attributes);
  return started < wanted ? started : wanted;
}

/* Run the iterations from `start` to `stop`. No two tasks that overlap in time get the same `worker`, which is less
   than `threads`. When it returns no thread is inside `run`, whose library may then be unloaded. */
EXPORT void parallel_for(task* run, const void* arguments, long long start, long long stop, int threads) {
  const long long iterations = stop - start;
  if (threads > started) threads = started;
  if (threads > iterations) threads = iterations > 0 ? iterations : 0;
  if (threads < 2 || atomic_flag_test_and_set(&in_use)) {
    if (iterations > 0) run(arguments, start, stop, 0);
    return;
  }
  const int pieces = iterations < threads * PIECES_PER_THREAD ? iterations : threads * PIECES_PER_THREAD;
  loop.run = run;
  loop.arguments = arguments;
  loop.start = start;
  loop.iterations = iterations;
  loop.pieces = pieces;
  atomic_store_explicit(&loop.unfinished, pieces, memory_order_relaxed);
  for (int each = 0; each < threads; ++each) {
    const range dealt = {{pieces * each / threads, pieces * (each + 1) / threads, threads}};
    atomic_store_explicit(&pool[each].range, dealt.bits, memory_order_release);
  }
  atomic_thread_fence(memory_order_seq_cst); /* a thread either sees its range, or is seen to be asleep */
  for (int other = 1; other < threads; ++other) wake(other);
  take_part(0);
  wait_until(is_finished, 0);
  atomic_flag_clear_explicit(&in_use, memory_order_release);
}
