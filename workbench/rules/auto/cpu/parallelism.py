"""Work for every core, for whatever is not a matmul."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from workbench.analysis.accesses import write_of
from workbench.analysis.dependences import race, sweeps
from workbench.analysis.nests import main_block_name
from workbench.ir.dtypes import itemsize
from workbench.ir.nodes import BLOCK_TAGS, Loop, Node, Site, loops_of
from workbench.ir.program import Program
from workbench.rules.auto.heuristic import Context, Proposal
from workbench.rules.common.queries import is_untouched, iterations, reduction_extent
from workbench.rules.common.schedule_helpers import fused, names
from workbench.schedule import Schedule
from workbench.targets.cpus import CACHE_LINE

_LEAST_PARALLEL_WORK = 2**15
_JOBS_PER_CORE = 16
_LEAST_REDUCTION_PER_CORE = 2**16


def split_long_reduction(program: Program, context: Context) -> Iterator[Proposal]:
    """A reduction to one value gets a partial result for each core."""
    for site in program.sites:
        block = site.block
        most_parts = min(context.cores, reduction_extent(block) // _LEAST_REDUCTION_PER_CORE)
        if block.buffer.size > 1 or most_parts <= 1 or not is_untouched(site):
            continue
        loop = site.loops[len(block.spatial_axes)]
        # Parts of unequal length would leave a test for the tail in the innermost loop.
        parts = max(count for count in range(1, most_parts + 1) if loop.extent % count == 0)
        if parts > 1:
            yield Proposal(
                f"Reduce {block.name} in two passes",
                f"One core would run the whole reduction axis of {reduction_extent(block):,}. "
                f"{parts} can each make a partial result.",
                partial(_in_parts, loop=loop.name, parts=parts),
            )


def _in_parts(sch: Schedule, loop: str, parts: int) -> None:
    over_parts, _ = sch.split(loop, factors=[parts, None])
    sch.rfactor(over_parts, factor_axis=-1)


def _nests(program: Program, body: tuple[Node, ...]) -> Iterator[Loop]:
    """The outermost loops, or inside a time step those that it holds."""
    for node in body:
        if not isinstance(node, Loop):
            continue
        if sweeps(program, node):
            yield from _nests(program, node.body)
        else:
            yield node


def _shares_cache_lines(program: Program, site: Site) -> bool:
    """Whether the site's outer loop cuts one row into parts that are updated again and again, and meet inside lines."""
    buffer = site.block.buffer
    if program.allocation_path(buffer) or not buffer.shape or site.block.reducer:
        return False
    *row, column = write_of(program.site_of[site.block.key]).simple_indices
    if any(not index.vars.isdisjoint(site.vars) for index in row):
        return False
    repeats = iterations(var for var in site.vars if var not in column.vars)
    return repeats > 1 and bool(row) and buffer.shape[-1] * itemsize(buffer.dtype) % CACHE_LINE != 0


def use_all_cores(program: Program, context: Context) -> Iterator[Proposal]:
    cores = context.cores
    if cores <= 1:
        return
    for nest in _nests(program, program.body):
        work = sum(iterations(site.loops) for site in nest.sites)
        if work < _LEAST_PARALLEL_WORK or any(loop.kind in ("parallel", *BLOCK_TAGS) for loop in loops_of((nest,))):
            continue
        if nest not in program.body and all(_shares_cache_lines(program, site) for site in nest.sites):
            continue
        name = main_block_name(nest)
        jobs_per_core = context.choose(f"{name}.jobs_per_core", _JOBS_PER_CORE, (0, 1, 4, 16, 64))
        loops: list[Loop] = []
        for loop in context.decisions.fusable_outer_loops(nest.sites[-1].loops):
            if iterations(loops) >= jobs_per_core * cores or race(program.path_to[loop.var]):
                break
            loops.append(loop)
        jobs = iterations(loops)
        if jobs > 1:
            yield Proposal(
                f"Run {name} on all {cores} cores",
                f"It uses one core, though the {jobs:,} iterations of {', '.join(names(loops))} are independent.",
                partial(_parallelize, loops=names(loops)),
            )


def _parallelize(sch: Schedule, loops: list[str]) -> None:
    sch.parallel(fused(sch, loops))
