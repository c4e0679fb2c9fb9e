"""Chooses a GPU tile for a matrix product, from its shape and the device's figures."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from itertools import product

from workbench.rules.auto.choices import choose, powers_of_two
from workbench.targets import Gpu

_SIDES = (64, 32, 16, 8, 4)
_THREAD_ROWS = (8, 4, 2, 1)
VECTOR = 4  # the floats in one load, and so a thread's columns
_LEAST_THREADS_A_SIDE = 4  # with fewer, an operand is not worth sharing
_MOST_THREADS, _MOST_TUNED_THREADS = 128, 512
REGISTERS = 128
SCHEDULERS = 4  # of warps, in a multiprocessor


@dataclass(frozen=True, slots=True)
class Tile:
    """A thread block's rows and columns, and a thread's."""

    rows: int
    columns: int
    thread_rows: int
    thread_columns: int = VECTOR

    @property
    def down(self) -> int:
        return self.rows // self.thread_rows

    @property
    def across(self) -> int:
        return self.columns // self.thread_columns

    @property
    def threads(self) -> int:
        return self.down * self.across

    @property
    def is_large(self) -> bool:
        return self.thread_rows * self.thread_columns >= _THREAD_ROWS[0] * VECTOR

    def blocks_that_fit(self, gpu: Gpu, registers: int = REGISTERS) -> int:
        """On one multiprocessor, by default with registers enough for any thread tile that `choose_tile` gives."""
        return min(gpu.blocks_per_sm, gpu.registers_per_sm // (registers * self.threads))

    def warp_shape(self, warp: int, across: int = 8) -> tuple[int, int]:
        """Threads down and across. Near-square warps read the fewest distinct values from shared memory."""
        down = min(self.down, warp // min(self.across, across))
        return down, min(self.across, warp // down)


def _cost(tile: Tile, batch: int, rows: int, columns: int, gpu: Gpu) -> float:
    """The issue slots that the busiest multiprocessor spends on one term of the sum: for ranking, not a time."""
    blocks = batch * -(-rows // tile.rows) * -(-columns // tile.columns)
    own_blocks = -(-blocks // gpu.sms)
    # Blocks left over for a last round have a multiprocessor to themselves, and finish sooner than in a full one.
    rounds = max((own_blocks + blocks / gpu.sms) / 2, 1)
    warps = -(-tile.threads // gpu.warp)
    multiplies, loads = tile.thread_rows * tile.thread_columns, (tile.thread_rows + tile.thread_columns) / 4
    # A 16-byte shared load keeps the memory pipe busy for as long as eight multiplies take to issue, and
    # the two never overlap perfectly.
    slots = max(multiplies, 8 * loads) + 3 * loads
    resident = warps * min(own_blocks, tile.blocks_that_fit(gpu))
    # With few warps, schedulers stand idle and nothing covers a warp's stalls.
    busy = min(resident / SCHEDULERS, 1) * resident / (resident + 1)
    # Small tiles fetch the most, and a multiprocessor gets about five words from the cache in each cycle.
    fetching = (tile.rows + tile.columns) * SCHEDULERS / 5
    return rounds * (max(warps * slots / busy, fetching) + fetching / 4)


@lru_cache(256)
def choose_tile(batch: int, rows: int, columns: int, gpu: Gpu) -> Tile:
    tiles = (Tile(*sides) for sides in product(_SIDES, _SIDES, _THREAD_ROWS))
    tiles = (tile for tile in tiles if min(tile.down, tile.across) >= _LEAST_THREADS_A_SIDE)
    fitting = [tile for tile in tiles if gpu.warp <= tile.threads <= max(_MOST_THREADS, gpu.warp)]
    # Where half of a tile's rows or columns lie past the edge, half of its threads have nothing to do.
    snug = [tile for tile in fitting if tile.rows < 2 * max(rows, 4) and tile.columns < 2 * max(columns, 16)]
    return min(snug or fitting, key=lambda tile: _cost(tile, batch, rows, columns, gpu) * _margin(tile))


def tuned_tile(name: str, tile: Tile, rows: int, columns: int, gpu: Gpu) -> Tile:
    """`tile`, or during a search another, with whole warps and a thread's elements in registers."""
    odd = [count for count in (3, 5, 6, 7, 12, 14) if rows % count == 0]
    thread_rows = choose(f"{name}.thread_rows", tile.thread_rows, [*powers_of_two(1, min(rows, 16)), *odd])
    widest = min(columns, 16, REGISTERS // thread_rows)
    thread_columns = choose(f"{name}.thread_columns", tile.thread_columns, powers_of_two(1, widest))
    most = min(gpu.threads_per_block, _MOST_TUNED_THREADS)
    down = choose(f"{name}.threads_down", tile.down, powers_of_two(2, min(2 * rows // thread_rows, most // 4)))
    fewest, most = max(gpu.warp // down, 4), most // down
    across = min(max(tile.across, fewest), most) if down != tile.down else tile.across
    across = choose(f"{name}.threads_across", across, powers_of_two(fewest, min(2 * columns // thread_columns, most)))
    return Tile(down * thread_rows, across * thread_columns, thread_rows, thread_columns)


def _margin(tile: Tile) -> float:
    """What the count of slots leaves out: short rows make short bursts from memory, and small blocks more barriers."""
    return (1 if tile.columns == _SIDES[0] else 1.25) * (1 if tile.threads == _MOST_THREADS else 1.15)


def choose_depth(terms: int, bytes_per_term: int, gpu: Gpu) -> int:
    """The terms fetched in one round: as many as leave room for two thread blocks of two stages each."""
    depth = 32 if terms >= 4 * 32 else 16  # a pipeline needs a few rounds to fill
    while depth > 4 and (depth >= 2 * terms or 4 * depth * bytes_per_term > gpu.shared_per_sm):
        depth //= 2
    return depth
