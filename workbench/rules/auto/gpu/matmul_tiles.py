"""Chooses a GPU tile for a matmul, from its shape and the device's figures."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from itertools import product

from workbench.integers import ceil_div
from workbench.rules.auto.choices import powers_of_two
from workbench.rules.auto.heuristic import Context
from workbench.targets import Gpu

VECTOR = 4  # the floats in one load, and so a thread's N
REGISTERS = 128  # enough for any thread tile that `best_tile` gives
SCHEDULERS = 4  # of warps, in a multiprocessor

_BLOCK_SIDES = (64, 32, 16, 8, 4)
_THREAD_ROWS = (8, 4, 2, 1)
_FEWEST_THREADS_A_SIDE = 4  # with fewer, an operand is not worth sharing
_MOST_THREADS, _MOST_TUNED_THREADS = 128, 512


@dataclass(frozen=True, slots=True)
class Tile:
    """The outputs of a thread block, and those of one thread."""

    block_m: int
    block_n: int
    thread_m: int
    thread_n: int = VECTOR

    @property
    def threads_m(self) -> int:
        return self.block_m // self.thread_m

    @property
    def threads_n(self) -> int:
        return self.block_n // self.thread_n

    @property
    def threads(self) -> int:
        return self.threads_m * self.threads_n

    @property
    def accumulators(self) -> int:
        """Those of one thread."""
        return self.thread_m * self.thread_n

    @property
    def is_large(self) -> bool:
        return self.accumulators >= max(_THREAD_ROWS) * VECTOR

    def blocks_per_sm(self, gpu: Gpu, registers: int = REGISTERS) -> int:
        """How many fit on a multiprocessor, with `registers` for each thread."""
        return min(gpu.blocks_per_sm, gpu.registers_per_sm // (registers * self.threads))

    def warp_shape(self, warp: int, wanted_n: int) -> tuple[int, int]:
        """A warp's threads along M and N. Near-square warps read the fewest distinct values from shared memory."""
        along_m = min(self.threads_m, warp // min(self.threads_n, wanted_n))
        along_n = min(self.threads_n, warp // along_m)
        return along_m, along_n


def _cost(tile: Tile, batch: int, m: int, n: int, gpu: Gpu) -> float:
    """The issue slots that the busiest multiprocessor spends on one step of K: for ranking, not a time."""
    blocks = batch * ceil_div(m, tile.block_m) * ceil_div(n, tile.block_n)
    most_per_sm = ceil_div(blocks, gpu.sms)
    # The blocks of a tail wave have a multiprocessor to themselves, and finish sooner than in a full one.
    waves = max((most_per_sm + blocks / gpu.sms) / 2, 1)
    warps = ceil_div(tile.threads, gpu.warp)
    loads = (tile.thread_m + tile.thread_n) / VECTOR
    # A 16-byte shared load keeps the memory pipe busy for as long as eight multiplies take to issue, and
    # the two never overlap perfectly.
    slots = max(tile.accumulators, 8 * loads) + 3 * loads
    resident_warps = warps * min(most_per_sm, tile.blocks_per_sm(gpu))
    # With few warps, schedulers stand idle and nothing covers a warp's stalls.
    busy = min(resident_warps / SCHEDULERS, 1) * resident_warps / (resident_warps + 1)
    computing = warps * slots / busy
    # Small tiles fetch the most, and a multiprocessor gets about five words from the cache in each cycle.
    fetching = (tile.block_m + tile.block_n) * SCHEDULERS / 5
    return waves * (max(computing, fetching) + fetching / 4)


def _penalty(tile: Tile) -> float:
    """What the count of slots leaves out: short rows make short bursts from memory, and small blocks more barriers."""
    for_short_rows = 1 if tile.block_n == max(_BLOCK_SIDES) else 1.25
    for_few_threads = 1 if tile.threads == _MOST_THREADS else 1.15
    return for_short_rows * for_few_threads


@lru_cache(256)
def best_tile(batch: int, m: int, n: int, gpu: Gpu) -> Tile:
    """The tile of least cost."""
    fitting = []
    for block_m, block_n, thread_m in product(_BLOCK_SIDES, _BLOCK_SIDES, _THREAD_ROWS):
        tile = Tile(block_m, block_n, thread_m)
        shares_operands = min(tile.threads_m, tile.threads_n) >= _FEWEST_THREADS_A_SIDE
        if shares_operands and gpu.warp <= tile.threads <= max(_MOST_THREADS, gpu.warp):
            fitting.append(tile)
    # Where half of a tile's rows or columns lie past the edge, half of its threads have nothing to do.
    snug = [tile for tile in fitting if tile.block_m < 2 * max(m, 4) and tile.block_n < 2 * max(n, 16)]
    return min(snug or fitting, key=lambda tile: _cost(tile, batch, m, n, gpu) * _penalty(tile))


def tuned_tile(name: str, tile: Tile, m: int, n: int, context: Context) -> Tile:
    """`tile`, or during a search another, with whole warps and a thread's outputs in registers."""
    gpu = context.gpu
    odd_divisors = [count for count in (3, 5, 6, 7, 12, 14) if m % count == 0]
    thread_m = context.choose(f"{name}.thread_rows", tile.thread_m, [*powers_of_two(1, min(m, 16)), *odd_divisors])
    widest = min(n, 16, REGISTERS // thread_m)
    thread_n = context.choose(f"{name}.thread_columns", tile.thread_n, powers_of_two(1, widest))

    most_threads = min(gpu.threads_per_block, _MOST_TUNED_THREADS)
    most_along_m = min(2 * m // thread_m, most_threads // _FEWEST_THREADS_A_SIDE)
    threads_m = context.choose(f"{name}.threads_down", tile.threads_m, powers_of_two(2, most_along_m))

    fewest_along_n = max(gpu.warp // threads_m, _FEWEST_THREADS_A_SIDE)
    most_along_n = most_threads // threads_m
    threads_n = tile.threads_n
    if threads_m != tile.threads_m:
        threads_n = min(max(threads_n, fewest_along_n), most_along_n)
    options = powers_of_two(fewest_along_n, min(2 * n // thread_n, most_along_n))
    threads_n = context.choose(f"{name}.threads_across", threads_n, options)
    return Tile(threads_m * thread_m, threads_n * thread_n, thread_m, thread_n)


def best_k_tile(k: int, bytes_per_k: int, gpu: Gpu) -> int:
    """The longest k-tile that leaves shared memory for two thread blocks of two stages each."""
    tile_k = 32 if k >= 4 * 32 else 16  # a pipeline needs a few k-tiles to fill
    while tile_k > VECTOR and (tile_k >= 2 * k or 4 * tile_k * bytes_per_k > gpu.shared_per_sm):
        tile_k //= 2
    return tile_k
