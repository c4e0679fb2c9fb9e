"""Which tile of its results each thread block writes, read off the scheduled program. Blocks are numbered x first."""

from __future__ import annotations

from itertools import product
from math import prod

import numpy as np

from workbench.codegen.module import Launch
from workbench.ir.index import Index, Var, row_major
from workbench.ir.program import BLOCK_TAGS, Program, Site, sites_of
from workbench.reference.evaluate import Values

_MOST_POINTS = 2**22
_MOST_CORNER_AXES = 4


def writers(program: Program, name: str) -> list[Site]:
    """The blocks that write the buffer `name` in the last nest that does, if that is spread over thread blocks."""
    for node in reversed(program.body):
        sites = [site for site in sites_of(node) if site.block.buffer.name == name]
        if sites:
            return [site for site in sites if any(loop.kind in BLOCK_TAGS for loop in site.loops)]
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
        rank = np.unique(axis, return_inverse=True)[1]
        if rank.any() and not any(np.array_equal(rank, other) for other in ranks):
            ranks.append(rank)
    return ranks or [numbers]


def covering_blocks(tiles: list[Values], usual: int, most: int, rng: np.random.Generator) -> Values:
    """At least `usual` blocks, with every corner. Up to `most`, one at each position on each axis."""
    count = len(tiles[0])
    chosen = {0, count - 1}
    longest = sorted(tiles, key=lambda rank: -rank.max())
    for signs in product((1, -1), repeat=min(len(tiles), _MOST_CORNER_AXES)):
        chosen.add(int(np.argmax(sum(sign * rank / rank.max() for sign, rank in zip(signs, longest, strict=False)))))
    for rank in tiles:
        for end in (0, rank.max()):
            if end not in rank[list(chosen)]:
                chosen.add(int(np.argmax(rank == end)))
    missing = [np.isin(np.arange(rank.max() + 1), rank[list(chosen)], invert=True) for rank in tiles]
    # An axis with more positions than can run would use up the time, and still not be covered.
    reachable = [(rank, lacks) for rank, lacks in zip(tiles, missing, strict=True) if len(chosen) + lacks.sum() <= most]
    shuffled = rng.permutation(count).tolist()
    for gain in range(len(reachable), 0, -1):
        for block in shuffled:
            if len(chosen) < most and sum(lacks[rank[block]] for rank, lacks in reachable) >= gain:
                chosen.add(block)
                for rank, lacks in reachable:
                    lacks[rank[block]] = False
    for block in shuffled:
        if len(chosen) >= usual:
            break
        chosen.add(block)
    return np.array(sorted(chosen), np.int64)


def elements_due(launch: Launch, sites: list[Site], blocks: Values) -> Values:
    """A flat mask of elements that the thread blocks `blocks` must write."""
    buffer = sites[0].block.buffer
    due = np.zeros(buffer.size, bool)
    for site in sites:
        position = row_major(_indices(site), buffer.shape)
        spread = [loop.var for loop in site.loops if loop.kind in BLOCK_TAGS]
        known = position.vars.union(spread)
        conditions = [bound for bound in site.block.conditions if bound.vars & known]
        needed = position.vars.union(*(bound.vars for bound in conditions))
        inner = [var for var in site.vars if var in needed and var not in spread]
        points = prod(var.extent for var in inner)
        if points > _MOST_POINTS:
            continue
        for some in np.array_split(blocks, len(blocks) * points // _MOST_POINTS + 1):
            numbers, *grids = np.ix_(some, *(np.arange(var.extent) for var in inner))
            counters = _block_counters(launch, site, numbers)
            values = dict(zip(inner, grids, strict=True)) | counters
            runs = np.ones((len(some), *(var.extent for var in inner)), bool)
            for var, counter in counters.items():
                runs &= counter < var.extent
            for bound in conditions:
                runs &= bound.evaluate(values)
            due[np.broadcast_to(position.evaluate(values), runs.shape)[runs]] = True
    return due


def _indices(site: Site) -> tuple[Index, ...]:
    return tuple(index.substitute(site.block.bindings) for index in site.block.target.indices)


def _block_counters(launch: Launch, site: Site, numbers: Values) -> dict[Var, Values]:
    x, y, _ = launch.grid
    coordinates = dict(zip(BLOCK_TAGS, (numbers % x, numbers // x % y, numbers // (x * y)), strict=True))
    return {loop.var: coordinates[loop.kind] for loop in site.loops if loop.kind in BLOCK_TAGS}
