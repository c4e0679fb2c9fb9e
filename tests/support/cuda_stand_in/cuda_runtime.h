// What nvcc gives a .cu file: the emulator's device language, and the runtime's templates.
#pragma once
#include <utility>

#include "cuda_runtime_api.h"
#include "device.h"

struct dim3 {
  unsigned x, y, z;
  dim3(unsigned x, unsigned y, unsigned z) : x(x), y(y), z(z) {}
};

template <class... Parameters, size_t... at>
void stand_in_apply(void (*kernel)(Parameters...), void** arguments, std::index_sequence<at...>) {
  kernel(*(Parameters*)arguments[at]...);
}

template <class... Parameters>
cudaError_t cudaLaunchKernel(void (*kernel)(Parameters...), dim3 grid, dim3 block, void** arguments, size_t shared,
                             cudaStream_t stream) {
  auto call = [](long long function, void** given, const long long*) {
    stand_in_apply((void (*)(Parameters...))function, given, std::index_sequence_for<Parameters...>());
  };
  const stand_in_launch launch = {(const void*)kernel,      call,  (void*)emu_connect, arguments, {grid.x, grid.y, grid.z},
                                  {block.x, block.y, block.z}, shared};
  return stand_in_launch_kernel(&launch, stream);
}

template <class Kernel> cudaError_t cudaFuncSetAttribute(Kernel* kernel, cudaFuncAttribute, int bytes) {
  return stand_in_allow_shared((const void*)kernel, bytes);
}

template <class Symbol>
cudaError_t cudaMemcpyToSymbolAsync(const Symbol& symbol, const void* from, size_t bytes, size_t offset, cudaMemcpyKind,
                                    cudaStream_t stream) {
  if (offset + bytes > sizeof symbol) return cudaErrorInvalidValue;
  return stand_in_fill_symbol((char*)&symbol + offset, from, bytes, stream);
}
