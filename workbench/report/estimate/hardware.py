"""The rates and latencies of an SM that are known without any fit.

Rates are from the CUDA C++ Programming Guide's table of throughputs. Latencies and the widths of the L1 are from Jia et
al.'s microbenchmarks of Volta (2018) and Turing (2019), in round figures.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

from workbench.targets.devices import KB, WARP, Gpu

SCHEDULERS = 4  # each issues one instruction of one warp in a cycle
REQUEST_CYCLES = 2  # the load-store unit takes the addresses of 16 threads in a cycle
SHARED_LATENCY, L1_LATENCY, L2_LATENCY, DRAM_LATENCY = 28, 36, 250, 550  # cycles
BARRIER_LATENCY = 30
BLOCKS_PER_CYCLE = 1  # the most that the whole card starts. No timing here tests it
L2_BYTES_PER_CYCLE = 64  # the most that one SM can take
DRAM_EFFICIENCY = 0.88  # of the data sheet's rate, as a copy reaches on an H100
_DATA_CENTRE = (70, 80, 90, 100, 103)
_EMBEDDED = (87, 101, 110)


@dataclass(frozen=True, slots=True)
class Sm:
    """The cycles for which one warp's instruction of each kind occupies its unit, were it the SM's only one.

    `pass_cycles` is for 128 bytes of shared memory or L1, and `l1_bytes` is the size of the two together.
    `tensor_flops` are those of float16 in a cycle, through `mma.sync`. `l2_rate` is the bytes that the L2 gives
    each SM in a cycle when all of them ask. Graphics chips run faster than their data sheets say while they are cool.
    """

    float32_cycles: float
    integer_cycles: float
    special_cycles: float
    float64_cycles: float
    tensor_flops: float
    pass_cycles: float
    l1_bytes: int
    l2_rate: float
    usable_l2_bytes: float
    passes_its_clock: bool


@cache
def sm_of(gpu: Gpu) -> Sm:
    capability = gpu.capability
    is_large = capability in _DATA_CENTRE
    float32_lanes = 64 if capability <= 80 else 128
    float64_lanes = {70: 32, 80: 32, 90: 64, 100: 64}.get(capability, 2)
    # Hopper's and the large Blackwells' data sheets are for wgmma and tcgen05.
    share_for_mma_sync = {90: 0.62, 100: 0.27, 103: 0.27, 101: 0.27, 110: 0.27}.get(capability, 1)
    return Sm(
        float32_cycles=WARP / float32_lanes,
        integer_cycles=WARP / 64,
        special_cycles=WARP / 16,
        float64_cycles=WARP / float64_lanes,
        tensor_flops=gpu.tensor_tflops * 1e6 / (gpu.sms * gpu.clock_mhz) * share_for_mma_sync,
        pass_cycles=2 if capability == 75 else 1,
        l1_bytes=gpu.shared_per_sm + 28 * KB,
        l2_rate=28 if is_large else 16,
        # The largest caches are two halves that each keep a copy.
        usable_l2_bytes=gpu.l2_bytes * (0.5 if is_large else 0.8),
        passes_its_clock=not is_large and capability not in _EMBEDDED,
    )
