"""What a launch asks of the hardware, as plain numbers. It is all that the model knows of a kernel."""

from __future__ import annotations

from dataclasses import dataclass

from workbench.integers import ceil_div
from workbench.targets.devices import WARP


@dataclass(frozen=True, slots=True, kw_only=True)
class Instructions:
    """What an average warp issues, and how long that takes it alone on an SM.

    Attributes:
        total: All that it issues, loads and stores too.
        float32, integer, multiplies, special, float64: Those for each unit.
            A pair of float16 counts as a float32, and `multiplies` are of integers.
        tensor_flops: Its tensor-core work, as the operations of float16 that would take as long.
        spill_loads, spill_stores: The words that a thread moves from and to local memory.
        solo_cycles: Its time to issue them all, with waits for everything but global memory and barriers.
        load_trips: How many times it waits out a whole latency of global memory.
        staging_trips: The same for loads that fill a shared tile, which its whole thread block waits for.
    """

    total: float
    float32: float = 0
    integer: float = 0
    multiplies: float = 0
    special: float = 0
    float64: float = 0
    tensor_flops: float = 0
    spill_loads: float = 0
    spill_stores: float = 0
    solo_cycles: float = 0
    load_trips: float = 0
    staging_trips: float = 0


@dataclass(frozen=True, slots=True, kw_only=True)
class Traffic:
    """What an average warp asks of the memory system.

    Attributes:
        shared_cycles, l1_cycles: Those of the load-store unit, for shared and for global memory.
        staging_shared_cycles, staging_l1_cycles: The same for filling shared tiles, which happens between barriers.
        constant_cycles: Those of the constant cache, which serves one address at a time.
        l2_bytes, dram_bytes: What passes between the L1 and the L2, and between the L2 and memory.
        l1_hits: The share of the warp's waits for global memory that the L1 ends.
        merge_saving: Those of the shared cycles that go where the compiler merges adjacent accesses into vectors.
    """

    shared_cycles: float = 0
    l1_cycles: float = 0
    staging_shared_cycles: float = 0
    staging_l1_cycles: float = 0
    constant_cycles: float = 0
    l2_bytes: float = 0
    dram_bytes: float = 0
    l1_hits: float = 0
    merge_saving: float = 0


@dataclass(frozen=True, slots=True, kw_only=True)
class Work:
    """A launch of `blocks` thread blocks of `threads`, of which an SM holds `blocks_per_sm`. Each has `barriers`."""

    blocks: int
    threads: int
    blocks_per_sm: int
    barriers: float
    instructions: Instructions
    traffic: Traffic

    @property
    def warps(self) -> int:
        """Those of one thread block."""
        return ceil_div(self.threads, WARP)
