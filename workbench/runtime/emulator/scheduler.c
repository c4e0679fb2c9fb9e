/* Runs a launch: its blocks one after another, and each block's threads as fibers.
 *
 * A warp runs all the way to its next barrier before the next warp starts, and a thread all the way to its next
 * barrier or shuffle. That is as far from lockstep as CUDA allows, so a missing barrier shows. */
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "fiber.h"
#include "services.h"

enum { WARP = 32, MAX_THREADS = 1024, STACK_GUARD = 1 << 16 };

/* `Request` in launcher.py has the same fields. */
struct request {
  void (*connect)(struct emu_services*, char** start, char** stop);
  void (*launch)(long long number, void** arrays, const long long* counters);
  void** arrays;
  const long long* counters;
  const long long* blocks; /* the blocks to run, or null for all */
  char* dynamic_shared;
  long long number, block_count, dynamic_bytes, stack_bytes, reverse, poison;
  struct emu_dim3 grid_shape, block_shape;
  /* Filled in by a fault. */
  struct emu_dim3 block, thread;
  long long line;
  void* address;
  char cause[256];
};

struct copy {
  char* to;
  const void* from; /* null if it writes zeros */
  long long group;
  int bytes, line;
  char data[16];
};

struct thread {
  enum { NEW, READY, AT_SHUFFLE, AT_BARRIER, EXITED } state;
  struct emu_dim3 index;
  void* fiber;
  int stack, line, source_lane;
  unsigned gathers;
  unsigned mask;
  unsigned long long offered, received;
  struct copy* copies; /* issued and not yet waited for, oldest first */
  long long copy_count, copy_capacity, groups;
};

static struct request* request;
static struct emu_services services;
static struct thread threads[MAX_THREADS], *current;
static char *shared_start, *shared_stop, *stacks;
static size_t stack_stride;
static int guarded_stacks, free_stacks[MAX_THREADS], free_count;
static void* scheduler;
static sigjmp_buf escape;

static void fail(int line, const char* format, long long number) {
  snprintf(request->cause, sizeof request->cause, format, number);
  request->line = line;
  request->block = services.block;
  request->thread = current->index;
  siglongjmp(escape, 1);
}

static void on_signal(int number, siginfo_t* info, void* context) {
  char* address = info->si_addr;
  if (number == SIGFPE) fail(0, "an integer division by zero", 0);
  if (number != SIGSEGV && number != SIGBUS) fail(0, "an illegal instruction or a trap", 0);
  if (address >= stacks && address < stacks + stack_stride * MAX_THREADS) fail(0, "the thread's stack overflowed", 0);
  request->address = address;
  fail(0, "an access to an invalid address", 0);
}

static void suspend(int state) {
  current->state = state;
  switch_fiber(&current->fiber, scheduler);
}

static void barrier(int line) {
  current->line = line;
  suspend(AT_BARRIER);
}

static unsigned long long shuffle(unsigned mask, unsigned long long bits, int source_lane) {
  if (!(mask >> (current - threads) % WARP & 1)) fail(0, "a shuffle's mask, 0x%08llx, leaves out its own lane", mask);
  current->mask = mask;
  current->offered = bits;
  current->source_lane = source_lane;
  suspend(AT_SHUFFLE);
  return current->received;
}

static int within(const char* address, int bytes, const char* start, const char* stop) {
  return address >= start && address + bytes <= stop;
}

static int is_shared(const void* address, int bytes) {
  return within(address, bytes, shared_start, shared_stop) ||
         within(address, bytes, request->dynamic_shared, request->dynamic_shared + request->dynamic_bytes);
}

/* Calls take turns at two tables, since one lane may offer again before another has read. */
static const char* gather(const void* offer, int bytes, int line) {
  static char tables[MAX_THREADS / WARP][2][WARP][EMU_OFFER] __attribute__((aligned(16)));
  int number = current - threads;
  struct thread* warp = current - number % WARP;
  struct emu_dim3 shape = request->block_shape;
  if ((unsigned)(warp - threads) + WARP > shape.x * shape.y * shape.z) fail(line, "the warp has fewer than 32 lanes", 0);
  char(*table)[EMU_OFFER] = tables[number / WARP][current->gathers++ % 2];
  memcpy(table[number % WARP], offer, bytes);
  /* A lane that has exited offers poison, and one at another instruction offers another line. */
  if (shuffle(~0u, line, (number + 1) % WARP) != (unsigned long long)line)
    fail(line, "the warp diverged: its lanes must all run this instruction together", 0);
  return table[0];
}

/* The data lands at the last moment that CUDA allows, and the old contents are lost at the first. */
static void copy(void* to, const void* from, int bytes, int valid, int line) {
  if (services.checks_alignment && ((uintptr_t)to | (uintptr_t)from) % bytes)
    fail(line, "misaligned asynchronous copy: an address is not a multiple of %lld bytes", bytes);
  if (!is_shared(to, bytes)) fail(line, "an asynchronous copy's destination is out of bounds of shared memory", 0);
  if (current->copy_count == current->copy_capacity) {
    struct copy* grown = realloc(current->copies, (2 * current->copy_capacity + 8) * sizeof *grown);
    if (!grown) fail(line, "too many asynchronous copies are in flight", 0);
    current->copies = grown;
    current->copy_capacity = 2 * current->copy_capacity + 8;
  }
  struct copy* pending = &current->copies[current->copy_count++];
  *pending = (struct copy){to, valid ? from : 0, current->groups, bytes, line, {0}};
  if (valid) memcpy(pending->data, from, bytes);
  memset(to, request->poison, bytes);
}

static void commit(void) { ++current->groups; }

/* A real copy reads and writes at any time before its wait, so neither end may have been given other values. */
static void land(const struct copy* copy) {
  if (copy->from && memcmp(copy->from, copy->data, copy->bytes))
    fail(copy->line, "the source of an asynchronous copy was overwritten before its wait", 0);
  for (int byte = 0; byte < copy->bytes; ++byte) {
    if (copy->to[byte] != (char)request->poison && copy->to[byte] != copy->data[byte])
      fail(copy->line, "the destination of an asynchronous copy was written again before its wait", 0);
    copy->to[byte] = copy->data[byte];
  }
}

static void wait_for_copies(int pending) {
  struct copy *next = current->copies, *end = next + current->copy_count;
  for (; next < end && next->group < current->groups - pending; ++next) land(next);
  current->copy_count = end - next;
  if (next < end) memmove(current->copies, next, (end - next) * sizeof *next);
}

static void thread_main(void) {
  request->launch(request->number, request->arrays, request->counters);
  suspend(EXITED);
}

static void resume(struct thread* thread) {
  if (thread->state == NEW) {
    /* Threads that never wait all reuse one warm stack. Staggered tops keep the others in different cache sets. */
    thread->stack = free_stacks[--free_count];
    thread->fiber = new_fiber(stacks + (thread->stack + 1) * stack_stride - thread->stack % 64 * 320, thread_main);
    thread->copy_count = thread->groups = thread->gathers = 0;
  }
  current = thread;
  services.thread = thread->index;
  switch_fiber(&scheduler, thread->fiber);
  if (thread->state == EXITED) free_stacks[free_count++] = thread->stack;
}

/* Complete each shuffle that all of its live lanes have reached. Returns whether there was one. */
static int exchange(struct thread* warp, int lanes) {
  struct thread* stuck = 0;
  int completed = 0;
  for (struct thread* first = warp; first < warp + lanes; ++first) {
    if (first->state != AT_SHUFFLE) continue;
    unsigned arrived = 0, absent = 0;
    for (int lane = 0; lane < lanes; ++lane) {
      if (!(first->mask >> lane & 1) || warp[lane].state == EXITED) continue;
      *(warp[lane].state == AT_SHUFFLE && warp[lane].mask == first->mask ? &arrived : &absent) |= 1u << lane;
    }
    if (absent) {
      stuck = first;
      continue;
    }
    for (int lane = 0; lane < lanes; ++lane) {
      if (!(arrived >> lane & 1)) continue;
      int source = warp[lane].source_lane;
      warp[lane].received = arrived >> source & 1 ? warp[source].offered : request->poison * 0x0101010101010101ull;
      warp[lane].state = READY;
    }
    completed = 1;
  }
  if (stuck && !completed) {
    current = stuck;
    fail(0, "the warp diverged: some lanes of the mask 0x%08llx never reach this shuffle", stuck->mask);
  }
  return completed;
}

/* Let all threads past their barrier. Returns 0 if instead all have exited. */
static int release(int count) {
  struct thread* waiter = threads;
  while (waiter < threads + count && waiter->state != AT_BARRIER) ++waiter;
  if (waiter == threads + count) return 0;
  for (current = threads; current < threads + count; ++current) {
    if (current->state == EXITED) fail(waiter->line, "the thread exited while others wait at a barrier", 0);
    if (current->line != waiter->line)
      fail(current->line, "the threads diverged: others wait at another barrier, on line %lld", waiter->line);
    current->state = READY;
  }
  return 1;
}

static long long in_order(long long position, long long count) {
  return request->reverse ? count - 1 - position : position;
}

static void run_block(int count) {
  memset(shared_start, request->poison, shared_stop - shared_start);
  memset(request->dynamic_shared, request->poison, request->dynamic_bytes);
  for (int thread = 0; thread < count; ++thread) threads[thread].state = NEW;
  int warps = (count + WARP - 1) / WARP;
  do {
    for (int turn = 0; turn < warps; ++turn) {
      int first = in_order(turn, warps) * WARP, lanes = count - first < WARP ? count - first : WARP;
      do {
        for (int lane = 0; lane < lanes; ++lane) {
          struct thread* thread = &threads[first + in_order(lane, lanes)];
          if (thread->state <= READY) resume(thread);
        }
      } while (exchange(&threads[first], lanes));
    }
  } while (release(count));
}

/* Stacks outlast a launch, since mapping them costs more than a small launch does. */
static void reserve_stacks(int count) {
  size_t stride = (request->stack_bytes / STACK_GUARD + 2) * STACK_GUARD;
  if (stride > stack_stride) {
    if (stacks) munmap(stacks, stack_stride * MAX_THREADS);
    stacks = mmap(0, stride * MAX_THREADS, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0);
    stack_stride = stride;
    guarded_stacks = 0;
  }
  for (; guarded_stacks < count; ++guarded_stacks) {
    char* bottom = stacks + guarded_stacks * stack_stride + STACK_GUARD;
    if (stacks == MAP_FAILED || mprotect(bottom, stack_stride - STACK_GUARD, PROT_READ | PROT_WRITE)) {
      stack_stride = 0; /* the next launch starts afresh */
      fail(0, "there is not enough memory for the threads' stacks", 0);
    }
  }
  for (free_count = 0; free_count < count; ++free_count) free_stacks[free_count] = free_count;
}

static struct emu_dim3 unravel(long long position, struct emu_dim3 shape) {
  return (struct emu_dim3){position % shape.x, position / shape.x % shape.y, position / shape.x / shape.y};
}

static void run_grid(void) {
  struct emu_dim3 shape = request->block_shape;
  long long count = (long long)shape.x * shape.y * shape.z;
  if (count > MAX_THREADS) fail(0, "a block has %lld threads, and CUDA allows 1024", count);
  reserve_stacks(count);
  for (int thread = 0; thread < count; ++thread) threads[thread].index = unravel(thread, shape);
  for (long long turn = 0; turn < request->block_count; ++turn) {
    long long block = in_order(turn, request->block_count);
    services.block = unravel(request->blocks ? request->blocks[block] : block, request->grid_shape);
    run_block(count);
  }
}

/* A fault leaves its description in the request. */
__attribute__((visibility("default"))) void emu_run(struct request* given) {
  static const int signals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP};
  enum { SIGNALS = sizeof signals / sizeof *signals };
  static char signal_stack[1 << 17];
  static struct sigaction old_actions[SIGNALS];
  static stack_t old_stack;

  request = given;
  current = threads;
  services = (struct emu_services){
      .block_shape = request->block_shape, .grid_shape = request->grid_shape,
      .dynamic_shared = (unsigned char*)request->dynamic_shared, .checks_alignment = !request->reverse,
      .barrier = barrier, .shuffle = shuffle, .gather = gather, .is_shared = is_shared,
      .copy = copy, .commit = commit, .wait = wait_for_copies, .fail = fail};
  request->connect(&services, &shared_start, &shared_stop);

  struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_ONSTACK};
  sigaltstack(&(stack_t){.ss_sp = signal_stack, .ss_size = sizeof signal_stack}, &old_stack);
  for (int n = 0; n < SIGNALS; ++n) sigaction(signals[n], &action, &old_actions[n]);
  if (!sigsetjmp(escape, 1)) run_grid();
  for (int n = 0; n < SIGNALS; ++n) sigaction(signals[n], &old_actions[n], 0);
  sigaltstack(&old_stack, 0);
}
