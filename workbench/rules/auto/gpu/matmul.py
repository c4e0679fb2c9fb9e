"""Warp-shaped tiling for matmuls, batched matmuls and convolutions."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from math import gcd

from workbench.analysis.contraction import Contraction
from workbench.ir.expr import Load
from workbench.ir.nodes import HARDWARE_TAGS, Site
from workbench.ir.program import Program
from workbench.rules.auto.choices import powers_of_two
from workbench.rules.auto.gpu.matmul_tiles import (
    REGISTER_CAPS,
    USUAL_ACCUMULATORS,
    VECTOR,
    Tile,
    best_k_tile,
    best_tile,
    register_cap,
    tuned_tile,
)
from workbench.rules.auto.gpu.matmul_work import Problem, problem_of
from workbench.rules.auto.gpu.registers import accumulator_count, write_back_at
from workbench.rules.auto.heuristic import Context, Proposal
from workbench.rules.auto.matmuls import make_plain_matmul, replacement_note, tileable_matmuls, write_back_of
from workbench.rules.auto.packed_operands import is_prepared_once
from workbench.rules.common.queries import (
    is_bound,
    outermost_reduction_depth,
)
from workbench.rules.common.schedule_helpers import Handle, fused, name_of, reorder_levels, split_off
from workbench.schedule import Schedule

_GAIN_WORTH_RETILING = 4  # times the accumulators that a thread has now


def _why_tile(site: Site, accumulators: int) -> str | None:
    """Why the matmul should get a thread tile of that size, unless its own is good enough for the rules to finish."""
    if not is_bound(site):
        return f"{site.block.name} is not on the GPU yet."
    inside_k = site.loops[outermost_reduction_depth(site) :]
    if any(loop.kind in HARDWARE_TAGS for loop in inside_k):
        return None
    present = accumulator_count(site)
    # A tile beyond the usual gains too little to be worth a user's loops.
    if accumulators > VECTOR and min(accumulators, USUAL_ACCUMULATORS) >= _GAIN_WORTH_RETILING * present:
        elements = "one element" if present == 1 else f"only {present} elements"
        return f"A thread sums {elements} of {site.block.buffer.name} at a time, and mostly waits for loads."
    return None


def tile_matmul(program: Program, context: Context) -> Iterator[Proposal]:
    for site, matmul in tileable_matmuls(program, context):
        name = site.block.name
        if not _why_tile(site, USUAL_ACCUMULATORS):
            continue
        problem = scalar_problem(program, site, matmul)
        tile, _ = best_tile(problem, context)
        if not _why_tile(site, tile.accumulators):
            continue
        tile = tuned_tile(name, tile, problem.m, problem.n, context)
        finding = _why_tile(site, tile.accumulators)
        if not finding:
            continue
        if not matmul.is_plain:
            finding += f" As an implicit GEMM with M = {problem.m:,} and N = {problem.n:,}, its operands can be tiled."
        yield Proposal(
            f"Tile {name}: {tile.block_m}×{tile.block_n} for a thread block, "
            f"{tile.thread_m}×{tile.thread_n} for a thread",
            f"{finding} With a tile of its own, a thread makes {tile.accumulators} multiplications from "
            f"{tile.thread_m + tile.thread_n} loads.{replacement_note(site)}",
            partial(_tile, name=name, problem=problem, tile=tile, context=context),
        )


def scalar_problem(program: Program, site: Site, matmul: Contraction) -> Problem:
    """The matmul as this rule will tile it: `make_plain_matmul` repacks a constant that lies the wrong way round."""
    problem = problem_of(program, site, matmul)
    if problem.right.is_k_major and is_prepared_once(program, matmul.right.buffer):
        return replace(problem, right=replace(problem.right, is_k_major=False, lanes=gcd(VECTOR, problem.n)))
    return problem


def _split_side(
    sch: Schedule, loop: Handle, matmul: Contraction, operand: Load, per_thread: int, threads: int, lanes: int
) -> list[Handle]:
    """Split M or N into loops over thread blocks, virtual threads, warps, lanes, and adjacent elements.

    A thread's elements are adjacent where the operand's are, so that one load brings several. Otherwise they are
    spread out by virtual threads, and neighbouring lanes take neighbouring rows.
    """
    adjacent = 1 if matmul.is_k_major(operand) else gcd(per_thread, VECTOR)
    return split_off(sch, loop, [per_thread // adjacent, threads // lanes, lanes, adjacent])


def _tile(sch: Schedule, name: str, problem: Problem, tile: Tile, context: Context) -> None:
    gpu = context.gpu
    old_write_back = write_back_of(sch.step.block_named(name))
    loops = make_plain_matmul(sch, name)
    matmul = loops.matmul
    wanted_lanes_n = context.choose(f"{name}.warp_columns", 8, (4, 8, 16, 32))
    lanes_m, lanes_n = tile.warp_shape(gpu.warp, wanted_lanes_n)
    m_loops = _split_side(sch, loops.m, matmul, matmul.left, tile.thread_m, tile.threads_m, lanes_m)
    n_loops = _split_side(sch, loops.n, matmul, matmul.right, tile.thread_n, tile.threads_n, lanes_n)
    blocks, virtual, warps, lanes, adjacent = zip(m_loops, n_loops, strict=True)

    usual_k, _ = best_k_tile(problem, tile, gpu)
    tile_k = context.choose(f"{name}.depth", usual_k, powers_of_two(VECTOR, min(problem.k, 64)))
    k_loops = split_off(sch, loops.k, [tile_k // VECTOR, VECTOR])
    reorder_levels(sch, loops.batch, blocks, virtual, warps, lanes, k_loops, adjacent)

    grid = fused(sch, [*loops.batch, *blocks])
    sch.bind(grid, "blockIdx.x")
    output = sch.step.block_named(name).block.buffer
    usual_cap = register_cap(problem, tile, tile_k, gpu)
    registers = context.choose(f"{name}.registers", usual_cap, (0, 64, 96, *REGISTER_CAPS))
    if registers:
        sch.annotate(grid, "min_blocks_per_sm", max(tile.blocks_per_sm(gpu, registers), 1))
    for loop, tag in zip(virtual, ("vthread.y", "vthread.x"), strict=True):
        if loop is not None:
            sch.bind(loop, tag)
    threads = fused(sch, [*warps, *lanes])
    sch.bind(threads, "threadIdx.x")
    if old_write_back and output.scope != "global":
        write_back_at(sch, old_write_back, name_of(threads))
