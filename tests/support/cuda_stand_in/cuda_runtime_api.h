/* The part of CUDA's runtime API that exported code uses. runtime.c runs it on the emulator. */
#pragma once
#include <stddef.h>

typedef enum {
  cudaSuccess = 0,
  cudaErrorInvalidValue = 1,
  cudaErrorLaunchFailure = 719,
  cudaErrorStreamCaptureUnsupported = 900
} cudaError_t;
typedef enum { cudaMemcpyDeviceToHost = 2, cudaMemcpyDeviceToDevice = 3, cudaMemcpyDefault = 4 } cudaMemcpyKind;
typedef enum { cudaStreamCaptureStatusNone, cudaStreamCaptureStatusActive } cudaStreamCaptureStatus;
typedef enum { cudaFuncAttributeMaxDynamicSharedMemorySize = 8 } cudaFuncAttribute;
enum { cudaStreamNonBlocking = 1, cudaEventDisableTiming = 2 };
typedef struct stand_in_stream* cudaStream_t;
typedef struct stand_in_event* cudaEvent_t;

#ifdef __cplusplus
extern "C" {
#endif
cudaError_t cudaMalloc(void** memory, size_t bytes);
cudaError_t cudaFree(void* memory);
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream);
cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream);
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);
cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status);
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags);
cudaError_t cudaEventCreate(cudaEvent_t* event);
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags);
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream);
cudaError_t cudaEventSynchronize(cudaEvent_t event);
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end);
cudaError_t cudaGetDevice(int* device);
const char* cudaGetErrorString(cudaError_t error);

/* For cuda_runtime.h's templates, and for tests. */
struct stand_in_launch {
  const void* kernel;
  void (*call)(long long kernel, void** arguments, const long long* unused);
  void* connect;
  void** arguments;
  unsigned grid[3], block[3];
  size_t shared_bytes;
};
cudaError_t stand_in_launch_kernel(const struct stand_in_launch* launch, cudaStream_t stream);
cudaError_t stand_in_allow_shared(const void* kernel, int bytes);
cudaError_t stand_in_fill_symbol(void* symbol, const void* from, size_t bytes, cudaStream_t stream);
void stand_in_capture(cudaStream_t stream, int is_capturing);
extern int stand_in_launches, stand_in_waits;
#ifdef __cplusplus
}
#endif
