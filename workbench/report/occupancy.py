"""How many thread blocks fit on one SM, with the rounding that the hardware applies."""

from __future__ import annotations

from dataclasses import dataclass

from workbench.integers import ceil_div, round_up
from workbench.targets import Gpu
from workbench.targets.devices import REGISTER_PARTITIONS

_REGISTERS_AT_A_TIME = 256  # for each warp


@dataclass(frozen=True, slots=True, repr=False)
class Occupancy:
    """An SM holds `blocks_per_sm` thread blocks, or `warps_per_sm` warps, which is a `fraction` of the most it can.

    `limited_by` names each resource that allows no further block.
    """

    blocks_per_sm: int
    warps_per_sm: int
    fraction: float
    limited_by: tuple[str, ...]

    def __repr__(self) -> str:
        noun = "block" if self.blocks_per_sm == 1 else "blocks"
        blocks = f"{self.blocks_per_sm} {noun} per SM"
        return f"{self.fraction:.0%} ({blocks}, limited by {' and '.join(self.limited_by)})"


def occupancy(gpu: Gpu, threads: int, shared_bytes: int, registers: int | None = None) -> Occupancy:
    """For blocks of `threads` threads. With `registers` unknown, the result is an upper limit."""
    warps = ceil_div(threads, gpu.warp)
    limits = gpu.block_limits(threads, shared_bytes)
    if registers:
        per_warp = round_up(registers * gpu.warp, _REGISTERS_AT_A_TIME)
        warps_in_a_partition = gpu.registers_per_sm // REGISTER_PARTITIONS // per_warp
        limits["registers"] = warps_in_a_partition * REGISTER_PARTITIONS // warps
    if shared_bytes:
        limits["shared memory"] = limits.pop("shared memory")  # it is named last
    blocks = min(limits.values())
    tightest = tuple(resource for resource, limit in limits.items() if limit == blocks)
    return Occupancy(blocks, blocks * warps, blocks * warps * gpu.warp / gpu.threads_per_sm, tightest)
