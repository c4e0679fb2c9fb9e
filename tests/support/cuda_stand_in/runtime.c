/* A stand-in for CUDA's runtime, over the emulator's scheduler. Work is done at once, in the order of the calls.

   It is strict where a GPU is: the host cannot touch device memory, a copy must lie inside one allocation, and large
   shared memory needs its opt-in. It also refuses the default stream, which exported code must never pick itself. */
#include <time.h>

#include "cuda_runtime_api.h"
#include "scheduler.c"

enum { PAGE = 1 << 16, MOST = 1024, SHARED_WITHOUT_ASKING = 48 << 10, MOST_SHARED = 227 << 10 };

struct stand_in_stream { int is_capturing; };
struct stand_in_event { struct timespec time; };

static struct allocation { char *pages, *start; size_t page_bytes, bytes; } allocations[MOST];
static struct { const void* kernel; int bytes; } allowances[MOST];
static int allocation_count, allowance_count;
static char last_fault[256] = "a launch failed";
int stand_in_launches, stand_in_waits;

static void open_device_memory(int is_open) {
  for (int at = 0; at < allocation_count; ++at)
    mprotect(allocations[at].pages, allocations[at].page_bytes, is_open ? PROT_READ | PROT_WRITE : PROT_NONE);
}

/* 1 if the bytes lie inside one allocation, 0 if they are the host's, and -1 if they run out of an allocation. */
static int on_device(const void* memory, size_t bytes) {
  const char* first = memory;
  for (struct allocation* each = allocations; each < allocations + allocation_count; ++each) {
    if (first >= each->pages && first < each->pages + each->page_bytes)
      return first >= each->start && first + bytes <= each->start + each->bytes ? 1 : -1;
  }
  return 0;
}

/* It ends as near to a guard page as an alignment of 256 bytes allows. */
cudaError_t cudaMalloc(void** memory, size_t bytes) {
  const size_t page_bytes = (bytes / PAGE + 1) * PAGE;
  char* pages = mmap(0, page_bytes + PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0);
  if (pages == MAP_FAILED || allocation_count == MOST) return cudaErrorInvalidValue;
  *memory = pages + (page_bytes - bytes) / 256 * 256;
  allocations[allocation_count++] = (struct allocation){pages, *memory, page_bytes, bytes};
  return cudaSuccess;
}

cudaError_t cudaFree(void* memory) { return on_device(memory, 0) == 1 ? cudaSuccess : cudaErrorInvalidValue; }

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  const int to_device = on_device(to, bytes), from_device = on_device(from, bytes);
  if (!stream || to_device < 0 || from_device < 0) return cudaErrorInvalidValue;
  if (kind != cudaMemcpyDefault && (!from_device || to_device != (kind == cudaMemcpyDeviceToDevice)))
    return cudaErrorInvalidValue;
  open_device_memory(1);
  memcpy(to, from, bytes);
  open_device_memory(0);
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  if (!stream || on_device(to, bytes) != 1) return cudaErrorInvalidValue;
  open_device_memory(1);
  memset(to, value, bytes);
  open_device_memory(0);
  return cudaSuccess;
}

cudaError_t stand_in_fill_symbol(void* symbol, const void* from, size_t bytes, cudaStream_t stream) {
  return cudaMemcpyAsync(symbol, from, bytes, cudaMemcpyDeviceToHost, stream);
}

cudaError_t stand_in_allow_shared(const void* kernel, int bytes) {
  int at = 0;
  while (at < allowance_count && allowances[at].kernel != kernel) ++at;
  if (bytes > MOST_SHARED || at == MOST) return cudaErrorInvalidValue;
  allowance_count += at == allowance_count;
  allowances[at].kernel = kernel;
  allowances[at].bytes = bytes;
  return cudaSuccess;
}

cudaError_t stand_in_launch_kernel(const struct stand_in_launch* launch, cudaStream_t stream) {
  size_t allowed = SHARED_WITHOUT_ASKING;
  for (int at = 0; at < allowance_count; ++at) {
    if (allowances[at].kernel == launch->kernel) allowed = allowances[at].bytes;
  }
  if (!stream || launch->shared_bytes > allowed) return cudaErrorInvalidValue;
  ++stand_in_launches;
  /* Shared memory ends at a guard page too. */
  const size_t page_bytes = (launch->shared_bytes / PAGE + 1) * PAGE;
  char* pages = mmap(0, page_bytes + PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0);
  mprotect(pages, page_bytes, PROT_READ | PROT_WRITE);
  const unsigned *grid = launch->grid, *block = launch->block;
  struct request asked = {
      .connect = launch->connect, .launch = launch->call, .arrays = launch->arguments,
      .number = (long long)launch->kernel, .block_count = (long long)grid[0] * grid[1] * grid[2],
      .dynamic_shared = pages + (page_bytes - launch->shared_bytes) / 16 * 16, .dynamic_bytes = launch->shared_bytes,
      .stack_bytes = 1 << 20, .poison = 0xff,
      .grid_shape = {grid[0], grid[1], grid[2]}, .block_shape = {block[0], block[1], block[2]}};
  open_device_memory(1);
  emu_run(&asked);
  open_device_memory(0);
  munmap(pages, page_bytes + PAGE);
  if (!asked.cause[0]) return cudaSuccess;
  memcpy(last_fault, asked.cause, sizeof last_fault);
  return cudaErrorLaunchFailure;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  *stream = calloc(1, sizeof **stream);
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  if (!stream) return cudaErrorInvalidValue;
  return stream->is_capturing ? cudaErrorStreamCaptureUnsupported : cudaSuccess;
}

void stand_in_capture(cudaStream_t stream, int is_capturing) { stream->is_capturing = is_capturing; }

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  if (!stream) return cudaErrorInvalidValue;
  *status = stream->is_capturing ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  ++stand_in_waits;
  return stream && event->time.tv_sec ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  *event = calloc(1, sizeof **event);
  return cudaSuccess;
}

cudaError_t cudaEventCreate(cudaEvent_t* event) { return cudaEventCreateWithFlags(event, 0); }

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  clock_gettime(CLOCK_REALTIME, &event->time);
  return stream ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) { return cudaSuccess; }

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  *milliseconds = (end->time.tv_sec - start->time.tv_sec) * 1e3 + (end->time.tv_nsec - start->time.tv_nsec) / 1e6;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return cudaSuccess;
}

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorLaunchFailure ? last_fault : "the stand-in for CUDA refused a call";
}
