"""Which tile of its results each thread block writes, read off the scheduled program. Blocks are numbered x first."""

from __future__ import annotations

from itertools import product
from math import prod

import numpy as np

from workbench.arrays import Values
from workbench.codegen.module import Launch
from workbench.ir.index import Index, Var, row_major
from workbench.ir.nodes import BLOCK_TAGS, Site, sites_of
from workbench.ir.program import Program

_MOST_POINTS = 2**22
_MOST_CORNER_AXES = 4


def writers(program: Program, name: str) -> list[Site]:
    """The blocks that write the buffer `name` in the last nest that does, if that is distributed over thread blocks."""
    for node in reversed(program.body):
        sites = [site for site in sites_of(node) if site.block.buffer.name == name]
        if sites:
            return [site for site in sites if _grid_vars(site)]
    return []


def tile_positions(launch: Launch, sites: list[Site]) -> list[Values]:
    """For each axis along which tiles differ, the rank of every thread block's tile on it.

    Those are the axes of what `sites` write, since one fused loop often numbers all tiles. With no sites, the grid's.
    """
    numbers = np.arange(prod(launch.grid))
    axes = []
    for site in sites:
        first = dict.fromkeys(site.vars, 0) | _block_counters(launch, site, numbers)
        axes += [np.broadcast_to(index.evaluate(first), numbers.shape) for index in _indices(site)]
    ranks: list[Values] = []
    for axis in axes or np.unravel_index(numbers, launch.grid, order="F"):
        _, rank = np.unique(axis, return_inverse=True)
        is_new = not any(np.array_equal(rank, other) for other in ranks)
        if rank.any() and is_new:
            ranks.append(rank)
    return ranks or [numbers]


def covering_blocks(tiles: list[Values], usual: int, most: int, rng: np.random.Generator) -> Values:
    """At least `usual` blocks, with every corner. Up to `most`, one at each position on each axis."""
    chosen = _corner_blocks(tiles)
    shuffled = rng.permutation(len(tiles[0])).tolist()
    _cover_positions(chosen, tiles, shuffled, most)
    for block in shuffled:
        if len(chosen) >= usual:
            break
        chosen.add(block)
    return np.array(sorted(chosen), np.int64)


def _corner_blocks(tiles: list[Values]) -> set[int]:
    """The first and last blocks, the furthest along each diagonal of the longest axes, and both ends of every axis."""
    chosen = {0, len(tiles[0]) - 1}
    longest = sorted(tiles, key=lambda rank: -rank.max())[:_MOST_CORNER_AXES]
    for signs in product((1, -1), repeat=len(longest)):
        along_diagonal = sum(sign * rank / rank.max() for sign, rank in zip(signs, longest, strict=True))
        chosen.add(int(np.argmax(along_diagonal)))
    for rank in tiles:
        for end in (0, rank.max()):
            if end not in rank[list(chosen)]:
                chosen.add(int(np.argmax(rank == end)))
    return chosen


def _cover_positions(chosen: set[int], tiles: list[Values], candidates: list[int], most: int) -> None:
    """Add to `chosen` until each axis has a block at every position. Blocks that serve most axes come first."""
    axes = []
    for rank in tiles:
        uncovered = np.ones(rank.max() + 1, bool)
        uncovered[rank[list(chosen)]] = False
        # An axis with more positions than can run would use up the time, and still not be covered.
        if len(chosen) + uncovered.sum() <= most:
            axes.append((rank, uncovered))
    for wanted_gain in range(len(axes), 0, -1):
        for block in candidates:
            if len(chosen) >= most:
                return
            gain = sum(uncovered[rank[block]] for rank, uncovered in axes)
            if gain >= wanted_gain:
                chosen.add(block)
                for rank, uncovered in axes:
                    uncovered[rank[block]] = False


def elements_due(launch: Launch, sites: list[Site], blocks: Values) -> Values:
    """A flat mask of elements that the thread blocks `blocks` must write. A site too large to list adds none."""
    due = np.zeros(sites[0].block.buffer.size, bool)
    for site in sites:
        _mark_written(due, launch, site, blocks)
    return due


def _mark_written(due: Values, launch: Launch, site: Site, blocks: Values) -> None:
    position = row_major(_indices(site), site.block.buffer.shape)
    grid_vars = _grid_vars(site)
    # Only the conditions and the loops that bear on which element is written are enumerated.
    deciding = position.vars.union(grid_vars)
    conditions = [bound for bound in site.block.conditions if bound.vars & deciding]
    needed = position.vars.union(*(bound.vars for bound in conditions))
    inner = [var for var in site.vars if var in needed and var not in grid_vars]
    extents = [var.extent for var in inner]
    points = prod(extents)
    if points > _MOST_POINTS:
        return
    batches = len(blocks) * points // _MOST_POINTS + 1
    for batch in np.array_split(blocks, batches):
        numbers, *grids = np.ix_(batch, *map(np.arange, extents))
        counters = _block_counters(launch, site, numbers)
        values = dict(zip(inner, grids, strict=True)) | counters
        runs = np.ones((len(batch), *extents), bool)
        for var, counter in counters.items():
            runs &= counter < var.extent
        for bound in conditions:
            runs &= bound.evaluate(values)
        positions = np.broadcast_to(position.evaluate(values), runs.shape)
        due[positions[runs]] = True


def _grid_vars(site: Site) -> list[Var]:
    """The loops around the block that are bound to `blockIdx`."""
    return [loop.var for loop in site.loops if loop.kind in BLOCK_TAGS]


def _indices(site: Site) -> tuple[Index, ...]:
    return tuple(index.substitute(site.block.bindings) for index in site.block.target.indices)


def _block_counters(launch: Launch, site: Site, numbers: Values) -> dict[Var, Values]:
    """The value of each of the site's `blockIdx` loops in the thread blocks `numbers`."""
    width, height, _ = launch.grid
    x = numbers % width
    y = numbers // width % height
    z = numbers // (width * height)
    coordinates = dict(zip(BLOCK_TAGS, (x, y, z), strict=True))
    return {loop.var: coordinates[loop.kind] for loop in site.loops if loop.kind in BLOCK_TAGS}
