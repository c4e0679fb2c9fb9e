static void* allocate(size_t bytes) {
  void* memory = NULL;
  if (posix_memalign(&memory, 256, bytes)) stop("there is too little memory");
  return memory;
}

static void release(void* memory) { free(memory); }

static void copy(void* to, const void* from, size_t bytes) { memcpy(to, from, bytes); }

static double microseconds_for(int runs) {
  struct timespec start, end;
  clock_gettime(CLOCK_MONOTONIC, &start);
  for (int run = 0; run < runs; ++run) require(run_kernel());
  clock_gettime(CLOCK_MONOTONIC, &end);
  return (double)(end.tv_sec - start.tv_sec) * 1e6 + (double)(end.tv_nsec - start.tv_nsec) / 1e3;
}

static void open_device(void) {}
