static cudaStream_t stream;
static cudaEvent_t start, end;

static void* allocate(size_t bytes) {
  void* memory = NULL;
  require(cudaMalloc(&memory, bytes));
  return memory;
}

static void release(void* memory) { require(cudaFree(memory)); }

static void copy(void* to, const void* from, size_t bytes) {
  require(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream));
  require(cudaStreamSynchronize(stream));
}

// For a short kernel, this is the time that the host takes to launch it.
static double microseconds_for(int runs) {
  float milliseconds = 0;
  require(cudaEventRecord(start, stream));
  for (int run = 0; run < runs; ++run) require(run_kernel());
  require(cudaEventRecord(end, stream));
  require(cudaEventSynchronize(end));
  require(cudaEventElapsedTime(&milliseconds, start, end));
  return 1e3 * milliseconds;
}

static void open_device(void) {
  require(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  require(cudaEventCreate(&start));
  require(cudaEventCreate(&end));
}
