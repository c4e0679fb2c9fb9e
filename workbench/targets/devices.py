"""What each GPU can do, and which one this machine has."""

from __future__ import annotations

import ctypes
from dataclasses import dataclass, replace
from functools import cache

KB = 1024
WARP = 32  # threads, on every CUDA GPU
VECTOR_BYTES = 16  # the widest access of one thread, and so the alignment that a kernel assumes of its arrays
_COMPUTE_CAPABILITY_MAJOR, _COMPUTE_CAPABILITY_MINOR = 75, 76  # of CUdevice_attribute


@dataclass(frozen=True, slots=True)
class Gpu:
    """An architecture's limits (CUDA C++ Programming Guide), and the data-sheet figures of one typical card.

    A reduction across threads shuffles within `warp` of them. A warp-scope buffer is spread over one of `lane_widths`.
    """

    capability: int
    card: str
    shared_per_block: int
    shared_per_sm: int
    threads_per_sm: int
    blocks_per_sm: int
    sms: int
    fp32_tflops: float
    memory_gb_per_s: float
    threads_per_block: int = 1024
    block_shape: tuple[int, int, int] = (1024, 1024, 64)
    grid_shape: tuple[int, int, int] = (2**31 - 1, 65535, 65535)
    static_shared: int = 48 * KB
    local_per_thread: int = 512 * KB
    registers_per_sm: int = 65536
    registers_per_thread: int = 255
    warp: int = WARP
    vector_bytes: int = VECTOR_BYTES
    lane_widths: tuple[int, ...] = (WARP // 2, WARP)
    tensor_tflops: float = 0  # dense float16 with float32 sums

    @property
    def name(self) -> str:
        return f"sm_{self.capability}" if self.capability else "the opencl target"

    @property
    def has_async_copy(self) -> bool:
        return self.capability >= 80


GPUS = {
    gpu.capability: gpu
    for gpu in (
        Gpu(70, "V100", 96 * KB, 96 * KB, 2048, 32, 80, 15.7, 900, tensor_tflops=125),
        Gpu(75, "T4", 64 * KB, 64 * KB, 1024, 16, 40, 8.1, 320, tensor_tflops=65),
        Gpu(80, "A100", 163 * KB, 164 * KB, 2048, 32, 108, 19.5, 2039, tensor_tflops=312),
        Gpu(86, "A10", 99 * KB, 100 * KB, 1536, 16, 72, 31.2, 600, tensor_tflops=125),
        Gpu(89, "L40S", 99 * KB, 100 * KB, 1536, 24, 142, 91.6, 864, tensor_tflops=362),
        Gpu(90, "H100", 227 * KB, 228 * KB, 2048, 32, 132, 67.0, 3350, tensor_tflops=989),
        Gpu(100, "B200", 227 * KB, 228 * KB, 2048, 32, 148, 75.0, 8000, tensor_tflops=2250),
        Gpu(120, "RTX 5090", 99 * KB, 100 * KB, 1536, 24, 170, 104.8, 1792, tensor_tflops=209.5),
    )
}


SUB_GROUP = 16
# OpenCL names no architecture, so the target's options set the limits, and there is no data sheet.
OPENCL_GPU = Gpu(
    capability=0,
    card="OpenCL device",
    shared_per_block=16 * KB,
    shared_per_sm=0,
    threads_per_sm=0,
    blocks_per_sm=0,
    sms=0,
    fp32_tflops=0,
    memory_gb_per_s=0,
    threads_per_block=256,
    grid_shape=(2**31 - 1,) * 3,
    warp=1,
    lane_widths=(SUB_GROUP,),
)


def gpu_for(capability: int) -> Gpu:
    """An unlisted architecture gets the figures of the nearest older one, and the shared memory that all have."""
    if capability in GPUS:
        return GPUS[capability]
    nearest = GPUS[max((known for known in GPUS if known <= capability), default=70)]
    return replace(nearest, capability=capability, card=f"sm_{capability}", shared_per_block=48 * KB)


@dataclass(frozen=True, slots=True)
class InstalledGpu:
    name: str
    capability: int


@cache
def installed_gpu() -> InstalledGpu | None:
    """This machine's first CUDA device. Asking creates no context."""
    try:
        # The driver's own library: importing its Python bindings would double the time of a first build.
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    device, major, minor, name = ctypes.c_int(), ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(128)
    if driver.cuInit(0) or driver.cuDeviceGet(ctypes.byref(device), 0):
        return None
    driver.cuDeviceGetAttribute(ctypes.byref(major), _COMPUTE_CAPABILITY_MAJOR, device)
    driver.cuDeviceGetAttribute(ctypes.byref(minor), _COMPUTE_CAPABILITY_MINOR, device)
    driver.cuDeviceGetName(name, len(name), device)
    return InstalledGpu(name.value.decode(), major.value * 10 + minor.value)
