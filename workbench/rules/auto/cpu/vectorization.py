"""SIMD loops, for whatever is not a matmul."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from workbench.analysis.accesses import write_of
from workbench.analysis.roles import is_spatial
from workbench.integers import ceil_div, round_up
from workbench.ir.dtypes import itemsize
from workbench.ir.nodes import Block, Loop, Site
from workbench.ir.program import Program
from workbench.rules.auto.heuristic import Context, Proposal
from workbench.rules.auto.row_groups import reduces_along_memory
from workbench.rules.common.queries import (
    is_contiguous_in,
    is_plain_loop,
    is_untouched,
    offset_of,
    own_loops,
    reduction_extent,
    times_read,
)
from workbench.rules.common.schedule_helpers import if_legal, names, own_loops_of, reorder_levels
from workbench.schedule import Schedule

_ACCUMULATORS = 4
_SHORTEST_REDUCTION = 16
_FOLD = 4  # how many times fewer partial results each round of combining leaves
_SHORTEST_VECTOR_LOOP = 4
_CACHE_BYTES = 2**20
_ROWS_AT_ONCE = 4
_MANY_ROWS = 32  # more than a processor prefetches side by side
_LONGEST_RUN_BYTES = 16 * 1024  # of accumulators, in a first-level cache
_READ_STRIDES = (-1, 0, 1, 2)  # a shuffle serves the first and the last


def _lanes(block: Block, context: Context) -> int:
    """Those of several vectors, since each addition must wait for the one before it in the same register."""
    vectors = context.choose(f"{block.name}.vectors", _ACCUMULATORS, (1, 2, 4, 8))
    return vectors * context.cpu.vector_bytes // itemsize(block.buffer.dtype)


def _even_lanes(block: Block, loop: Loop, context: Context) -> int:
    """About `_lanes`, and if it can be, a number that divides the loop: a tail keeps accumulators out of registers."""
    wanted = _lanes(block, context)
    if loop.extent < 2 * wanted:
        return loop.extent
    vector = context.cpu.vector_bytes // itemsize(block.buffer.dtype)
    dividing = [lanes for lanes in range(max(wanted // 2, vector), 2 * wanted, vector) if loop.extent % lanes == 0]
    return min(dividing, key=lambda lanes: abs(lanes - wanted), default=wanted)


def _run_length(block: Block, groups: int, lanes: int, context: Context) -> int:
    """How many `groups` of lanes go down a matrix together. If it fits no cache, only long runs arrive in time."""
    is_streamed = any(buffer.nbytes > _CACHE_BYTES and times_read(block, buffer) <= 1 for buffer in block.inputs)
    if not is_streamed or reduction_extent(block) < _MANY_ROWS:
        return 1
    longest = max(_LONGEST_RUN_BYTES // (lanes * itemsize(block.buffer.dtype)), 1)
    return ceil_div(groups, round_up(ceil_div(groups, longest), context.cores))


def _serial_loops(site: Site, context: Context) -> list[Loop]:
    """The block's own loops inside any that the user made parallel, or none unless they are all serial."""
    loops = list(own_loops(site))
    while loops and loops[0].kind == "parallel" and loops[0].var in context.decisions.marked:
        loops.pop(0)
    return loops if all(loop.kind == "serial" for loop in loops) else []


def vectorize_reductions(program: Program, context: Context) -> Iterator[Proposal]:
    for site in program.sites:
        block = site.block
        if not block.reducer or block.accumulates:
            continue
        loops = _serial_loops(site, context)
        if not loops:
            continue
        lanes = _lanes(block, context)
        spatial = [loop for loop in loops if is_spatial(loop) and loop.extent > 1]
        innermost = loops[-1]
        finding = f"{block.name} combines {reduction_extent(block):,} values one at a time, each waiting for the last."
        if spatial and is_contiguous_in(site, spatial[-1].var, _READ_STRIDES):
            loop = spatial[-1]
            lanes = _even_lanes(block, loop, context)
            run = _run_length(block, ceil_div(loop.extent, lanes), lanes, context)
            yield Proposal(
                f"Vectorize {block.name} across its outputs",
                f"{finding} Neighbouring outputs can advance together, in registers.",
                partial(_across_outputs, name=block.name, loop=loop.name, lanes=lanes, run=run),
            )
        elif not is_spatial(innermost) and reduces_along_memory(block):
            # A short innermost loop has too few values for so many partial results.
            vector = context.cpu.vector_bytes // itemsize(block.buffer.dtype)
            while lanes > vector and innermost.extent < 4 * lanes:
                lanes //= 2
            while lanes > innermost.extent:
                lanes //= 2
            if innermost.extent >= _SHORTEST_REDUCTION:
                yield Proposal(
                    f"Vectorize {block.name} along its reduction axis",
                    f"{finding} {lanes} partial results can advance together.",
                    partial(_along_reduction, name=block.name, lanes=lanes),
                )


def _across_outputs(sch: Schedule, name: str, loop: str, lanes: int, run: int) -> None:
    """for j: for k: S[j] += X[k, j]   ->   for j0: for k: vectorized j1: S_local[j1] += X[k, j]"""
    _, *inner = sch.split(loop, factors=[None, run, lanes] if run > 1 else [None, lanes])
    *_, vector = inner
    if run > 1:
        # A long run's accumulators are in memory, so a few rows are added between a load and a store.
        last_reduction = [other for other in own_loops_of(sch, name) if not is_spatial(other)][-1]
        _, rows = sch.split(last_reduction.name, factors=[None, _ROWS_AT_ONCE])
        sch.unroll(rows)
        inner.insert(1, rows)
    others = [other for other in own_loops_of(sch, name) if other.name not in names(inner)]
    spatial = [other for other in others if is_spatial(other)]
    reduction = [other for other in others if other not in spatial]
    reorder_levels(sch, names(spatial), names(reduction), inner)
    sch.vectorize(vector)
    output = sch.step.block_named(name).block.buffer
    if spatial and not sch.program.allocation_path(output):
        write_back = sch.cache_write(name, 0, "local")
        sch.reverse_compute_at(write_back, spatial[-1].name)


def _along_reduction(sch: Schedule, name: str, lanes: int) -> None:
    """for k: S += X[k]   ->   for k0: vectorized k1: S_rf[k1] += X[k], and then the sum of S_rf, as a tree"""
    has_tail = sch.step.block_named(name).loops[-1].extent % lanes
    over_vectors = _sum_by_lanes(sch, name, lanes)
    while lanes >= _FOLD**2:
        lanes //= _FOLD
        sch.unroll(_sum_by_lanes(sch, name, lanes))
    if has_tail and over_vectors:
        with if_legal(sch):
            sch.peel(over_vectors, -1)  # the test for the tail then stays out of the loop


def _sum_by_lanes(sch: Schedule, name: str, lanes: int) -> str | None:
    """Make a vector of partial results. Returns the name of their innermost reduction loop, if they have one."""
    innermost = sch.step.block_named(name).loops[-1]
    _, vector = sch.split(innermost.name, factors=[None, lanes])
    partial_results = sch.rfactor(vector, factor_axis=-1)
    spatial = [loop for loop in own_loops_of(sch, name) if is_spatial(loop)]
    if spatial:
        # Made for one output at a time, the partial results fit in registers. The move gives them fresh loops.
        sch.compute_at(partial_results, spatial[-1].name)
        over_lanes, *reduction = names(own_loops_of(sch, partial_results))
        reorder_levels(sch, reduction, [over_lanes])
    *outer, over_lanes = names(own_loops_of(sch, partial_results))
    sch.vectorize(over_lanes)
    return outer[-1] if outer else None


def vectorize_updates(program: Program, context: Context) -> Iterator[Proposal]:
    """Plain loops' `C[i, j] += ...` is no reduction: each element keeps its order, but neighbours need not wait."""
    for site in program.sites:
        block = site.block
        loops = own_loops(site)
        if block.reducer or block.domain or not is_untouched(site) or len(loops) < 2:
            continue
        written = offset_of(write_of(site)).vars
        over_outputs = [loop for loop in loops if loop.var in written]
        if not over_outputs:
            continue
        loop = over_outputs[-1]
        updates = names(loops[loops.index(loop) + 1 :])
        if not updates or loop.extent < _SHORTEST_VECTOR_LOOP or not is_contiguous_in(site, loop.var):
            continue
        lanes = min(_lanes(block, context), loop.extent)
        yield Proposal(
            f"Vectorize {block.name} across its outputs",
            f"Each update in {updates[-1]} waits for the last. Neighbouring outputs can advance together.",
            partial(_inside_updates, loop=loop.name, updates=updates, lanes=lanes),
        )


def _inside_updates(sch: Schedule, loop: str, updates: list[str], lanes: int) -> None:
    _, vector = sch.split(loop, factors=[None, lanes])
    sch.reorder(*updates, vector)
    sch.vectorize(vector)


def vectorize_innermost(program: Program, context: Context) -> Iterator[Proposal]:
    for site in program.sites:
        loops = own_loops(site)
        if not loops:
            continue
        loop = loops[-1]
        if len(loops) > 1 and loop.extent == 1 and is_plain_loop(loop):  # as `rfactor` may leave
            loop = loops[-2]
        if loop.kind != "serial" or loop.extent < _SHORTEST_VECTOR_LOOP:
            continue
        # A reduction is left to `vectorize_reductions`, unless its loops must stay in the user's order.
        if site.block.reducer and not (is_spatial(loop) and context.decisions.has_loops_of(site)):
            continue
        if is_contiguous_in(site, loop.var, _READ_STRIDES):
            # A block's only loop is split, so that an outer one is left for the cores.
            lanes = _lanes(site.block, context) if len(site.loops) == 1 else None
            yield Proposal(
                f"Vectorize {loop.name} in {site.block.name}",
                f"Its {loop.extent:,} iterations are independent and touch neighbouring elements.",
                partial(_vectorize, loop=loop.name, lanes=lanes),
            )


def _vectorize(sch: Schedule, loop: str, lanes: int | None) -> None:
    if lanes:
        _, loop = sch.split(loop, factors=[None, lanes])
    sch.vectorize(loop)
