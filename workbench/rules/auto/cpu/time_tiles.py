"""Tiles in time for stencils: a band of rows takes several steps while it is in cache.

    for t:                          for front:
        for i: B[i] = f(A)    ->        parallel for t0:
        for i: A[i] = f(B)                  for t1: for i1: B[i] = f(A); A[i - 1] = f(B)

The sweeps are merged, each as little behind the last as its dependences allow. A skew then makes every dependence point
forwards in both time and space, so the tiles are parallelograms, and those on one diagonal are independent.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from workbench.analysis.accesses import accesses, write_of
from workbench.analysis.dependences import sweeps
from workbench.analysis.nests import main_block_name
from workbench.errors import ScheduleError
from workbench.integers import ceil_div, round_up
from workbench.ir.nodes import Loop, Node, blocks_of, loops_of
from workbench.ir.program import Program
from workbench.report.display import format_bytes
from workbench.rules.auto.distribution import path_of
from workbench.rules.auto.heuristic import Context, Proposal
from workbench.rules.common.queries import is_plain_loop, iterations
from workbench.rules.common.schedule_helpers import name_of, names
from workbench.schedule import Schedule

_CACHE_BYTES = 2**20  # a core's second level
_TILE_BYTES = 2**18
_LINE_TILE_BYTES = 2**14  # with one dimension, a tile can stay in the first level
_STEPS = 16
_FEWEST_STEPS = 3
_NARROWEST_TILE = 8
_TILES_PER_CORE = 4  # across the array; with fewer, the cores mostly wait for the first and last fronts
_LEAST_TILE_WORK = 2**13
_LONGEST_SHIFT = 12
_MOST_STATEMENTS = 16


@dataclass(frozen=True, slots=True)
class _Tile:
    """`sides` are in the outermost dimensions of space. The others stay whole."""

    steps: int
    sides: tuple[int, ...]


def tile_in_time(program: Program, context: Context) -> Iterator[Proposal]:
    for nest in program.body:
        if not isinstance(nest, Loop) or not _repeats_sweeps(program, nest, context):
            continue
        space = [loop.extent for loop in max((site.loops[1:] for site in nest.sites), key=iterations)]
        arrays = {access.buffer for access in accesses(nest.sites) if not program.allocation_path(access.buffer)}
        nbytes = sum(buffer.nbytes for buffer in arrays)
        if sweeps(program, nest):
            pays = nbytes > context.cores * _CACHE_BYTES
            finding = f"Each step of {nest.name} streams {format_bytes(nbytes)} through the caches."
        else:
            pays = context.cores > 1
            finding = f"Every loop of {nest.name} carries a dependence, so one core would run them all."
        tile = _tile_for(nest, space, nbytes, context) if pays else None
        if tile:
            yield Proposal(
                f"Tile {main_block_name(nest)} in time",
                f"{finding} A skewed tile takes {tile.steps} steps while it is in cache, and the tiles of a diagonal "
                "are independent.",
                partial(_tile, time=nest.name, tile=tile, in_parallel=context.cores > 1),
            )


def _repeats_sweeps(program: Program, nest: Loop, context: Context) -> bool:
    """Whether each iteration of the loop writes the same elements from the same neighbours."""
    sites = nest.sites
    if len(sites) > _MOST_STATEMENTS or not all(map(is_plain_loop, loops_of((nest,)))):
        return False
    if all(len(site.loops) == 1 for site in sites):
        return False
    for site in sites:
        if site.block.reducer or context.decisions.has_loops_of(site):
            return False
        if any(nest.var in fact.vars for fact in site.block.facts):
            return False
    written = {site.block.buffer for site in sites if not program.allocation_path(site.block.buffer)}
    for access in accesses(sites):
        if access.buffer in written and any(nest.var in index.vars for index in access.indices):
            return False
    return True


def _tile_for(nest: Loop, space: Sequence[int], nbytes: int, context: Context) -> _Tile | None:
    """None if there would be too few tiles for the cores, or too little work in each."""
    cores = context.cores
    name = main_block_name(nest)
    steps = ceil_div(nest.extent, round_up(ceil_div(nest.extent, _STEPS), cores))
    budget = _TILE_BYTES if len(space) > 1 else _LINE_TILE_BYTES
    rows = min(budget * space[0] // nbytes, space[0] // (_TILES_PER_CORE * cores))
    if len(space) == 1:
        rows -= rows % context.cpu.vector_bytes
    else:
        rows -= rows % _NARROWEST_TILE
    sides: tuple[int, ...] = (max(rows, _NARROWEST_TILE),)
    if len(space) > 2 and nbytes * sides[0] > budget * space[0]:
        columns = budget * space[0] * space[1] // (nbytes * sides[0])
        sides += (max(columns, _NARROWEST_TILE),)

    work = steps * sum(iterations(site.loops[1:]) for site in nest.sites) * sides[0] // space[0]
    if steps < _FEWEST_STEPS or work < _LEAST_TILE_WORK or space[0] < _TILES_PER_CORE * cores * sides[0]:
        return None
    steps = context.choose(f"{name}.time_steps", steps, (4, 8, 16, 32))
    return _Tile(steps, sides)


def _tile(sch: Schedule, time: str, tile: _Tile, in_parallel: bool) -> None:
    space = [time]
    delays: list[int] = []
    for _ in tile.sides:
        merged, delays = _merge_sweeps(sch, space[-1], delays)
        space.append(merged)
    del space[0]
    for loop in space:
        if not _least(sch, partial(_skew_forwards, time=time, loop=loop)):
            raise ScheduleError(f"No step of {time} depends on another iteration of {loop}.")

    t0, t1 = sch.split(time, factors=[None, tile.steps])
    splits = [sch.split(loop, factors=[None, side]) for loop, side in zip(space, tile.sides, strict=True)]
    tiles, points = zip(*splits, strict=True)
    sch.reorder(t0, *tiles, t1, *points)
    if in_parallel:
        sch.skew(t0, tiles[0], 1)
        sch.reorder(tiles[0], t0)
        sch.parallel(t0)
    _part_innermost(sch, name_of(points[-1]))


def _least(sch: Schedule, steps: Callable[[Schedule, int], object], start: int = 0) -> int:
    """Take the steps with the least number from `start` on that is legal, and return it."""
    for number in range(start, start + _LONGEST_SHIFT + 1):
        try:
            with sch.transaction():
                steps(sch, number)
        except ScheduleError:
            continue
        return number
    raise ScheduleError("Its dependences reach too far for tiles in time.")


def _skew_forwards(sch: Schedule, factor: int, time: str, loop: str) -> None:
    """Refused unless no dependence then goes back along `loop`, which is so if it could be the outermost."""
    if factor:
        sch.skew(time, loop, factor)
    sch.copy().reorder(loop, *names(path_of(sch, loop)[:-1]))


def _merge_sweeps(sch: Schedule, parent: str, least_delays: Sequence[int]) -> tuple[str, list[int]]:
    """Join all that `parent` holds in one loop. Returns that, and each sweep's delay.

    In a second dimension the delays of the first are needed again, for dependences that the first now carries.
    """
    path = path_of(sch, parent)
    body = path[-1].body
    (merged, first_place), *others = [_as_sweep(sch, node, path) for node in body]
    delays = []
    for position, (loop, place) in enumerate(others):
        offset = place - first_place
        least = least_delays[position] if position < len(least_delays) else 0
        delay = _least(sch, partial(_merge, first=merged, second=loop), offset + least)
        delays.append(delay - offset)
    return merged, delays


def _merge(sch: Schedule, delay: int, first: str, second: str) -> None:
    sch.merge(first, second, delay=delay)


def _as_sweep(sch: Schedule, node: Node, path: tuple[Loop, ...]) -> tuple[str, int]:
    """Its loop along the next dimension, and a shift. A border has none, and gets one of a single row, at its place."""
    site = sch.program.site_of[list(blocks_of(node))[-1].key]
    dimension = len(path) - 1
    indices = write_of(site).simple_indices
    deepest = max(len(other.loops) for other in path[-1].sites)
    if isinstance(node, Loop) and any(len(other.loops) == deepest for other in node.sites):
        return node.name, 0
    if dimension >= len(indices) or sch.program.allocation_path(site.block.buffer):
        raise ScheduleError(f"{site.block.name} is no part of a sweep.")
    if isinstance(node, Loop) and node.var in indices[dimension].vars:
        return node.name, 0
    around = node.name if isinstance(node, Loop) else sch.get_block(node.name)
    return name_of(sch.add_unit_loop(around)), indices[dimension].const


def _part_innermost(sch: Schedule, loop: str) -> None:
    """If the innermost loops were merged, they carry dependences. Within a tile each sweep can have its own again."""
    own = path_of(sch, loop)[-1]
    if any(isinstance(node, Loop) for node in own.body):
        return
    for at in reversed(range(1, len(own.body))):
        if own.sites[at - 1].block.buffer not in own.allocates:
            sch.fission(loop, at)
