"""The sizes of a CPU's fused transforms: the register tile, and the block of tiles that stays in cache."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product

from workbench.integers import ceil_div
from workbench.ir.dtypes import itemsize
from workbench.primitives.sampling import divisors
from workbench.rules.auto.cpu.register_tiles import CACHE_BYTES, MOST_VECTORS, cycles_per_step, most_rows, shares
from workbench.rules.auto.heuristic import Context
from workbench.rules.auto.transform_chains import Chain
from workbench.rules.common.queries import iterations

_LAST_CACHE_BYTES = 12 * 2**20  # a core's share of it
_FROM_CACHE, _FROM_LAST_CACHE, _FROM_MEMORY = 22, 12, 4  # bytes in a cycle
_TRANSFORM_CYCLES = 5  # for each vector that a transform makes or takes
_FETCH_CYCLES = 2  # for each vector of a register tile's rows, which lie too far apart to be prefetched
_OVERLAP = 0.5  # the share of the arithmetic's time in which the weights' fetch is hidden
_MOST_ROWS = 8  # taller tiles, whose rows lie far apart, were timed up to a quarter slower
_MOST_BLOCK_ROWS = 40
_OPTIONS = 12  # which a tuner may try


@dataclass(frozen=True, slots=True)
class Blocking:
    """A register tile has `rows` tiles, by `vectors` vectors of `lanes` channels. A panel is as wide as that.

    A job has `row_tiles` register tiles' rows, and `rounds` × `panels` panels. It inverts after each round.
    """

    rows: int
    vectors: int
    lanes: int
    row_tiles: int
    panels: int
    rounds: int

    @property
    def channels(self) -> int:
        return self.vectors * self.lanes

    @property
    def tiles(self) -> int:
        return self.rows * self.row_tiles


def choose_blocking(chain: Chain, context: Context) -> Blocking:
    """The one with which the busiest core finishes first."""
    size = itemsize(chain.product.buffer.dtype)
    lanes = context.cpu.vector_bytes // size
    positions = iterations(chain.positions)
    batch, _, _, k = chain.matmul.sizes
    groups = batch // positions
    tiles, channels = chain.tile_axis.extent, chain.channel_axis.extent
    weight_bytes = chain.weights.buffer.nbytes

    def cycles(blocking: Blocking) -> float:
        panels = blocking.panels * blocking.rounds
        blocks = ceil_div(tiles, blocking.tiles)
        parts = groups * ceil_div(channels, panels * blocking.channels)
        jobs = parts * blocks
        own_weights = weight_bytes / min(parts, context.cores)
        held = positions * blocking.tiles * (k + blocking.panels * blocking.channels) * size
        step = cycles_per_step(blocking.rows, blocking.vectors) + blocking.rows * _FETCH_CYCLES / lanes
        step = max(step, blocking.channels * size / _FROM_CACHE)
        fits = blocks > context.cores and held + own_weights < 1.25 * CACHE_BYTES
        rate = _FROM_LAST_CACHE if own_weights < _LAST_CACHE_BYTES else _FROM_MEMORY
        # Only the first register tile waits for the weights, and the others find them in cache.
        waiting = 0 if fits else max(blocking.channels * size / rate - _OVERLAP * step, 0)
        steps = waiting + blocking.row_tiles * step
        multiplying = panels * (k * steps + blocking.tiles * blocking.vectors)
        transforming = blocking.tiles * (ceil_div(k, lanes) + panels * blocking.vectors) * _TRANSFORM_CYCLES
        spilling = max(held - CACHE_BYTES, 0) * (1 + blocking.rounds) / _FROM_LAST_CACHE
        return ceil_div(jobs, context.cores) * (positions * (multiplying + transforming) + spilling)

    options = []
    for vectors in range(1, min(ceil_div(channels, lanes), MOST_VECTORS) + 1):
        all_panels = ceil_div(channels, vectors * lanes)
        limit = min(most_rows(vectors, context.cpu), _MOST_ROWS, tiles)
        for rows, in_job in product(range(ceil_div(limit, 2), limit + 1), shares(all_panels, context.cores)):
            most_row_tiles = min(ceil_div(tiles, rows), _MOST_BLOCK_ROWS // rows)
            for row_tiles, panels in product(range(1, most_row_tiles + 1), reversed(divisors(in_job))):
                options.append(Blocking(rows, vectors, lanes, row_tiles, panels, in_job // panels))
    best = sorted(options, key=cycles)[:_OPTIONS]
    return best[context.choose(f"{chain.product.name}.blocking", 0, range(len(best)))]
