"""Chooses the tiles of a matmul on the tensor cores, from its shape and the device's figures."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product

from workbench.integers import ceil_div
from workbench.rules.auto.choices import PIPELINE_STAGES, powers_of_two
from workbench.rules.auto.gpu.matmul_tiles import SCHEDULERS
from workbench.rules.auto.heuristic import Context
from workbench.rules.metaschedule.tensor_cores import SIDE, Instruction
from workbench.targets import Gpu

Sizes = tuple[int, int, int, int]
"""A matmul's batch, M, N and K."""

_WARP_SIDES = (64, 32, SIDE)
_WARP_GRIDS = ((2, 2), (2, 4), (4, 2), (1, 4), (4, 1), (1, 2), (2, 1), (1, 1))
_K_TILE_BYTES = (128, 64, 32)  # in one row of an operand
# What a multiprocessor does in a cycle: bytes of one operand multiplied, read from shared memory, and fetched.
_MULTIPLIED, _READ, _FETCHED = 2500, 128, 40
_OTHER_REGISTERS = 64  # of a thread, besides its accumulators
_RESERVED_SHARED_BYTES = 1024  # for each thread block


@dataclass(frozen=True, slots=True)
class WarpTiling:
    """A warp makes `warp_m` × `warp_n` outputs, and a thread block is `warps_m` × `warps_n` warps."""

    warp_m: int
    warp_n: int
    warps_m: int
    warps_n: int
    tile_k: int = 0
    stages: int = 1

    @property
    def block_m(self) -> int:
        return self.warp_m * self.warps_m

    @property
    def block_n(self) -> int:
        return self.warp_n * self.warps_n

    @property
    def warps(self) -> int:
        return self.warps_m * self.warps_n

    def blocks_per_sm(self, gpu: Gpu) -> int:
        """How many fit on a multiprocessor, by their registers."""
        registers_per_warp = self.warp_m * self.warp_n + _OTHER_REGISTERS * gpu.warp
        fitting = gpu.registers_per_sm // (registers_per_warp * self.warps)
        return max(min(fitting, gpu.blocks_per_sm), 1)


def _blocks_of_busiest_sm(tiling: WarpTiling, sizes: Sizes, gpu: Gpu) -> int:
    batch, m, n, _ = sizes
    blocks = batch * ceil_div(m, tiling.block_m) * ceil_div(n, tiling.block_n)
    return ceil_div(blocks, gpu.sms)


def _cost(tiling: WarpTiling, sizes: Sizes, gpu: Gpu) -> float:
    """The cycles that the busiest multiprocessor spends on a byte of K: for ranking, not a time."""
    blocks = _blocks_of_busiest_sm(tiling, sizes, gpu)
    resident_warps = tiling.warps * min(blocks, tiling.blocks_per_sm(gpu))
    # Each scheduler has a tensor core of its own, and needs a second warp to cover the first one's waits.
    busy = min(resident_warps / SCHEDULERS, 1) * min(0.6 + resident_warps / 20, 1)
    fetched = tiling.block_m + tiling.block_n
    multiplying = tiling.block_m * tiling.block_n / _MULTIPLIED / busy
    reading = (tiling.warps * (tiling.warp_m + tiling.warp_n) + fetched) / _READ
    fetching = fetched / _FETCHED
    times = (multiplying, reading, fetching)
    return blocks * (max(times) + sum(times) / 8)


@lru_cache(256)
def _best_tiling(sizes: Sizes, most_accumulators: int, gpu: Gpu) -> WarpTiling:
    _, m, n, _ = sizes
    fitting = []
    for warp_m, warp_n, (warps_m, warps_n) in product(_WARP_SIDES, _WARP_SIDES, _WARP_GRIDS):
        tiling = WarpTiling(warp_m, warp_n, warps_m, warps_n)
        can_launch = tiling.warps * gpu.warp <= max(gpu.threads_per_block, gpu.warp)
        is_snug = tiling.block_m < 2 * max(m, SIDE) and tiling.block_n < 2 * max(n, SIDE)
        if can_launch and is_snug and warp_m * warp_n <= most_accumulators:
            fitting.append(tiling)
    return min(fitting, key=lambda tiling: _cost(tiling, sizes, gpu))


def choose_tiling(
    name: str, sizes: Sizes, element_bytes: int, instruction: Instruction, context: Context
) -> WarpTiling:
    """The tiling of least cost. During a search, each of its figures is a choice."""
    _, m, n, _ = sizes
    # Floats are rounded or split in registers, which leaves room for half as many accumulators.
    most_accumulators = 64 * 32 if element_bytes == 4 else 64 * 64
    best = _best_tiling(sizes, most_accumulators, context.gpu)
    warp_m = context.choose(f"{name}.warp_rows", best.warp_m, powers_of_two(SIDE, min(2 * m, 64)))
    warp_n = context.choose(f"{name}.warp_columns", best.warp_n, powers_of_two(SIDE, min(2 * n, 128)))
    warps_m = context.choose(f"{name}.warps_down", best.warps_m, powers_of_two(1, min(2 * m // warp_m, 4)))
    warps_n = context.choose(f"{name}.warps_across", best.warps_n, powers_of_two(1, min(2 * n // warp_n, 4)))
    tiling = WarpTiling(warp_m, warp_n, warps_m, warps_n)
    return _with_pipeline(name, tiling, sizes, element_bytes, instruction, context)


def _with_pipeline(
    name: str, tiling: WarpTiling, sizes: Sizes, element_bytes: int, instruction: Instruction, context: Context
) -> WarpTiling:
    """Add the longest k-tile of which three stages fit in shared memory, and then as many stages as do fit."""
    gpu = context.gpu
    _, _, _, k = sizes
    resident_blocks = min(_blocks_of_busiest_sm(tiling, sizes, gpu), tiling.blocks_per_sm(gpu), 2)
    shared_bytes = min(gpu.shared_per_sm // resident_blocks - _RESERVED_SHARED_BYTES, gpu.shared_per_block)
    bytes_per_row = shared_bytes // (tiling.block_m + tiling.block_n)

    wanted_stages = 3 if gpu.has_async_copy else 1
    fitting = [size for size in _K_TILE_BYTES if wanted_stages * size <= min(bytes_per_row, k * element_bytes)]
    usual_k = max(max(fitting, default=0) // element_bytes, instruction.k)
    tile_k = context.choose(f"{name}.depth", usual_k, powers_of_two(instruction.k, min(k, 256 // element_bytes)))

    stages = 1
    if gpu.has_async_copy:
        stages_that_fit = bytes_per_row // (tile_k * element_bytes)
        usual_stages = max(min(stages_that_fit, ceil_div(k, tile_k), 4), 1)
        stages = context.choose(f"{name}.stages", usual_stages, PIPELINE_STAGES)
    return replace(tiling, tile_k=tile_k, stages=stages)
