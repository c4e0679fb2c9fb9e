"""How many thread blocks fit on one SM, with the rounding that the hardware applies."""

from __future__ import annotations

from dataclasses import dataclass

from workbench.targets import Gpu

_REGISTERS_AT_A_TIME = 256  # for each warp
_PARTITIONS = 4  # a warp's registers all come from one quarter of the SM


@dataclass(frozen=True, slots=True, repr=False)
class Occupancy:
    """`fraction` is of the warps that an SM can hold. `limited_by` names each resource that allows no further block."""

    blocks_per_sm: int
    warps_per_sm: int
    fraction: float
    limited_by: tuple[str, ...]

    def __repr__(self) -> str:
        blocks = f"{self.blocks_per_sm} block{'s' * (self.blocks_per_sm != 1)} per SM"
        return f"{self.fraction:.0%} ({blocks}, limited by {' and '.join(self.limited_by)})"


def _rounded_up(amount: int, unit: int) -> int:
    return amount + -amount % unit


def occupancy(gpu: Gpu, threads: int, shared_bytes: int, registers: int | None = None) -> Occupancy:
    """For blocks of `threads` threads. With `registers` unknown, the result is an upper limit."""
    warps = _rounded_up(threads, gpu.warp) // gpu.warp
    limits = {"warp slots": gpu.threads_per_sm // gpu.warp // warps, "block slots": gpu.blocks_per_sm}
    if registers:
        per_warp = _rounded_up(registers * gpu.warp, _REGISTERS_AT_A_TIME)
        limits["registers"] = gpu.registers_per_sm // _PARTITIONS // per_warp * _PARTITIONS // warps
    if shared_bytes:
        for_the_driver, unit = (1024, 128) if gpu.capability >= 80 else (0, 256)
        limits["shared memory"] = gpu.shared_per_sm // _rounded_up(shared_bytes + for_the_driver, unit)
    blocks = min(limits.values())
    tightest = tuple(resource for resource, limit in limits.items() if limit == blocks)
    return Occupancy(blocks, blocks * warps, blocks * warps * gpu.warp / gpu.threads_per_sm, tightest)
